"""A trained planner on fixed problems: its samples alone, and then whole plans, each rechecked.

PROBLEMS is a JSON file as `etude eval --problems` takes. The scenes are the model's own and its
`-extra` variant.

python benchmarks/planner_quality.py RUN PROBLEMS
"""

import sys
from collections import Counter
from pathlib import Path

from planner_recheck import faults

import etude
from etude.families.planner.config import PlannerEvaluation
from etude.families.planner.metrics import trial
from etude.families.planner.problems import read_problems

STEP = 2.5e-4
"""Of the recheck, as a share of the diagonal of the joints' limits."""


def plans(model, scene, problems, samples):
    space, outcomes = model.space(scene), Counter()
    for seed, (start, goal) in enumerate(read_problems(problems, space)[0].double().numpy()):
        plan = model.plan(start, goal, scene, samples=samples, seed=seed)
        outcomes[plan.method or "unsolved"] += 1
        if plan.success:
            broken = faults(plan, space.scene, start, goal, STEP * space.scene.span)
            outcomes["failed the recheck"] += bool(broken)
    return ", ".join(f"{count} {name}" for name, count in outcomes.items())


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


if __name__ == "__main__":
    main(*sys.argv[1:])
