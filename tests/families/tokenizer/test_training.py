"""Adversarial training and fine-tuning, through the real command."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import etude
from etude.nn.perceptual import ResNetDistance
from etude.sim.push import CAMERA
from tests.engine.recipes import rows, weights
from tests.families.tokenizer.golden import Golden, lpips_state


@pytest.fixture
def train(cli, push_data, tmp_path):
    def run(preset, name, flags="", code=0):
        data = ["--data", push_data, "--val-fraction", 0, "--device", "cpu", "--log-every", 1]
        outcome = cli("train", preset, *data, "--out", tmp_path / name, *flags.split())
        assert outcome.code == code, outcome.err
        return outcome.err if code else tmp_path / name

    return run


@pytest.fixture
def vqgan(cli, shared, tmp_path):
    """An imported model with a discriminator."""
    source = Golden.read(shared, "taming_vqgan").write(tmp_path / "theirs")
    assert cli("import", source, "--out", tmp_path / "vqgan").code == 0
    return tmp_path / "vqgan"


def changed(first, second):
    """The outermost modules whose weights differ."""
    before, after = weights(first, ""), weights(second)
    different = (k for k in before.keys() & after.keys() if not torch.equal(before[k], after[k]))
    return {name.removeprefix("network.").partition(".")[0] for name in different}


def test_the_discriminator_touches_nothing_until_its_start(train):
    plain = train("tokenizer-gan-tiny", "plain", "--steps 6 --adversarial.weight 1e-30")
    gan = train("tokenizer-gan-tiny", "gan", "--steps 6")

    lines = rows(gan)
    assert ["train/discriminator/loss" in line for line in lines] == [False] + [True] * 5
    assert [line.get("train/adversarial_weight", 0) > 0 for line in lines] == [False] * 3 + [
        True
    ] * 3
    same = [a["train/pixels"] == b["train/pixels"] for a, b in zip(lines, rows(plain), strict=True)]
    assert same == [True] * 4 + [False] * 2
    pictures = {path.stem for path in (gan / "media").rglob("*.png")}
    assert pictures == {"reconstructions", "code_usage"}


def test_extending_a_run_does_not_move_the_start(train):
    train("tokenizer-gan-tiny", "run", "--steps 4 --adversarial.start 0.5")
    run = train("tokenizer-gan-tiny", "run", "--steps 12 --adversarial.start 0.5 --extend")
    assert ["train/adversarial" in line for line in rows(run)] == [False] * 2 + [True] * 10


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_stays_finite(train, precision):
    last = rows(train("tokenizer-gan-tiny", "run", f"--steps 12 --precision {precision}"))[-1]
    assert np.isfinite(list(last.values())).all()
    assert last["train/adversarial_weight"] > 0


def test_fine_tuning_continues_with_the_models_shape_and_discriminator(train, vqgan):
    flags = "--steps 1 --size 24 32 --batch-size 2 --perceptual.kind none --adversarial.lr 0"
    run = train("tokenizer-base", "run", f"--init {vqgan} {flags}")
    model, start = etude.load(run), etude.load(vqgan)

    assert (model.spec.network, model.grid) == (start.spec.network, (12, 16))
    assert changed(vqgan, run) >= {"encoder", "quantizer", "decoder"}
    torch.testing.assert_close(*(list(m.discriminator.parameters()) for m in (model, start)))
    torch.testing.assert_close(*(list(m.parameters()) for m in (model, start)), atol=2e-5, rtol=0)


def test_lpips_comes_with_an_imported_checkpoint(cli, train, shared, tmp_path):
    golden = Golden.read(shared, "iris_tokenizer")
    source = golden.write(tmp_path / "theirs", golden.state | lpips_state(shared, "lpips."))
    cli("import", source, "--out", tmp_path / "iris")

    flags = f"--init {tmp_path / 'iris'} --steps 1 --size 16 --batch-size 2"
    run = train("tokenizer-base", "run", flags + " --discriminator.layers 1")
    assert {"train/lpips", "train/discriminator/loss"} <= rows(run)[0].keys()
    assert not any("features" in name for name in weights(run))


def test_the_resnet_loss_goes_by_its_own_name(cli, train, push_data, tmp_path):
    save_file(ResNetDistance().state_dict(), trunk := tmp_path / "resnet18.safetensors")
    flags = f"--steps 1 --size 8 --perceptual.kind resnet18 --perceptual.trunk {trunk}"
    run = train("tokenizer-tiny", "run", flags)
    scoring = ["--data", push_data, "--include-trained", "--json"]
    scoring += ["--perceptual", "resnet18", "--trunk", trunk]
    figures = json.loads(cli("eval", run, *scoring).out)

    assert min(rows(run)[0]["train/resnet18"], figures["resnet18_mean_image"]) > 0
    assert "lpips" not in str([rows(run), figures.keys()])


def test_a_fine_tuning_resumes_without_the_model_that_it_began_from(cli, train, vqgan, tmp_path):
    flags = f"--init {vqgan} --steps 2 --batch-size 2 --decoder-only"
    straight = train("tokenizer-tiny", "straight", flags)
    assert cli("train", straight / "config.yaml", "--out", tmp_path / "copy").code == 0
    train("tokenizer-tiny", "paused", flags + " --stop-after 1")
    shutil.rmtree(vqgan)
    train("tokenizer-tiny", "paused", flags)

    for other in ("copy", "paused"):
        torch.testing.assert_close(weights(tmp_path / other), weights(straight), atol=0, rtol=0)


def test_decoder_only_keeps_the_tokens_of_an_imported_model(train, vqgan, shared):
    run = train("tokenizer-gan-tiny", "run", f"--init {vqgan} --decoder-only --steps 4 --crop 24")
    images = Golden.read(shared, "muse_vqgan").images

    assert changed(vqgan, run) == {"post_quant_conv", "decoder", "discriminator", "mean_image"}
    np.testing.assert_array_equal(etude.load(run).encode(images), etude.load(vqgan).encode(images))
    assert etude.load(run).fingerprint == etude.load(vqgan).fingerprint


def test_decoder_only_keeps_the_tokens_of_a_patch_network(train, push_data):
    first = train("tokenizer-compact", "first", "--steps 3 --size 16 --batch-size 8")
    flags = f"--init {first} --decoder-only --steps 3 --pick.per-task 1"
    second = train("tokenizer-tiny", "second", flags)
    frames = etude.open_dataset(push_data)[-1][CAMERA][:]

    assert changed(first / "model", second) == {"embed", "position", "decoder", "mean_image"}
    np.testing.assert_array_equal(*(etude.load(run).encode(frames) for run in (first, second)))
    assert etude.load(first).fingerprint == etude.load(second).fingerprint


@pytest.mark.parametrize(
    ("preset", "flags", "message"),
    [
        ("tokenizer-tiny", "--decoder-only", "Name it with --init"),
        ("tokenizer-tiny", "--move-scene 0.5", "needs --network.no-positions"),
        ("tokenizer-tiny", "--crop 16", "cannot take --crop"),
        ("tokenizer-tiny", "--codebook.revive-below 0.1", "without --codebook.decay"),
        ("tokenizer-tiny", "--init weights.ckpt", "`etude import` first"),
        ("tokenizer-tiny", "--perceptual.kind lpips --perceptual.trunk absent", "resnet18"),
        ("tokenizer-gan-tiny", "--size 24 25", "a multiple of the stride, 2"),
        ("tokenizer-gan-tiny", "--crop 26", "does not fit"),
        ("tokenizer-gan-tiny", "--discriminator.layers 2", "sides of 12 or more"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(train, preset, flags, message, tmp_path):
    assert message in train(preset, "run", flags, code=2)
    assert not (tmp_path / "run").exists()
