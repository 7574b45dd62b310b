import json

import pytest

import etude
from benchmarks.planner_recheck import mbm_robot, mbm_scene
from etude.cli.main import main


def trained(root, scene, count):
    etude.collect_trajectories(scene, root / "data", count, per_pair=2)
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


@pytest.fixture(scope="session")
def mbm(shared):
    """The last valid problem of each robot and scenario, with its scene."""
    robots = json.loads((shared / "scenes/mbm/robots.json").read_text())
    problems = json.loads((shared / "scenes/mbm/public.json").read_text())["problems"]
    last = {(p["robot"], p["scenario"]): p for p in problems if p["valid"]}
    return [(p, mbm_scene(p, mbm_robot(robots[p["robot"]]))) for p in last.values()]
