"""A trained planner on fixed problems: its samples alone, and then whole plans, each rechecked.

PROBLEMS is a JSON file as `etude eval --problems` takes. The scenes are the model's own and its
`-extra` variant.

python benchmarks/planner_quality.py RUN PROBLEMS
"""

import sys
import time
from collections import Counter
from pathlib import Path

import torch
from planner_recheck import faults

import etude
from etude.families.planner.config import PlannerEvaluation, SamplerConfig
from etude.families.planner.metrics import trial
from etude.families.planner.problems import read_problems

RACED = 2
"""Problems on which the two samplers are timed."""
STEP = 5e-4
"""Of the recheck, as a share of the diagonal of the joints' limits."""


def plans(model, scene, problems, samples):
    checker, outcomes = model.checker(scene), Counter()
    for seed, (start, goal) in enumerate(read_problems(problems, checker)[0].astype(float)):
        plan = model.plan(start, goal, scene, samples=samples, seed=seed)
        outcomes[plan.method or "unsolved"] += 1
        if plan.success:
            broken = faults(plan, checker.scene, start, goal, STEP * checker.scene.span)
            outcomes["failed the recheck"] += bool(broken)
    return ", ".join(f"{count} {name}" for name, count in outcomes.items())


def samplers(model, scene, problems):
    """The reference's as released: 30 passes, and 60 steps of guidance at the waypoints only."""
    checker, found = model.checker(scene), []
    problems = torch.from_numpy(read_problems(problems, checker)[0][:RACED])
    for config in (SamplerConfig(), SamplerConfig(name="reference", points_between=0)):
        began = time.process_time()
        free = [
            checker.is_free(model.sample(ends, checker, 100, config)).sum() for ends in problems
        ]
        seconds = (time.process_time() - began) / RACED
        found.append(f"{config.name} {sum(free) / RACED:.0f} free in {seconds:.3g} s")
    return ", ".join(found)


def main(run, problems):
    model = etude.load(run, "cpu")
    for scene in (model.scene.name, f"{model.scene.name}-extra"):
        evaluation = trial(model, PlannerEvaluation(scene=scene, problems=problems))
        print(evaluation.method)
        for figure, baselines in evaluation.grouped():
            others = "".join(f"; {other.label.lower()} {other.shown}" for other in baselines)
            print(f"  {figure.label} {figure.shown}{others}")
        print(f"  Plans: {plans(model, scene, Path(problems), 100)}", flush=True)
    # With a single sample, repair and the fallback get work to do.
    print(f"  Plans from one sample: {plans(model, scene, Path(problems), 1)}")
    print(f"  Samplers: {samplers(model, scene, Path(problems))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
