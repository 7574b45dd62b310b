import json

import numpy as np
import pytest
import torch

import etude
from etude.families.skills.config import ChunkSpec, NetworkConfig, QuantizerConfig, SkillsSpec
from etude.families.skills.model import Skills
from etude.families.skills.recipe import SkillsRecipe
from etude.storage.settings import override
from etude.workflows.presets import resolve


def transformer(strict, tokens=4):
    torch.manual_seed(0)
    network = NetworkConfig(architecture="transformer", tokens=tokens, width=32, strict=strict)
    chunk = ChunkSpec(length=16, width=3, scaling="range")
    return Skills(SkillsSpec(chunk=chunk, network=network, quantizer=QuantizerConfig())).eval()


@pytest.mark.parametrize("tokens", [4, 16])
@pytest.mark.parametrize("strict", [True, False])
def test_only_a_strict_encoder_is_causal(strict, tokens):
    network, chunks = transformer(strict, tokens).network, torch.randn(2, 16, 3)
    later = torch.cat([chunks[:, :-1], torch.randn(2, 1, 3)], dim=1)
    moved = (network.encode(chunks) - network.encode(later)).abs().amax(dim=(0, 2)) > 1e-5

    if strict:
        assert moved.tolist() == [False] * (tokens - 1) + [True]
    else:
        earlier = torch.cat([chunks[:, :8], torch.randn(2, 8, 3)], dim=1)
        assert not torch.allclose(network.encode(chunks)[:, 0], network.encode(earlier)[:, 0])


@pytest.mark.parametrize("strict", [True, False])
def test_only_a_strict_decoder_sees_the_order_of_tokens(strict):
    model, tokens = transformer(strict), np.array([[5, 700_000, 31_000, 800_000_000]])

    assert np.allclose(model.decode(tokens), model.decode(tokens[:, ::-1]), atol=1e-5) != strict


def test_masked_padding_does_not_count():
    model, actions = transformer(strict=True), torch.randn(2, 16, 3)
    batch = {"actions": actions, "mask": torch.arange(16) < torch.tensor([[16], [5]])}
    errors = np.abs(model.decode(model.encode(actions)) - actions.numpy())

    for masks, steps in [(True, 5), (False, 16)]:
        config = override(resolve("skills-tiny"), {"chunk.mask_padding": masks})
        loss = SkillsRecipe(model, config).eval()(batch, "main", 0)["loss"]
        assert loss.tolist() == pytest.approx(
            [errors[0].mean(), errors[1, :steps].mean()], abs=1e-5
        )


def test_it_beats_its_baseline_without_opening_a_video(cli, push_data, tmp_path, monkeypatch):
    monkeypatch.setattr("etude.data.frames.Frames.__init__", None)
    flags = ["--steps", 150, "--batch-size", 64]
    assert cli("train", "skills-small", "--data", push_data, "--out", tmp_path, *flags).code == 0
    figures = json.loads(cli("eval", tmp_path, "--json").out)

    assert figures["action_error"] < 0.7 * figures["action_error_baseline"]
    with pytest.raises(etude.EtudeError, match=r"shape \(n, 16, 2\)"):
        etude.load(tmp_path).encode(np.zeros((8, 2)))
    with pytest.raises(etude.EtudeError, match="integers from 0"):
        etude.load(tmp_path).decode([[0, -1]])
