"""The engine's promises, for every tiny preset. A new one joins by its name."""

import shutil

import pytest
from kills import kill_repeatedly
from stand_ins import data_for

from etude.cli.main import main
from etude.engine.distributed.cluster import join
from etude.engine.distributed.launch import launch
from etude.families.table import PRESETS
from etude.report import page
from etude.workflows.presets import family_of, resolve
from tests.engine.recipes import assert_same_run

TINY = [name for name in PRESETS if name.endswith("-tiny")]
SHARDINGS = ["ddp", "zero3"]


@pytest.mark.parametrize("preset", TINY)
def test_sigkill_at_any_moment_changes_no_bit(preset, data_root, tmp_path):
    assert kill_repeatedly(preset, data_for(preset, data_root), tmp_path, kills=2).kills == 2


def parent_of(preset):
    config = resolve(preset)
    return config.uses_parent and family_of(config).parent


def train(preset, data_root, out, *flags):
    data = data_for(preset, data_root)
    # Adam turns the rounding in a gradient near zero into a whole step, unless its eps is large.
    budget = ["--steps", "6", "--log-every", "1", "--optimizer.eps", "1e-3", "--device", "cpu"]
    if parent_of(preset):
        budget += ["--parent.steps", "6"]
    assert main(["train", preset, "--data", str(data), "--out", str(out), *budget, *flags]) == 0


def train_all(data_root, root):
    page.draw_charts = lambda rows: []
    for preset in TINY:
        for sharding in SHARDINGS:
            train(preset, data_root, root / preset / sharding, "--sharding", sharding)
    return join().world_size


@pytest.fixture(scope="module")
def root(data_root, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for preset in TINY:
        train(preset, data_root, root / preset / "one")
        # The same parent for all, since a parent that differs by rounding may change a token.
        if parent := parent_of(preset):
            for sharding in SHARDINGS:
                shutil.copytree(root / preset / "one" / parent, root / preset / sharding / parent)
    assert launch(2, train_all, data_root, root) == 2
    return root


@pytest.mark.parametrize("sharding", SHARDINGS)
@pytest.mark.parametrize("preset", TINY)
def test_two_processes_change_only_rounding(root, preset, sharding):
    assert_same_run(root / preset / "one", root / preset / sharding, tolerance=2e-4)
