"""Planning on MotionBenchMaker's shelves, tables, boxes and cages, in CPU time on one thread.

SCENES is `scenes/` of the test data. Settings were chosen on problems 1 to 10 of each scenario, so
the rest are also scored alone. Each time includes making the scene's collision checker.

Times are also given as shares of T: the median time of version 0.1.0's `plan` in
`panda-spheres-extra`. For that, --old names its `src` folder and a `planner-small` that it trained
in `panda-spheres`. It is timed between the scenarios, so that both meet the same load.

python benchmarks/planner_mbm.py SCENES [--old SRC RUN] [--model RUN] [--parts ...] [--first N]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from itertools import count, groupby
from pathlib import Path

import numpy as np
import torch
from ompl import base, geometric, util
from planner_recheck import faults, least_clearance, mbm_robot, mbm_scene, poses_of
from scipy.spatial.transform import Rotation

import etude
from etude.families.planner.bspline import segment_lengths
from etude.families.planner.classical import rrt_connect, shorten
from etude.families.planner.config import SamplerConfig
from etude.families.planner.geometry.checker import Checker, _checker_of
from etude.families.planner.guidance import Guide
from etude.families.planner.sampler import sample_without_model

TUNED_ON = 10
STEP = 1e-2
"""Of the recheck, in radians."""
RECHECK_EVERY = 10
"""Of the plans other than the default one, all of which are rechecked."""
OMPL_SECONDS, OMPL_PROBLEMS = 2.0, 3
SAMPLES = 100
OLD = """
import etude, json, sys, time
model = etude.load(sys.argv[1], "cpu")
for line in sys.stdin:
    problem, began = json.loads(line), time.process_time()
    model.plan(problem["start"], problem["goal"], "panda-spheres-extra")
    print(time.process_time() - began, flush=True)
"""


def timed(function, *arguments, **options):
    _checker_of.cache_clear()
    began = time.process_time()
    return function(*arguments, **options), time.process_time() - began


def first(problem, scene):
    def search():
        checker, ends = Checker(scene), np.array([problem["start"], problem["goal"]])
        if checker.is_free(ends[None])[0]:
            return ends
        return rrt_connect(checker, ends, np.random.default_rng(0))

    path, seconds = timed(search)
    if path is None:
        return {"seconds": seconds}
    wrong = problem["index"] % RECHECK_EVERY == 0 and least_clearance(scene, path, STEP) <= 0
    return {"seconds": seconds, "length": segment_lengths(path).sum(), "wrong": wrong}


def planned(problem, scene, planner=etude.plan, every=RECHECK_EVERY, pose=False, **options):
    start, goal = problem["start"], problem["goal_pose" if pose else "goal"]
    try:
        plan, seconds = timed(planner, start, goal, scene, **options)
    except etude.EtudeError:
        return {"seconds": np.inf}
    if not plan.success:
        return {"seconds": seconds}
    end, wrong = plan.positions[-1] if pose else goal, False
    if pose:
        turn, place = poses_of(scene.robot, end[None])[scene.robot.tip]
        angle = (
            Rotation.from_matrix(turn[0]).inv() * Rotation.from_quat(goal["quaternion"])
        ).magnitude()
        wrong = np.linalg.norm(place[0] - goal["position"]) > 1e-3 or np.degrees(angle) > 1
    wrong = wrong or (problem["index"] % every == 0 and bool(faults(plan, scene, start, end, STEP)))
    return {"seconds": seconds, "length": plan.path_length, "wrong": wrong}


def ompl(problem, scene):
    """Its RRT-Connect, which calls etude's checker from Python to prove each edge."""
    checker, dof = Checker(scene), scene.dof

    def free(*states):
        return bool(checker.is_free([[state[:dof] for state in states]])[0])

    class Motions(base.MotionValidator):
        def checkMotion(self, first, last):
            return free(first, last)

    joints, bounds = base.RealVectorStateSpace(dof), base.RealVectorBounds(dof)
    start, goal = joints.allocState(), joints.allocState()
    for joint in range(dof):
        bounds.setLow(joint, scene.lower[joint])
        bounds.setHigh(joint, scene.upper[joint])
        start[joint], goal[joint] = problem["start"][joint], problem["goal"][joint]
    joints.setBounds(bounds)
    setup = geometric.SimpleSetup(joints)
    setup.setStateValidityChecker(lambda state: free(state, state))
    information = setup.getSpaceInformation()
    information.setMotionValidator(motions := Motions(information))
    setup.setPlanner(geometric.RRTConnect(information))
    setup.setStartAndGoalStates(start, goal)
    _, seconds = timed(setup.solve, OMPL_SECONDS)
    solved = {"length": setup.getSolutionPath().length()} if setup.haveExactSolutionPath() else {}
    del motions
    return {"seconds": seconds} | solved


