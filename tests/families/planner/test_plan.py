import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import etude
from benchmarks.planner_recheck import faults
from etude.errors import ConfigError
from etude.families.planner.problems import draw_problems
from etude.families.planner.scenes.files import load_scene, write_scene
from etude.families.planner.scenes.spec import Box, Limits, Scene, Workspace
from examples import planner_cost

START, GOAL = [-0.9, -0.9], [0.9, 0.9]
ENDS = ["--start", *START, "--goal", *GOAL]
SQUARE = Workspace(min=(-1, -1), max=(1, 1))
UNGUIDED = {"samples": 4, "sampler": {"guided": False}}


def walls(*gaps):
    """Walls from side to side, at equal heights, with a gap around each of these x."""
    heights = np.linspace(-1, 1, len(gaps) + 2)[1:-1]
    boxes = [
        Box(center=(x + side * 1.08, y), size=(2, 0.02))
        for x, y in zip(gaps, heights, strict=True)
        for side in (-1, 1)
    ]
    return Scene(name="walls", workspace=SQUARE, boxes=tuple(boxes))


@pytest.mark.parametrize(
    ("fixture", "name", "count"),
    [("model", "narrow2d-extra", 8), ("panda", "panda-spheres-extra", 2)],
)
def test_every_solvable_problem_is_solved_and_passes_a_recheck(request, fixture, name, count):
    model, scene = request.getfixturevalue(fixture), load_scene(name)
    for start, goal in draw_problems(model.checker(scene), count, seed=1).astype(float):
        plan = model.plan(start, goal, name, samples=8)
        assert plan.success
        assert faults(plan, scene, start, goal, step=4e-3) == []


def test_each_method_is_named_and_can_be_turned_off(model):
    scene, maze = model.scene, walls(0.8, -0.8)
    plans = {
        "learned": (model.plan(START, GOAL), scene),
        "repaired": (model.plan(START, GOAL, **UNGUIDED), scene),
        "fallback": (model.plan(START, GOAL, maze, samples=4), maze),
    }
    for method, (plan, where) in plans.items():
        assert (plan.method, plan.free.any()) == (method, method == "learned")
        assert faults(plan, where, START, GOAL) == []
    assert model.plan(START, GOAL, repair=False, **UNGUIDED).method == "fallback"
    failed = model.plan(START, GOAL, repair=False, fallback=False, **UNGUIDED)
    assert (failed.success, failed.method, failed.positions.shape) == (False, None, (0, 2))


def test_a_path_that_no_spline_follows_keeps_its_corners(model, monkeypatch):
    monkeypatch.setattr("etude.families.planner.planning.shorten", lambda *_: None)
    plan = model.plan(START, GOAL, scene := walls(0.8, -0.8), samples=1, repair=False)
    assert plan.method == "fallback"
    assert faults(plan, scene, START, GOAL) == []


def test_guidance_steers_around_obstacles_that_training_never_saw(model):
    guided, plain = (
        model.plan(START, GOAL, "simple2d-extra", sampler={"guided": on}) for on in (True, False)
    )
    assert guided.free_fraction > 0.5 > 0.1 > plain.free_fraction
    assert guided.samples[guided.free, 32].std(axis=0).min() > 0.05


def test_a_seed_decides_the_plan_and_leaves_the_global_generator_alone(model):
    state = torch.get_rng_state()
    first, again, other = (model.plan(START, GOAL, samples=8, seed=s).samples for s in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())
    with torch.autocast("cpu", torch.bfloat16):
        assert np.array_equal(first, model.plan(START, GOAL, samples=8).samples)


def test_a_goal_that_is_the_start_stays_still(model):
    for plan in (model.plan(START, START, samples=1), etude.plan(START, START, "simple2d")):
        assert (plan.success, plan.path_length) == (True, 0)


def test_tensors_of_any_kind_are_taken(model):
    ends = torch.tensor([[-0.875, -0.875], [0.875, 0.875]])
    expected = model.plan(*ends.tolist(), samples=4).positions
    for given in (ends.bfloat16(), ends.clone().requires_grad_(), [list(end) for end in ends]):
        assert np.array_equal(model.plan(*given, samples=4).positions, expected)


def test_a_model_takes_a_pose_in_a_scene_that_it_never_saw(panda):
    post = {"center": [0.5, 0, 0.3], "radius": 0.04, "height": 0.6}
    scene = etude.load_scene({"robot": "panda", "cylinders": [post]})
    goal = {"position": [0.4, 0.4, 0.2], "quaternion": [1, 0, 0, 0]}
    plan = panda.plan(start := [-0.9, 0, 0, -2, 0, 2, 0], goal, scene, samples=9)
    assert len(plan.samples) == 9
    assert faults(plan, scene, start, plan.ends[1], step=1e-2) == []
    pose = panda.robot.pose(plan.positions[-1], "ee_link")
    np.testing.assert_allclose(pose, np.c_[np.diag([1, -1, -1]), goal["position"]], atol=1e-3)


def test_a_start_on_a_limit_is_kept_exactly(model):
    scene = replace(model.scene, limits=Limits(lower=(-0.9, -0.9), upper=(0.9, 0.9)))
    plan = model.plan(START, GOAL, scene, samples=16, fallback=False)
    assert faults(plan, scene, START, GOAL) == []


@pytest.mark.parametrize("sampler", ["few-step", "reference"])
def test_a_cost_of_ones_own_steers_the_samples(model, sampler):
    def low(positions):
        return positions[..., 1].sum(dim=1)

    options = {"samples": 8, "sampler": {"name": sampler}, "repair": False, "fallback": False}
    heights = [
        model.plan([-0.9, 0], [0.9, 0], Scene(workspace=SQUARE), cost=cost, **options).samples
        for cost in (None, low)
    ]
    assert heights[1][..., 1].mean() < heights[0][..., 1].mean() - 0.02
    with pytest.raises(ConfigError, match="one value for each"):
        model.plan(START, GOAL, cost=torch.sum, **options)


