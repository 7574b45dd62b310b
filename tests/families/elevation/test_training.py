import json
import re
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import etude
from etude.data.config import DataConfig
from etude.data.split import open_split
from etude.engine.config import OptimizerConfig
from etude.families.elevation.augment import augment
from etude.families.elevation.config import ElevationSpec, HeadConfig
from etude.families.elevation.examples import set_aside
from etude.families.elevation.model import ElevationModel
from etude.families.elevation.objective import ElevationRecipe
from etude.nn.vision.config import Dinov2Config
from etude.nn.vision.dinov2 import Dinov2
from tests.engine.recipes import assert_same_run, rows, weights
from tests.families.elevation.boxes import train

FINE_TUNE = "elevation-finetune-tiny"


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("etude.families.elevation.objective.ElevationRecipe.report", lambda *_: {})


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14}
    folder = tmp_path_factory.mktemp("dinov2")
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder)
    return folder


def test_eval_says_what_predict_does(cli, box_data, box_run):
    figures = json.loads(cli("eval", box_run, "--json").out)
    held = open_split(DataConfig(data=(str(box_data),), val_fraction=0.25)).val.datasets[0]
    labels = np.concatenate([episode["elevation"][:] for episode in held])
    found = etude.load(box_run, "cpu").predict(np.concatenate([e["image"][:] for e in held]))
    errors, (low, high) = np.abs(found.degrees - labels), found.interval.T
    assert figures["mean_error"] == pytest.approx(errors.mean(), abs=1e-3)
    assert figures["median_error"] == pytest.approx(np.median(errors), abs=1e-3)
    assert figures["interval_coverage"] == np.mean((low <= labels) & (labels <= high))
    assert figures["mean_error"] < figures["baseline_error"] / 2
    assert figures["interval_coverage"] > 0.75
    assert figures["by_object"].keys() == {episode.id for episode in held}


def test_the_report_plots_answers_and_the_worst_cases(box_run):
    page = (box_run / "report.html").read_text()
    assert page.count("data:image/png") == 2
    assert "The largest errors" in page


def test_training_calibration_and_test_share_no_group(box_data, tmp_path):
    data = shutil.copytree(box_data, tmp_path / "data")
    header, *lines = (data / "metadata.csv").read_text().splitlines()
    paired = [f"{line.rpartition(',')[0]},pair-{line[-1]}" for line in lines]
    (data / "metadata.csv").write_text("\n".join([header, *paired]))
    split = open_split(DataConfig(data=(str(data),), val_fraction=0.2), ["views"])
    sides = [corpus.datasets[0] for corpus in (*set_aside(split.train, 0.25), split.val)]
    groups = [{episode.group for episode in side} for side in sides]
    assert list(map(len, groups)) == [6, 2, 2]
    assert len(set.union(*groups)) == 10


def test_objects_set_aside_change_the_interval_and_no_weight(box_data, tmp_path, no_plots):
    split = open_split(DataConfig(data=(str(box_data),)))
    aside = {episode.id for episode in set_aside(split.train, 0.15)[1].datasets[0]}
    data = shutil.copytree(box_data, tmp_path / "data")
    cells = [line.split(",") for line in (data / "metadata.csv").read_text().splitlines()]
    wrong = [[row[0], "25", *row[2:]] if row[3] in aside else row for row in cells]
    (data / "metadata.csv").write_text("\n".join(map(",".join, wrong)))
    first, second = (
        weights(train(each, tmp_path / name, steps=3, size=14))
        for name, each in {"a": box_data, "b": data}.items()
    )
    differing = {name for name in first if not torch.equal(first[name], second[name])}
    assert {name.partition(".")[0] for name in differing} == {"calibration"}


@pytest.mark.parametrize("preset", ["elevation-tiny", FINE_TUNE])
def test_a_run_resumes_to_the_bit_and_predicts_without_the_backbones_files(
    box_data, dinov2, tmp_path, no_plots, preset
):
    source = shutil.copytree(dinov2, tmp_path / "dinov2")
    settings = {"steps": 6, "eval_every": 2, "size": 14, "backbone.name": str(source)}
    settings |= {"pick.episodes": [f"box-{n}" for n in range(4)]}
    straight = train(box_data, tmp_path / "straight", preset, **settings)
    train(box_data, tmp_path / "paused", preset, stop_after=3, **settings)
    shutil.rmtree(source)
    assert_same_run(straight, train(box_data, tmp_path / "paused", preset, **settings))

    start = transformers.AutoModel.from_pretrained(dinov2).layernorm.weight
    end = etude.load(tmp_path / "paused", "cpu").backbone.dinov2.layernorm.weight
    assert torch.equal(start, end) == (preset != FINE_TUNE)