def against_no_model(problem, scene, model):
    """Each rival gets the CPU time that the model took. The best samples are shortened alike."""
    ends, config = torch.tensor([problem["start"], problem["goal"]]), SamplerConfig()
    checker, spline = Checker(scene), model.denoiser.spline.bspline

    def row(batches, budget):
        began, found = time.process_time(), []
        for paths in batches:
            found += list(paths.numpy()[checker.is_free(paths)])
            if (seconds := time.process_time() - began) >= budget:
                break
        # The last batch runs past the budget, and only its share of the samples counts.
        result = {"seconds": seconds, "free": len(found) * (budget / seconds if budget else 1)}
        best = sorted(found, key=lambda path: segment_lengths(path).sum())[:3]
        best += [taut for path in best if (taut := shorten(checker, spline, path)) is not None]
        return result | ({"length": min(segment_lengths(p).sum() for p in best)} if best else {})

    def lines():
        generator, guide = torch.Generator().manual_seed(0), Guide(checker, spline, config.guidance)
        while True:
            yield sample_without_model(guide, ends, config, SAMPLES // 4, generator)

    learned = row((model.sample(ends, checker, SAMPLES) for _ in range(1)), 0)
    whole = planned(problem, scene, model.plan)
    lengths, began = [], time.process_time()
    for seed in count():
        lengths.append(etude.plan(*ends, scene, searches=1, seed=seed).path_length or np.inf)
        if (seconds := time.process_time() - began) >= whole["seconds"]:
            break
    return {
        "samples, model": learned,
        "samples, no model": row(lines(), learned["seconds"]),
        "plan, model": whole,
        "plan, as long without": {"seconds": seconds, "length": min(lengths)},
    }


PARTS = {
    "first": lambda p, s, _: {"first proved path": first(p, s)},
    "quick": lambda p, s, _: {"plan, optimize=False": planned(p, s, optimize=False)},
    "default": lambda p, s, _: {"plan": planned(p, s, every=1)},
    "pose": lambda p, s, _: {"plan to a pose": planned(p, s, pose=True)},
    "ompl": lambda p, s, _: {"OMPL": ompl(p, s)} if p["index"] <= OMPL_PROBLEMS else {},
    "model": lambda p, s, model: against_no_model(p, s, model) if p["robot"] == "panda" else {},
}


def report(rows, unit):
    print(f"{'':30}{'solved':>9} wrong  median ms   of T  length  of AORRTC's  untuned  free")
    for (robot, name), own in rows.items():
        solved = [row for row in own if "length" in row]
        median = np.median([row["seconds"] for row in own])

        def share(some):
            return (
                sum(r["length"] for r in some) / sum(r["aorrtc"] for r in some) if some else np.nan
            )

        print(
            f"{robot:6}{name:24}{len(solved):5}/{len(own):<3}"
            f"{sum(row.get('wrong', 0) for row in own):6}{1000 * median:11.2f}"
            f"{f'T/{unit / median:.0f}':>7}{np.mean([row['length'] for row in solved]):8.3f}"
            f"{share(solved):13.3f}{share([r for r in solved if r['index'] > TUNED_ON]):9.3f}"
            + (f"{np.mean([row['free'] for row in own]):6.1f}" if "free" in own[0] else "")
        )
    if both := [
        (a["length"], b["length"])
        for a, b in zip(
            *(rows.get(("panda", f"samples, {k}"), []) for k in ("model", "no model")), strict=True
        )
        if "length" in a and "length" in b
    ]:
        print("Where both samplers solve, lengths are {:.3f} and {:.3f}".format(*np.mean(both, 0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--old", nargs=2, metavar=("SRC", "RUN"))
    parser.add_argument("--model", help="A planner for the Panda, trained with --clutter.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[:-1])
    parser.add_argument("--first", type=int, default=50, help="Problems of each scenario.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    util.setLogLevel(util.LogLevel.LOG_ERROR)

    robots = json.loads((options.scenes / "mbm/robots.json").read_text())
    robots = {name: mbm_robot(robots[name]) for name in ("panda", "ur5")}
    problems = json.loads((options.scenes / "mbm/public.json").read_text())["problems"]
    problems = [p for p in problems if p["valid"] and p["index"] <= options.first]
    spheres = iter(json.loads((options.scenes / "problems.json").read_text())["panda-spheres"])
    model = etude.load(options.model, "cpu") if options.model else None
    parts = [PARTS[name] for name in dict.fromkeys(options.parts + ["model"] * bool(model))]
    if options.old:
        command, stored = (
            [sys.executable, "-c", OLD, options.old[1]],
            etude.load(options.old[1], "cpu"),
        )
        environment = os.environ | {"PYTHONPATH": options.old[0], "OMP_NUM_THREADS": "1"}
        old = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )

    rows, times = defaultdict(list), []
    for _, group in groupby(problems, key=lambda p: (p["robot"], p["scenario"])):
        for number, problem in enumerate(group):
            scene = mbm_scene(problem, robots[problem["robot"]])
            if number == 0:  # Loads the kernels, and the arm's tables.
                etude.plan(problem["start"], problem["goal"], scene)
            known = {"index": problem["index"], "aorrtc": problem["aorrtc_length"]}
            for part in parts:
                for name, row in part(problem, scene, model).items():
                    rows[problem["robot"], name].append(row | known)
        if options.old:
            old.stdin.write(json.dumps(problem := next(spheres)).encode() + b"\n")
            old.stdin.flush()
            then, ends = float(old.stdout.readline()), (problem["start"], problem["goal"])
            now = [
                timed(plan, *ends, "panda-spheres-extra")[1] for plan in (stored.plan, etude.plan)
            ]
            times.append([then, *now])
    unit = np.nan
    if options.old:
        old.communicate()
        unit, *now = np.median(times, axis=0)
        print(f"T is {1000 * unit:.0f} ms. panda-spheres-extra now takes", end=" ")
        print(f"T/{unit / now[0]:.1f} with the same model, and T/{unit / now[1]:.0f} with none.")
    report(rows, unit)


if __name__ == "__main__":
    main()
