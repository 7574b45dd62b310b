import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import etude
from etude.errors import DataError
from tests.families.tokenizer.golden import NAMES, Golden


@pytest.fixture
def imported(cli, tmp_path):
    def run(source, *flags):
        outcome = cli("import", source, "--out", tmp_path / "model", *flags)
        assert outcome.code == 0, outcome.err
        return etude.load(tmp_path / "model", "cpu")

    return run


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", NAMES)
def test_the_references_outputs_are_reproduced(name, shared, imported, tmp_path):
    golden = Golden.read(shared, name)
    model = imported(golden.write(tmp_path / "theirs"))
    network = model.network

    tokens = model.encode(golden.images)
    np.testing.assert_array_equal(tokens.ravel(), golden["out.tokens"].ravel())
    assert_close(network.encode(golden.images / 255).movedim(-1, 1), golden["out.z"])
    decoded = network.decode(model.to_codes(golden.images / 255))
    assert_close(network.planes(decoded), golden["out.reconstruction"])
    np.testing.assert_allclose(model.decode(tokens), 255 * decoded.clamp(0, 1), atol=0.51)


@pytest.mark.parametrize("name", ["taming_vqgan", "muse_vqgan", "iris_tokenizer"])
def test_bare_weights_are_recognised_by_their_content(name, shared, imported, tmp_path):
    golden = Golden.read(shared, name)
    torch.save({f"module.{k}": v for k, v in golden.state.items()}, tmp_path / "weights.tar")
    tokens = imported(tmp_path / "weights.tar").encode(golden.images)
    np.testing.assert_array_equal(tokens.ravel(), golden["out.tokens"].ravel())


@pytest.mark.parametrize(
    "shape",
    [
        {"block_out_channels": (8,), "layers_per_block": 3, "vq_embed_dim": 5},
        {"block_out_channels": (8, 24, 12), "mid_block_add_attention": False},
        {
            "block_out_channels": (12, 8),
            "down_block_types": ("AttnDownEncoderBlock2D", "DownEncoderBlock2D"),
            "up_block_types": ("AttnUpDecoderBlock2D", "UpDecoderBlock2D"),
        },
    ],
)
def test_models_that_diffusers_makes_agree(shape, imported, cli, tmp_path):
    diffusers = pytest.importorskip("diffusers")
    torch.manual_seed(0)
    levels = len(shape["block_out_channels"])
    plain = {
        "down_block_types": ("DownEncoderBlock2D",) * levels,
        "up_block_types": ("UpDecoderBlock2D",) * levels,
    }
    theirs = diffusers.VQModel(**plain | shape, norm_num_groups=4, num_vq_embeddings=40).eval()
    torch.nn.init.normal_(theirs.quantize.embedding.weight, std=0.3)
    theirs.requires_grad_(False).save_pretrained(tmp_path / "pipeline" / "vqvae")
    model = imported(tmp_path / "pipeline", "--pixel-range", "signed")

    images = torch.randint(256, (2, 16, 24, 3), dtype=torch.uint8)
    planes = images.movedim(-1, 1) / 127.5 - 1
    _, _, (_, _, tokens) = theirs.quantize(theirs.encode(planes).latents)
    assert len(tokens.unique()) > 3
    np.testing.assert_array_equal(model.encode(images).ravel(), tokens.ravel())
    decoded = model.network.decode(model.to_codes(images / 255))
    assert_close(model.network.planes(decoded), theirs(planes).sample)

    (tmp_path / "pipeline/vqvae/config.json").unlink()
    refused = cli("import", tmp_path / "pipeline/vqvae", "--out", tmp_path / "guessed")
    assert "omit norm_num_groups" in refused.err


