import pytest

import etude
from etude.cli.main import main
from etude.families.planner.collect import collect_trajectories


def trained(root, scene, count):
    collect_trajectories(scene, root / "data", count, per_pair=2)
    flags = ["--data", root / "data", "--out", root / "run", "--eval-every", 0, "--device", "cpu"]
    assert main(["train", "planner-tiny", *map(str, flags)]) == 0
    return root / "run"


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """In simple2d. Its data lies beside it."""
    return trained(tmp_path_factory.mktemp("simple2d"), "simple2d", 12)


@pytest.fixture(scope="session")
def model(run):
    return etude.load(run, "cpu")


@pytest.fixture(scope="session")
def panda(tmp_path_factory):
    return etude.load(trained(tmp_path_factory.mktemp("panda"), "panda-spheres", 4), "cpu")
