"""The reference head and the backbone against outputs of ElevEst itself, through `etude import`."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

import etude
from etude.cli.main import main
from etude.families.elevation.config import ElevationSpec, HeadConfig
from etude.families.elevation.heads import DistributionHead, ReferenceHead
from etude.families.elevation.model import ElevationModel
from etude.nn.vision.config import Dinov2Config
from etude.nn.vision.dinov2 import fetch
from etude.workflows.presets import resolve
from tests.engine.recipes import rows
from tests.families.elevation.boxes import train


@pytest.fixture(scope="module")
def golden(shared):
    return load_file(shared / "golden/elevest.safetensors")


@pytest.fixture(scope="module")
def state(golden):
    return {k.removeprefix("state."): v for k, v in golden.items() if k.startswith("state.")}


@pytest.fixture(scope="module")
def imported(state, tmp_path_factory):
    """From a folder as Accelerate leaves it."""
    folder = tmp_path_factory.mktemp("elevest")
    save_file(state, folder / "model.safetensors")
    for name in ("optimizer.bin", "scheduler.bin"):
        torch.save({}, folder / name)
    assert main(["import", str(folder), "--out", str(folder / "ours"), "--heads", "2"]) == 0
    return folder / "ours"


def pictures(golden):
    return golden["in.images"].permute(0, 2, 3, 1).numpy()


def test_features_logits_and_losses_match(golden, imported):
    model = etude.load(imported, "cpu")
    features = model.features(torch.stack([model.square(each) for each in pictures(golden)]))
    losses, answer = model.head.losses(features, -golden["in.labels"])
    ours = {
        "cls_token": features[:, 0],
        "logits": answer.logits.flip(1),
        "offset_raw": model.head.offset(features[:, 0])[:, 0],
        "loss_cls": losses["class_loss"].mean(),
        "loss_offset": losses["offset_loss"].mean(),
        "loss": losses["loss"].mean(),
        "err_degree": (answer.degrees + golden["in.labels"]).abs().mean(),
    }
    theirs = {name: golden[f"out.{name}"] for name in ours}
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_predictions_match_with_their_sign_converted(golden, imported):
    found = etude.load(imported, "cpu").predict(pictures(golden))
    np.testing.assert_allclose(found.degrees, -golden["out.prediction"].numpy(), atol=1e-4)


def test_heads_alone_need_their_backbone_named_once(cli, golden, state, imported, tmp_path):
    heads = {name: value for name, value in state.items() if not name.startswith("backbone.")}
    torch.save(heads, tmp_path / "pytorch_model.bin")
    command = ["import", tmp_path / "pytorch_model.bin", "--out", tmp_path / "model"]
    refused = cli(*command)
    assert (refused.code, "--backbone facebook/dinov2" in refused.err) == (2, True)

    etude.load(imported, "cpu").backbone.dinov2.save_pretrained(tmp_path / "dinov2")
    assert cli(*command, "--backbone", tmp_path / "dinov2").code == 0
    (tmp_path / "dinov2").rename(tmp_path / "gone")
    model = etude.load(tmp_path / "model", "cpu")
    assert model.spec.backbone.name == str(tmp_path / "dinov2")
    found = model.predict(pictures(golden))
    np.testing.assert_allclose(found.degrees, -golden["out.prediction"].numpy(), atol=1e-4)


@pytest.mark.parametrize(
    ("lost", "flags", "message"),
    [
        ("", [], "with --heads"),
        ("backbone.pos_embed", ["--heads", 2], "no whole DINOv2"),
        ("cls_head.2.bias", ["--heads", 2], "is missing"),
    ],
)
def test_an_incomplete_checkpoint_is_refused(cli, state, tmp_path, lost, flags, message):
    save_file({k: v for k, v in state.items() if k != lost}, tmp_path / "a.safetensors")
    done = cli("import", tmp_path / "a.safetensors", "--out", tmp_path / "model", *flags)
    assert (done.code, message in done.err, (tmp_path / "model").exists()) == (2, True, False)


def test_without_registers_positions_are_resized_as_dinov2_does(cli, state, tmp_path):
    save_file({k: v for k, v in state.items() if "register" not in k}, tmp_path / "a.safetensors")
    assert (
        cli("import", tmp_path / "a.safetensors", "--out", tmp_path / "a", "--heads", 2).code == 0
    )
    grid = state["backbone.pos_embed"][:, 1:].reshape(1, 37, 37, 32).permute(0, 3, 1, 2)
    expected = F.interpolate(grid, scale_factor=16.1 / 37, mode="bicubic").flatten(2).mT
    table = etude.load(tmp_path / "a", "cpu").backbone.dinov2.embeddings.position_embeddings
    torch.testing.assert_close(table[:, 1:], expected)


def test_an_imported_model_is_calibrated_by_a_run_that_changes_no_weight(
    imported, box_data, tmp_path
):
    """Most of the boxes' elevations lie beyond this head's bins, and are counted."""
    few = {"pick.episodes": [f"box-{n}" for n in range(4)], "batch_size": 16, "lr": 0}
    run = train(box_data, tmp_path / "run", "elevation-base", init=str(imported), steps=1, **few)
    before, after = etude.load(imported, "cpu"), etude.load(run, "cpu")
    for part in ("backbone", "head"):
        pair = (getattr(model, part).state_dict() for model in (before, after))
        torch.testing.assert_close(*pair, rtol=0, atol=0)
    assert (before.calibration.is_fitted, after.calibration.is_fitted) == (False, True)
    outside = json.loads((run / "evaluation.json").read_text())["details"]["out_of_range"]
    assert outside == round(20 * rows(run)[-1]["val/out_of_range"]) > 0


def test_an_offset_beyond_its_bin_still_has_a_gradient():
    head = ReferenceHead(HeadConfig(kind="reference", range=(-10, 40), bins=25), 8)
    head.offset[-1].bias.data.fill_(50)
    head.losses(torch.zeros(1, 1, 8), torch.tensor([21.0]))[0]["loss"].backward()
    assert head.offset[-1].bias.grad.item() == pytest.approx(2 * (2 - 1))


@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters"])
def test_a_cut_backbone_gives_what_the_whole_one_has_at_that_layer(tmp_path, kind):
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 14}
    whole = transformers.AutoModel.from_config(getattr(transformers, f"{kind}Config")(**sizes))
    whole.save_pretrained(tmp_path)
    shape, _ = fetch(str(tmp_path), 2)
    backbone, pixels = Dinov2Config(**shape).build((28, 42)).eval(), torch.rand(2, 3, 28, 42)
    backbone.load_pretrained()
    scaled = (pixels - backbone.mean) / backbone.deviation
    hidden = whole.layernorm(whole(scaled, output_hidden_states=True).hidden_states[2])
    torch.testing.assert_close(backbone(pixels), hidden[:, [0, *range(-6, 0)]])


@pytest.mark.parametrize("side", [2, 5, 8])
def test_cells_are_averages_of_patches(side):
    tokens = torch.randn(2, 1 + side**2, 3)
    pooled = F.adaptive_avg_pool2d(tokens[:, 1:].mT.unflatten(2, (side, side)), 4).flatten(2).mT
    torch.testing.assert_close(DistributionHead(HeadConfig(), 3).select(tokens)[:, 1:], pooled)


def test_the_base_preset_is_the_reference():
    config = resolve("elevation-base")
    vit_b = Dinov2Config(width=768, layers=12, attention_heads=12, registers=4)
    with torch.device("meta"):
        model = ElevationModel(
            ElevationSpec(backbone=vit_b, head=config.head, size=224, trim=False, frozen=False)
        )
    block = 12 * 768**2 + 15 * 768
    embeddings = (1 + 1370 + 4 + 1) * 768 + 768 * (3 * 14 * 14 + 1)
    heads = 2 * 769 * 768 + 769 * (25 + 1)
    count = sum(parameter.numel() for parameter in model.parameters())
    assert count == 12 * block + embeddings + 2 * 768 + heads == 87_784_730
    assert config.backbone.name == "facebook/dinov2-with-registers-base"
    assert (config.lr, config.lr * config.backbone.lr_factor) == pytest.approx((1e-4, 1e-5))
    assert config.steps * config.batch_size == pytest.approx(30 * 265_232 * 8, rel=1e-3)
    assert (config.size, config.optimizer.clip, config.schedule.warmup) == (224, 1, 1000)
