import pytest

import etude
from etude.cli.main import main
from etude.families.planner.collect import collect_trajectories
from etude.report import page


@pytest.fixture(scope="package", autouse=True)
def without_charts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "draw_charts", lambda rows: [])
        yield


def trained(root, scene, count):
    collect_trajectories(scene, root / "data", count, per_pair=2)
    flags = ["--data", root / "data", "--out", root / "run", "--eval-every", 0, "--device", "cpu"]
    assert main(["train", "planner-tiny", *map(str, flags)]) == 0
    return root / "run"


@pytest.fixture(scope="package")
def run(tmp_path_factory, without_charts):
    """In simple2d. Its data lies beside it."""
    return trained(tmp_path_factory.mktemp("simple2d"), "simple2d", 12)


@pytest.fixture(scope="package")
def model(run):
    return etude.load(run, "cpu")


@pytest.fixture(scope="package")
def panda(tmp_path_factory, without_charts):
    return etude.load(trained(tmp_path_factory.mktemp("panda"), "panda-spheres", 4), "cpu")