@pytest.mark.parametrize("sampler", ["few-step", "reference"])
def test_costs_that_autograd_trips_over(model, sampler):
    def samples(cost):
        return model.plan(START, GOAL, cost=cost, samples=4, sampler={"name": sampler}).samples

    def low(positions):
        return positions[..., 1].sum(dim=1)

    with torch.inference_mode():
        within = samples(low)
    assert np.array_equal(within, samples(low))
    assert np.array_equal(samples(lambda q: (0 * low(q)).sqrt()), samples(lambda q: 0 * low(q)))
    weight = torch.ones((), requires_grad=True)
    for cost in (lambda q: low(q.detach()), lambda q: weight * low(q.detach())):
        with pytest.raises(ConfigError, match="computed from its argument"):
            samples(cost)


@pytest.mark.parametrize("sampler", ["few-step", "reference"])
def test_the_fallback_answers_for_a_network_that_gives_nan(run, sampler):
    broken = etude.load(run, "cpu")
    broken.denoiser.network.head.bias.data.fill_(torch.nan)
    plan = broken.plan(START, GOAL, samples=2, sampler={"name": sampler})
    assert (plan.method, plan.free.any()) == ("fallback", False)
    assert faults(plan, broken.scene, START, GOAL) == []


def test_a_copy_of_a_scene_keeps_its_own_name(model):
    for name in ("kitchen", "hall"):
        assert (
            model.plan(START, GOAL, replace(model.scene, name=name), samples=4).scene.name == name
        )


def test_a_pose_takes_the_arrays_that_a_plan_gives(panda):
    positions = np.linspace(-1, 0, 14).reshape(2, 7)
    expected = panda.robot.pose(torch.from_numpy(positions).float(), "panda_hand")
    assert torch.equal(panda.robot.pose(positions, "panda_hand"), expected)
    with pytest.raises(ConfigError, match=r"shape \(\.\.\., 7\)"):
        panda.robot.pose(positions.T, "panda_hand")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--start 0.42 -0.66 --goal 0.9 0.9",
            "start collides in simple2d: the robot is 0.129 deep",
        ),
        ("--start 0.9 0.9 --goal 0.45 -0.1 --scene simple2d-extra", "goal collides"),
        ("--start 0.9 0.9 --goal 0.995 0", "a wall"),
        ("--start 0.9 0.9 --goal 0 1.5", "goal is out of range: y is 1.5"),
        ("--start nan 0 --goal 0.9 0.9", "start is out of range: x"),
        ("--start 0 0 0 --goal 0.9 0.9", "start must be 2 numbers"),
        ("--start 0,9 0,9 --goal 0 0", "decimal points"),
        ("--start 0 0 --goal 0 0 --scene panda-spheres", "has 7 joints"),
        ("--start 0 0 --goal 0 0 --scene dense", "Did you mean dense2d"),
        ("--start 0 0 --goal 0 0 --scene ~draft.yaml", "Cannot read ~draft.yaml"),
        ("--start 0 0 --goal 0 0 --out plan.txt", ".json or .csv or .yaml"),
    ],
)
def test_a_wrong_problem_is_refused_by_name(run, cli, flags, message):
    outcome = cli("plan", run, *flags.split())
    assert outcome.code == 2
    assert message in outcome.err


def test_a_colliding_arm_is_refused_by_its_link(panda):
    ready = [0, -0.785, 0, -2.356, 0, 1.571, 0.785]
    with pytest.raises(
        ConfigError, match=r"start .* panda_link\d .* sphere at \[-0.25, 0.0, 0.75\]"
    ):
        panda.plan(ready, ready, "panda-spheres-extra")


def test_the_example_keeps_the_hand_level(panda, monkeypatch, capsys):
    monkeypatch.setattr("etude.load", lambda run: panda)
    planner_cost.main("run")
    without, with_cost = map(float, re.findall(r"([\d.]+) degrees", capsys.readouterr().out))
    assert with_cost < without / 2


def test_the_command_writes_json_csv_and_a_picture(run, model, cli, tmp_path):
    files = ["--out", tmp_path / "plan.csv", "--picture", tmp_path / "plan.png"]
    ends = ["--start", "[-0.9,", "-0.9]", "--goal", "0.9,0.9"]
    printed = json.loads(cli("plan", run, *ends, *files, "--json", "--device", "cpu").out)
    assert printed.items() >= model.plan(START, GOAL).to_dict().items()
    header, *rows = csv.reader((tmp_path / "plan.csv").read_text().splitlines())
    assert header == ["time", "x", "y", "x_velocity", "y_velocity"]
    table = np.c_[printed["times"], printed["positions"], printed["velocities"]]
    assert np.array_equal(np.array(rows, float), table)
    assert np.asarray(Image.open(tmp_path / "plan.png")).std() > 20
    assert "never overwritten" in cli("plan", run, *ENDS, *files).err


def test_no_solution_is_reported_as_such(run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("etude.families.planner.classical.ITERATIONS", 100)
    write_scene(tmp_path / "shut.yaml", walls(1.08))
    flags = ["--scene", tmp_path / "shut.yaml", "--out", tmp_path / "plan.json", "--samples", 4]
    outcome = cli("plan", run, *ENDS, *flags, "--json")
    printed = json.loads(outcome.out)
    assert (outcome.code, printed["success"], printed["positions"]) == (1, False, [])
    assert not (tmp_path / "plan.json").exists()
