"""Against outputs of QueST itself, reached through `etude import`."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

import etude
from etude.families.policy.model import Policy
from etude.families.policy.observation_encoder import Inputs
from etude.families.skills.metrics import usage
from etude.nn.fsq import PublishedFSQ
from etude.nn.sampling import Sampler
from etude.nn.vision.convolutional import spatial_softmax
from etude.storage.settings import override
from etude.workflows.presets import resolve


def close(ours, theirs):
    torch.testing.assert_close(torch.as_tensor(ours), theirs, atol=1e-4, rtol=0, check_dtype=False)


def golden(shared, name):
    tensors = load_file(shared / "golden" / f"{name}.safetensors")
    state = {k.removeprefix("state."): v for k, v in tensors.items() if k.startswith("state.")}
    return tensors, state, json.loads((shared / "golden" / f"{name}.json").read_text())


def imported(cli, folder, content, *flags):
    torch.save(content, folder / "multitask_model.pth")
    result = cli("import", folder / "multitask_model.pth", "--out", folder / "model", *flags)
    assert result.code == 0, result.err
    return etude.load(folder / "model", "cpu")


def test_the_quantiser(shared):
    data, _, _ = golden(shared, "quest_autoencoder")
    quantizer = PublishedFSQ([8, 5, 5, 5])
    found = quantizer.assign(data["fsq.in"])

    close(found.codes, data["fsq.quantized"])
    close(found.tokens, data["fsq.indices"])
    close(quantizer.codes(torch.arange(1000)), data["fsq.codebook"])
    assert quantizer.tokens(data["fsq.codebook"]).tolist() == list(range(1000))


def test_the_autoencoder(shared, cli, tmp_path):
    data, state, _ = golden(shared, "quest_autoencoder")
    model, actions = imported(cli, tmp_path, state), data["in.actions"]
    network, tokens = model.network, model.encode(actions)

    close(network.convolutions(network.embed(actions).mT).mT, data["out.conv"])
    close(network.encode(actions), network.to_latents(data["out.encoded"]))
    close(tokens, data["out.indices"])
    close(network.from_codes(model.quantizer.codes(torch.tensor(tokens))), data["out.codes"])
    close(model.decode(tokens), data["out.reconstruction"])
    close(np.abs(model.decode(tokens) - actions.numpy()).mean(), data["out.l1"])
    close(usage(tokens, 1000), torch.stack([data["out.pp"], data["out.pp_sample"]]))


def test_the_prior(shared, cli, tmp_path):
    data, state, config = golden(shared, "quest_prior")
    wrapped = {f"module.{name}": tensor for name, tensor in state.items()}
    model = imported(cli, tmp_path, {"model": wrapped, "stage": 1, "config": {"algo": config}})
    seen = torch.cat([data[f"in.obs.{name}"] for name in config["lowdim_order"]], dim=2)
    inputs = Inputs([], seen, data["in.task_emb"])
    context, prior = model.context(inputs), model.network
    targets = torch.tensor(model.skills.encode(data["in.actions"]))
    logits = prior(context, targets)

    close(prior.sequence(context, targets[:, :0])[:, :-1], data["out.context"])
    close(targets, data["out.targets"])
    close(logits, data["out.logits"])
    close(prior.distribution.nll(logits, targets).mean(), data["out.nll"])
    assert model.sampler == Sampler(temperature=1, top_k=1)
    close(prior.generate(context, torch.rand(3, 8), model.sampler), data["out.greedy_tokens"])
    close(model(inputs, torch.rand(3, 8)), data["out.greedy_actions"].clamp(-1, 1))


def test_the_spatial_softmax(shared):
    data, _, _ = golden(shared, "quest_prior")
    conv = (data[f"keypoints.state.spatial_softmax._spatial_conv.{n}"] for n in ("weight", "bias"))

    close(spatial_softmax(F.conv2d(data["keypoints.in"], *conv)), data["keypoints.coords"])


def test_a_first_stage_checkpoint_gives_its_autoencoder_alone(shared, cli, tmp_path):
    _, state, _ = golden(shared, "quest_prior")

    assert imported(cli, tmp_path, {"model": state, "stage": 0}).kind == "skills"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"policy_prior.lnf.bias": None}, "is missing"),
        ({"obs_proj.weight": torch.zeros(24, 5)}, "has shape"),
        ({"task_encoder.weight": None}, "incomplete"),
        ({"autoencoder.decoder.layers.1.norm3.bias": None}, "is missing"),
    ],
)
def test_missing_or_misshapen_weights_are_errors(shared, cli, tmp_path, change, message):
    _, state, _ = golden(shared, "quest_prior")
    torch.save({k: v for k, v in (state | change).items() if v is not None}, tmp_path / "a.pth")
    result = cli("import", tmp_path / "a.pth", "--out", tmp_path / "model", "--heads", 3)

    assert result.code == 2
    assert message in result.err
    assert not (tmp_path / "model").exists()


def test_metaworld_tasks_keep_their_rows(shared, cli, tmp_path):
    _, state, _ = golden(shared, "quest_prior")
    order = json.loads((shared / "golden/quest_keys.json").read_text())["metaworld_task_order"]
    del state["task_encoder.bias"]
    state["task_encoder.weight"] = torch.randn(50, 24)
    model = imported(cli, tmp_path, state, "--heads", 3)

    assert model.tasks.inputs([n.replace("v2", "v3") for n in order]).tolist() == list(range(50))


def test_the_base_preset_is_the_full_size_network(shared, cli, tmp_path):
    shapes = json.loads((shared / "golden/quest_keys.json").read_text())["keys"]
    model = imported(cli, tmp_path, {name: torch.zeros(shape) for name, shape in shapes.items()})
    base = resolve("policy-base")
    parts = {name: vars(getattr(base, name)) for name in ("network", "senses", "acting")}
    skills = {name: vars(getattr(base.parent, name)) for name in ("network", "quantizer")}

    assert override(model.spec, parts | {"skills": skills}) == model.spec
    assert list(model.spec.state) == ["obs/joint_states", "obs/ee_pos", "obs/gripper_states"]
    assert round(sum(p.numel() for p in Policy(model.spec).parameters()) / 1e6, 1) in (19.9, 20)
    assert round(sum(p.numel() for p in model.skills.parameters()) / 1e6, 1) == 6.5