def test_older_diffusers_files_name_attention_differently(shared, imported, tmp_path):
    golden, state = Golden.read(shared, "diffusers_vqmodel"), {}
    older = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    for name, value in golden.state.items():
        state[next((name.replace(*pair) for pair in older.items() if pair[0] in name), name)] = (
            value
        )
    tokens = imported(golden.write(tmp_path / "theirs", state)).encode(golden.images)
    np.testing.assert_array_equal(tokens, golden["out.tokens"])


def test_muse_with_one_block_and_plain_resampling(shared, imported, tmp_path):
    golden = Golden.read(shared, "muse_vqgan")
    second = [f"{side}.{n}.{part}.{j}" for side, j in (("down", 1), ("up", 2))
              for n in range(3) for part in ("block", "attn")]  # fmt: skip
    state = {k: v for k, v in golden.state.items() if not any(s in k for s in [*second, "sample"])}
    model = imported(golden.write(tmp_path / "theirs", state))

    network = model.spec.network
    assert (network.encoder_attention, network.decoder_attention) == ((), (2,))
    assert model.decode(model.encode(golden.images)).shape == golden.images.shape


def test_an_imported_model_takes_any_multiple_of_its_stride(shared, imported, tmp_path):
    model = imported(Golden.read(shared, "muse_vqgan").write(tmp_path / "theirs"))
    assert model.decode(model.encode(np.zeros((12, 20, 3), np.uint8))).shape == (12, 20, 3)
    with pytest.raises(DataError, match="multiples of 4, not 12×21"):
        model.encode(np.zeros((12, 21, 3), np.uint8))


def test_an_imported_model_is_scored_beside_the_mean_of_the_data(
    cli, shared, imported, push_data, tmp_path
):
    imported(Golden.read(shared, "muse_vqgan").write(tmp_path / "theirs"), "--size", 4, 8)
    figures = json.loads(cli("eval", tmp_path / "model", "--data", push_data, "--json").out)
    assert figures["psnr_mean_image"] > 20
    assert figures["bits_per_image"] == pytest.approx(2 * np.log2(24))


@pytest.mark.parametrize(
    ("dropped", "added", "message"),
    [
        ("quantize.", "quantize.embed.weight", "Gumbel"),
        (None, "decoder.mid.block_1.norm1.conv_y.weight", "MoVQ"),
        ("quant_conv.", None, "MaskGIT"),
        ("quantize.", None, "no codebook"),
        (None, "decoder.extra.weight", "decoder.extra.weight is unexplained"),
        ("decoder.conv_in.bias", None, "conv_in.bias is missing"),
        ("encoder.conv_out", None, "lacks"),
        ("encoder.", None, "holds no model that etude can import"),
    ],
)
def test_other_networks_are_refused_by_name(dropped, added, message, cli, shared, tmp_path):
    state = Golden.read(shared, "muse_vqgan").state
    state = {k: v for k, v in state.items() if not dropped or dropped not in k}
    save_file(state | ({added: torch.ones(1)} if added else {}), tmp_path / "other.safetensors")

    outcome = cli("import", tmp_path / "other.safetensors", "--out", tmp_path / "model")
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "model").exists()


def test_a_hub_id_is_fetched(shared, imported, tmp_path, monkeypatch):
    folders = {"someone/vqgan": Golden.read(shared, "muse_vqgan").write(tmp_path / "snapshot")}
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda repo_id, **_: folders[repo_id])
    assert imported("hf://someone/vqgan").spec.image_size == (32, 32)


def test_nothing_is_overwritten(cli, shared, imported, tmp_path):
    imported(Golden.read(shared, "muse_vqgan").write(tmp_path / "first"))
    before = load_file(tmp_path / "model" / "model.safetensors")
    second = Golden.read(shared, "taming_vqgan").write(tmp_path / "second")

    assert "nothing is overwritten" in cli("import", second, "--out", tmp_path / "model").err
    assert "already" in cli("import", tmp_path / "model", "--out", tmp_path / "again").err
    torch.testing.assert_close(load_file(tmp_path / "model" / "model.safetensors"), before)
