"""Planning with no model."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

import etude
from benchmarks.planner_recheck import faults, poses_of
from etude.errors import ConfigError
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.problems import draw_problems
from etude.families.planner.scenes.spec import Limits
from tests.families.planner.arms import write_crane, write_workshop

READY = [0, -0.785, 0, -2.356, 0, 1.571, 0.785]
EMPTY = {"workspace": {"min": [-1, -1], "max": [9, 9]}}


def test_motion_bench_maker_is_solved_by_short_paths(mbm):
    plans = [etude.plan(problem["start"], problem["goal"], scene) for problem, scene in mbm]
    for plan, (problem, scene) in zip(plans, mbm, strict=True):
        assert faults(plan, scene, problem["start"], problem["goal"], step=3e-2) == []
    best = sum(problem["aorrtc_length"] for problem, _ in mbm)
    assert sum(plan.path_length for plan in plans) < 1.1 * best


def test_poses_in_shelves_and_cages_are_reached(mbm):
    for problem, scene in mbm:
        goal = problem["goal_pose"]
        plan = etude.plan(problem["start"], goal, scene, optimize=False)
        turn, place = poses_of(scene.robot, plan.positions[-1:])[scene.robot.tip]
        miss = Rotation.from_matrix(turn[0]).inv() * Rotation.from_quat(goal["quaternion"])
        assert np.linalg.norm(place[0] - goal["position"]) < 1e-3
        assert miss.magnitude() < math.radians(1)


@pytest.mark.parametrize("optimize", [True, False])
def test_every_kind_of_obstacle_is_avoided(tmp_path, optimize):
    scene = etude.load_scene(write_workshop(tmp_path))
    problems = draw_problems(checker_of(scene), 60, seed=0).astype(float)
    blocked = problems[~checker_of(scene).is_free(problems)][:3]
    assert len(blocked) == 3
    for start, goal in blocked:
        plan = etude.plan(start, goal, scene, optimize=optimize)
        assert faults(plan, scene, start, plan.ends[1], step=1e-2) == []


def test_a_straight_move_takes_the_least_time_that_its_limits_allow():
    scene = etude.load_scene(EMPTY | {"limits": {"velocity": [2, 9], "acceleration": [1, 9]}})
    # Two seconds and two metres to reach full speed, as many to stop, and four metres between.
    plan = etude.plan([0, 0], [8, 1], scene)
    assert 6 < plan.duration < 6.3
    assert faults(plan, scene, [0, 0], [8, 1], step=0.1) == []
    assert etude.plan([0, 0], [8, 1], scene, duration=60).duration == pytest.approx(60)


def test_a_move_along_a_limit_is_not_rounded_past_it():
    for top in np.random.default_rng(0).uniform(1, 8, 10).tolist():
        plan = etude.plan([0, top], [8, top], EMPTY | {"limits": {"upper": [9, top]}})
        assert plan.positions[:, 1].max() == top


def test_a_continuous_joint_takes_the_short_way_unless_it_is_blocked(tmp_path):
    scene = etude.load_scene(write_crane(tmp_path))
    start, goal = [3 + 4 * math.pi, -1, 0, 0], [-3, -1, 0, 0]
    plan = etude.plan(start, goal, replace(scene, spheres=()))
    assert plan.positions[0].tolist() == start
    assert plan.positions[-1, 0] - start[0] == pytest.approx(2 * math.pi - 6)

    wall = {"center": [-0.6, 0, 0], "size": [1.05, 0.01, 3]}
    walled = etude.load_scene({"robot": scene.robot, "boxes": [wall]})
    plan = etude.plan([2, 0, 0, 0], [-2, 0, 0, 0], walled)
    assert plan.positions[-1, 0] == pytest.approx(-2)

    bounded = replace(scene, limits=Limits(lower=(-3.1, -1.5, 0, -3), upper=(3.1, 1.5, 0.3, 3)))
    assert etude.plan([3, -1, 0, 0], goal, bounded).positions[-1, 0] == -3


def test_an_arm_with_few_joints_takes_a_position_alone(tmp_path):
    scene = etude.load_scene(write_crane(tmp_path))
    start, position = [1, -0.5, 0, 0], [-0.3, -0.3, 0.4]
    plan = etude.plan(start, {"position": position}, scene)
    np.testing.assert_allclose(poses_of(scene.robot, plan.ends)["hook"][1][1], position, atol=1e-4)
    with pytest.raises(ConfigError, match=r"unreachable.* Leave out its quaternion"):
        etude.plan(start, {"position": position, "quaternion": [1, 0, 0, 0]}, scene)


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"position": [2, 0, 0.33]}, "unreachable.* ee_link gets no nearer than 1.1? m"),
        ({"position": [0.6, 0, 0]}, "unreachable.* deep in the sphere"),
        ({"position": [0.3, 0, 0.5], "quaternion": [0, 0, 0, 0]}, "length of 0"),
        ({"position": [0.3, 0, 0.5], "orientation": [0, 0, 0, 1]}, "no setting goal.orientation"),
        ({"position": [0.3, math.nan, 0.5]}, "finite"),
    ],
)
def test_a_wrong_pose_is_explained(goal, message, monkeypatch):
    monkeypatch.setattr("etude.families.planner.ik._ROUNDS", 2)
    scene = {"robot": "panda", "spheres": [{"center": [0.6, 0, 0], "radius": 0.2}]}
    with pytest.raises(ConfigError, match=message):
        etude.plan(READY, goal, scene)


def test_a_held_object_is_kept_clear_too():
    start, goal = [-1, *READY[1:]], [1, *READY[1:]]
    low = {"robot": "panda", "boxes": [{"center": [0.35, 0, 0.15], "size": [0.2, 0.05, 0.4]}]}
    rod = {"center": [0, 0, 0.1], "radius": 0.02, "height": 0.25}
    scene = etude.load_scene(low | {"held": {"cylinders": [rod]}})
    assert faults(etude.plan(start, goal, low), scene, start, goal, 2e-2) == ["curve", "segments"]
    assert faults(etude.plan(start, goal, scene), scene, start, goal, 2e-2) == []
    with pytest.raises(ConfigError, match=r"the held object is .* deep in the box"):
        etude.plan(READY, goal, scene)


def test_the_command_needs_no_model_and_writes_a_joint_trajectory(cli, tmp_path):
    files = ["--out", tmp_path / "move.yaml", "--picture", tmp_path / "move.png"]
    flags = ["--scene", write_workshop(tmp_path), "--start", 1, -1, 0, 0]
    printed = json.loads(cli("plan", *flags, "--goal-pose", -0.3, -0.2, 0.3, *files, "--json").out)
    message = yaml.safe_load((tmp_path / "move.yaml").read_text())
    assert message.pop("joint_names") == printed["joints"] == ["slew", "luff", "extend", "wrist"]
    [points] = message.values()
    for key in ("positions", "velocities", "accelerations"):
        assert [point.pop(key) for point in points] == printed[key]
    stamps = [point.pop("time_from_start") for point in points]
    times = [stamp["sec"] + stamp["nanosec"] / 1e9 for stamp in stamps]
    np.testing.assert_allclose(times, printed["times"], atol=1e-9)
    assert not any(points)
    assert np.asarray(Image.open(tmp_path / "move.png")).std() > 20

    for more, message in {
        "--goal-pose 0 0 0 1": "not 4 numbers",
        "--goal 0 0 0 0 --goal-pose 0 0 0": "either",
        "--goal 0 0 0 0 --samples 5": "--samples is for a model",
    }.items():
        assert message in cli("plan", *flags, *more.split()).err


def test_a_new_process_compiles_nothing_and_imports_no_torch():
    etude.plan([-0.9, -0.9], [0.9, 0.9], "simple2d")
    code = """
import sys, etude
assert etude.plan([-0.9, -0.9], [0.9, 0.9], "simple2d").success
from etude.families.planner.kernels.rrt import rrt_connect
assert rrt_connect.stats.cache_hits and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
