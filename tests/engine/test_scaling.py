"""Two real processes against one. Starting them is slow, so one launch trains every run."""

import os
import shutil
import time

import psutil
import pytest
import torch

import etude
from etude.engine.distributed.cluster import join
from etude.engine.distributed.launch import launch
from etude.engine.distributed.rendezvous import Ranks, find_ranks, first_host
from etude.report import page
from tests.engine.recipes import (
    Collecting,
    Gan,
    Masked,
    Points,
    Regression,
    Stateful,
    WithBatchNorm,
    assert_same_run,
    rows,
    run,
    weights,
)

ROUNDING = 2e-5
EMA = {"ema.decay": 0.9}
CASES = {
    "dropout": {"recipe": Regression},
    "gan": {"recipe": Gan},
    "masked": {"recipe": Masked},
    "stateful": {"recipe": Stateful},
    "collecting": {"recipe": Collecting},
    "accumulating": {"recipe": Gan, "microbatch_size": 2},
    "uneven": {"recipe": Masked, "microbatch_size": 3},
    "idle": {"recipe": Stateful, "microbatch_size": 8},
    "muon": {"recipe": Regression, "optimizer.name": "muon"},
    "nan": {"recipe": Gan, "data": Points(poisoned=[7])},
}
LAYOUTS = {
    "ddp": {},
    "zero2": {"sharding": "zero2"},
    "zero3": {"sharding": "zero3", "activation_checkpointing": True},
    "offload": {"sharding": "fsdp", "cpu_offload": True},
}
PAIRS = [(case, layout) for case in CASES for layout in ("ddp", "zero3")]
PAIRS += [("gan", "zero2"), ("gan", "offload")]
# Adam would magnify the rounding in a gradient that BatchNorm makes exactly zero.
SGD = {"recipe": WithBatchNorm, "data": Points(jitter=0), "optimizer.name": "sgd"}


class Cached(Points):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def prepare(self):
        time.sleep(0.5)
        with self.path.open("a") as file:
            file.write(os.environ["RANK"])

    def __getitem__(self, index):
        assert self.path.read_text() == "0"
        return super().__getitem__(index)


def train_everything(root):
    page.draw_charts = lambda rows: []
    for case, layout in PAIRS:
        run(root / f"{case}-{layout}", **CASES[case], **LAYOUTS[layout], **EMA)
    for layout in ("ddp", "zero3"):
        settings = LAYOUTS[layout] | EMA
        run(root / f"down-{layout}", Gan, stop_after=5, **settings)
        run(root / f"up-{layout}", Gan, **settings)
        for stop_after in (5, None):
            last = run(root / f"paused-{layout}", Gan, stop_after=stop_after, **settings)
    run(root / "synchronised", sync_batchnorm=True, **SGD)
    run(root / "cached", data=Cached(root / "cache"))

    own = Regression()
    with torch.no_grad():
        own.net[0].weight += join().rank
    run(root / "own", own, **EMA)
    listening = {c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"}
    return join().all_gather((listening, last.generator[0].weight.tolist()))


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    run(root / "up-ddp", Gan, stop_after=5, **EMA)
    shutil.copytree(root / "up-ddp", root / "up-zero3")
    return root, launch(2, train_everything, root)


@pytest.fixture
def root(launched):
    return launched[0]


@pytest.mark.parametrize(("case", "layout"), PAIRS)
def test_two_processes_equal_one_that_accumulates(root, tmp_path, case, layout):
    run(tmp_path, **CASES[case], **EMA)
    assert_same_run(tmp_path, root / f"{case}-{layout}", ROUNDING)
    assert (rows(tmp_path)[-1]["skipped_steps"] > 0) == (case == "nan")


@pytest.mark.parametrize("layout", ["ddp", "zero3"])
def test_the_process_count_can_change_in_mid_run(root, layout):
    run(root / f"down-{layout}", Gan, **EMA)
    assert_same_run(root / f"down-{layout}", root / "gan-ddp", ROUNDING)
    assert_same_run(root / f"up-{layout}", root / "gan-ddp", ROUNDING)


@pytest.mark.parametrize("layout", ["ddp", "zero3"])
def test_two_processes_resume_bit_for_bit(root, layout):
    assert_same_run(root / f"paused-{layout}", root / f"gan-{layout}")


def test_every_rank_ends_with_the_whole_trained_recipe(launched, tmp_path):
    expected = run(tmp_path, Gan).generator[0].weight
    for _, weight in launched[1]:
        torch.testing.assert_close(torch.tensor(weight), expected)


def test_synchronised_batchnorm_equals_one_large_batch(root, tmp_path):
    run(tmp_path, microbatch_size=8, **SGD)
    torch.testing.assert_close(weights(root / "synchronised"), weights(tmp_path))


def test_training_starts_from_the_first_ranks_weights(root):
    assert_same_run(root / "own", root / "dropout-ddp")


def test_one_process_fills_the_cache_while_the_other_waits(root):
    assert (root / "cache").read_text() == "0"


def test_a_local_launch_listens_on_loopback_only(launched):
    assert [listening for listening, _ in launched[1]] == [{"127.0.0.1"}] * 2


def test_the_library_launches_processes_and_updates_the_recipe_in_place(tmp_path):
    one, two = run(tmp_path / "one", Stateful), run(tmp_path / "two", Stateful, processes=2)
    torch.testing.assert_close(two.state_dict(), one.state_dict())


def test_an_error_in_one_rank_reaches_the_caller(tmp_path, capfd):
    with pytest.raises(etude.BadSampleError, match="point 3 is torn"):
        run(tmp_path, data=Points(bad=[3]), processes=2)
    assert "Traceback" not in capfd.readouterr().err


def test_slurm_variables_give_ranks_only_under_srun():
    batch = {"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    step = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2"}
    assert find_ranks(batch) is None
    assert find_ranks(batch | step | {"SLURM_PROCID": "5", "SLURM_LOCALID": "1"}) == Ranks(
        5, 8, 1, 4
    )
    hosts = ["gpu[07-09,12],cpu1", "a,b[1-2]", "rack[1-2]-n[03,05]"]
    assert list(map(first_host, hosts)) == ["gpu07", "a", "rack1-n03"]