def test_the_backbone_learns_at_a_tenth_of_the_rate(box_data, dinov2, tmp_path, no_plots):
    """Adam's first step moves each weight by the learning rate."""
    settings = {"steps": 1, "size": 14, "backbone.name": str(dinov2), "ema.decay": None}
    still, moved = (
        weights(train(box_data, tmp_path / str(lr), FINE_TUNE, lr=lr, **settings))
        for lr in (0, 0.01)
    )
    for name, rate in {"backbone.dinov2.layernorm.bias": 1e-3, "head.output.4.bias": 1e-2}.items():
        assert (moved[name] - still[name]).abs().max() == pytest.approx(rate, rel=0.01)


def test_the_gradient_is_really_clipped(box_data, tmp_path, no_plots):
    """Plain descent at a rate of 1 moves the weights by the gradient itself."""
    settings = {"steps": 1, "size": 14, "ema.decay": None, "backbone.lr_factor": 1}
    settings |= {"optimizer.name": "sgd", "optimizer.weight_decay": 0, "optimizer.clip": 0.01}
    settings |= {"calibration_fraction": 0, "val_fraction": 0}
    still, moved = (
        weights(train(box_data, tmp_path / str(lr), FINE_TUNE, lr=lr, **settings)) for lr in (0, 1)
    )
    change = torch.cat([(moved[name].float() - still[name].float()).flatten() for name in still])
    assert change.norm() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("kind", ["patches", "distribution", "reference"])
def test_a_step_is_one_graph_that_follows_the_device(kind):
    """On the meta device, a tensor made on the CPU fails, and so does reading any value."""
    backbone = Dinov2Config(width=16, layers=1, attention_heads=2, registers=1)
    head = HeadConfig(kind=kind, width=16, grid=2)
    spec = ElevationSpec(backbone=backbone, head=head, size=56, trim=True, frozen=False)
    recipe = ElevationRecipe(
        ElevationModel(spec), OptimizerConfig(), augments=True, calibration=None, shown=None
    )
    batch = {"pixels": torch.rand(2, 3, 56, 56), "elevation": torch.tensor([10.0, -20.0])}
    compiled = torch.compile(recipe, backend="eager", fullgraph=True)
    assert compiled(batch, "main", 0)["loss"].isfinite().all()

    # On CUDA, --deterministic refuses the gradients of resizing and of adaptive pooling.
    waiting, nodes = [recipe(batch, "main", 0)["loss"].grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    names = " ".join({node.name() for node in nodes})
    assert re.findall("Convolution|Upsample|AdaptiveAvgPool|GridSampler", names) == ["Convolution"]

    recipe, batch = recipe.to("meta"), {name: value.to("meta") for name, value in batch.items()}
    values = recipe(batch, "main", 0) | recipe.evaluate(batch)
    assert all(value.is_meta for value in (*values.values(), *recipe.counts(batch).values()))


def test_a_second_run_finds_the_features_cached(box_data, box_run, tmp_path, monkeypatch, no_plots):
    monkeypatch.setattr(Dinov2, "forward", lambda *_: pytest.fail("The backbone ran."))
    changes = {"steps": 3, "stop_after": 2, "eval_every": 2, "val_fraction": 0.4, "head.width": 16}
    run = train(box_data, tmp_path / "run", size=28, **changes)
    assert rows(run)[-1]["val/error"] > 0


def test_broken_views_are_counted_and_stop_nothing(cli, box_data, tmp_path, no_plots):
    data = shutil.copytree(box_data, tmp_path / "data")
    for path in data.glob("0000[0-2]-*/00003.png"):
        path.write_bytes(path.read_bytes()[:220])
    few = {"pick.episodes": ["box-0", "box-1", "box-2"], "built_in_views": 0}
    run = train(data, tmp_path / "run", steps=3, size=14, **few)
    assert rows(run)[-1]["bad_samples"] >= 1
    figures = json.loads(cli("eval", run, "--json").out)
    assert (figures["views"], figures["unreadable"]) == (19, 1)


def test_augmentation_keeps_the_top_above_the_bottom():
    torch.manual_seed(0)
    pixels = torch.ones(64, 3, 28, 28)
    pixels[:, 1:, 4:10, 4:10] = pixels[:, :2, 18:24, 18:24] = 0  # Red above, blue below.
    varied, places = augment(pixels), torch.arange(28)
    red, blue = (varied[:, channel] - varied[:, 1] > 0.3 for channel in (0, 2))

    def middle(mask, across):
        return (mask.sum(across) * places).sum(1) / mask.sum((1, 2))

    assert (middle(red, 2) < middle(blue, 2)).all()
    assert 16 < (middle(red, 1) < middle(blue, 1)).sum() < 48


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--size", 100], "a multiple of 14"),
        (["--backbone.layers", 5], "has only 2"),
        (["--backbone.name", "."], "Cannot load the backbone"),
        (["--head.range", 85, 90], "Widen it"),
        (["--val-data", "."], "no images with their elevations"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(
    cli, box_data, tmp_path, monkeypatch, flags, message
):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 8)).save("photo.png")
    done = cli("train", "elevation-tiny", "--data", box_data, "--out", "run", *flags)
    assert (done.code, message in done.err, (tmp_path / "run").exists()) == (2, True, False)
