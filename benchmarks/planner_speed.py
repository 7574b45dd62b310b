"""The few-step sampler beside the reference sampler and RRT-Connect, under one checker.

The rivals take turns on each problem, on one thread. Times include the check. Length and smoothness
are those of the one path that each would return. The problems are taken in order, and none is begun
after SECONDS.

python benchmarks/planner_speed.py RUN SCENE PROBLEMS [SECONDS [RIVAL...]]
"""

import math
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from ompl import base, geometric, util

import etude
from etude.families.planner import rescue
from etude.families.planner.config import PlannerSpec, SamplerConfig
from etude.families.planner.model import Planner
from etude.families.planner.plans import best_of
from etude.families.planner.problems import read_problems
from etude.families.planner.splines import (
    eased,
    evenly_spaced,
    interpolate,
    length_of,
    roughness_of,
)
from etude.workflows.presets import resolve

SAMPLES = 100
REFERENCE = SamplerConfig(name="reference", points_between=0)
"""As released: 30 passes, and 60 steps of guidance that feel the waypoints only."""
OMPL_SECONDS = 10.0
UNET_PROBLEMS = 1


def sampled(model, config, space, ends, seed):
    paths = model.sample(ends, space, SAMPLES, config, seed)
    return paths[space.is_free(paths)]


def searched(model, space, ends, seed):
    return rescue.search(space, model.denoiser.spline, ends, np.random.default_rng(seed))


def ompl(simplify, space, ends, seed):
    dof = space.scene.dof

    def free(*states):
        edge = torch.tensor([[[state[j] for j in range(dof)] for state in states]])
        # The margin of etude's own searches. Without one, its shortcuts graze and fail the check.
        return bool(space.is_free(edge, space.scene.aimed_clearance / 4))

    class Motions(base.MotionValidator):
        def checkMotion(self, first, last):
            return free(first, last)

    joints, bounds = base.RealVectorStateSpace(dof), base.RealVectorBounds(dof)
    start, goal = joints.allocState(), joints.allocState()
    for joint in range(dof):
        bounds.setLow(joint, space.scene.lower[joint])
        bounds.setHigh(joint, space.scene.upper[joint])
        start[joint], goal[joint] = ends[:, joint].tolist()
    joints.setBounds(bounds)
    setup = geometric.SimpleSetup(joints)
    setup.setStateValidityChecker(lambda state: free(state, state))
    information = setup.getSpaceInformation()
    information.setMotionValidator(motions := Motions(information))
    setup.setPlanner(geometric.RRTConnect(information))
    setup.setStartAndGoalStates(start, goal)
    setup.solve(OMPL_SECONDS)
    if not setup.haveExactSolutionPath():
        return torch.empty(0, 2, dof)
    if simplify:
        setup.simplifySolution()
    path = setup.getSolutionPath()
    states = [path.getState(n) for n in range(path.getStateCount())]
    corners = torch.tensor([[[state[j] for j in range(dof)] for state in states]])
    del motions
    # Given the same timing as the samples, so that smoothness compares.
    timed = interpolate(evenly_spaced(corners, 1001), 1000 * torch.tensor(eased(64))[None].float())
    return timed[space.is_free(corners)]


def reference_unet(scene):
    """Untrained, which costs the same. The reference has one level fewer for a point mass."""
    preset = resolve("planner-base")
    network = type(preset.network)(architecture="unet", width=32, depth=3 + (scene.dof > 2))
    spec = PlannerSpec(scene=scene, path=preset.path, network=network, diffusion=preset.diffusion)
    return Planner(spec).eval()


@torch.no_grad()
def main(run, scene, problems, budget=math.inf, *chosen):
    torch.set_num_threads(1)
    util.setLogLevel(util.LogLevel.LOG_ERROR)
    model = etude.load(run, "cpu")
    space = model.space(scene)
    problems = read_problems(Path(problems), space)[0]
    rivals = {
        "few-step": partial(sampled, model, SamplerConfig()),
        "reference": partial(sampled, model, REFERENCE),
        "reference-unet": partial(sampled, reference_unet(space.scene), REFERENCE),
        "ompl": partial(ompl, False),
        "ompl-simplified": partial(ompl, True),
        "fallback": partial(searched, model),
    }
    rows = {name: [] for name in chosen or rivals}
    rivals["few-step"](space, problems[0], 0)
    deadline = time.perf_counter() + float(budget)
    for seed, ends in enumerate(problems):
        if time.perf_counter() > deadline:
            break
        for name in rows:
            if name == "reference-unet" and seed >= UNET_PROBLEMS:
                continue
            began = time.perf_counter()
            found = rivals[name](space, ends, seed)
            seconds = time.perf_counter() - began
            best = best_of(found) if len(found) else torch.full_like(ends, torch.nan)
            rows[name].append([seconds, len(found), length_of(best), roughness_of(best)])

    print(f"{max(map(len, rows.values()))} problems in {scene}")
    print(f"{'':16}  mean s  median s   ratio  solved  free paths  length  smoothness")
    first = np.array(next(iter(rows.values())))[:, 0].mean()
    for name, values in rows.items():
        seconds, paths, length, roughness = np.array(values).T
        line = (
            f"{name:16}{seconds.mean():8.3f}{np.median(seconds):10.3f}{seconds.mean() / first:8.1f}"
        )
        if name != "reference-unet":
            line += f"{np.count_nonzero(paths):8}{paths.mean():12.1f}"
            line += f"{length[paths > 0].mean():8.2f}{roughness[paths > 0].mean():12.2f}"
        print(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
