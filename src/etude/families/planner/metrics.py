"""Scoring a planner's samples as drawn, with no repair and no fallback, beside two baselines."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from etude.data.corpus import Corpus
from etude.data.episode import spread
from etude.data.problems import counted
from etude.errors import ConfigError
from etude.families.planner.config import PlannerEvaluation, SamplerConfig
from etude.families.planner.diffusion import pin
from etude.families.planner.geometry.checker import Checker
from etude.families.planner.guidance import Guide
from etude.families.planner.model import Planner
from etude.families.planner.paths import ends_of
from etude.families.planner.problems import draw_problems, read_problems
from etude.families.planner.reference import loose_check, waypoint_variance
from etude.families.planner.sampler import sample_without_model
from etude.families.planner.splines import length_of, roughness_of
from etude.report.evaluation import Evaluation, Figure
from etude.storage.home import expanded

SAMPLES = 100
_PROBLEMS = 100
_BASELINES = {"_unguided": "Without guidance", "_straight_line": "Guidance without a model"}


def evaluate(model: Planner, corpus: Corpus, options: PlannerEvaluation) -> Evaluation:
    """On the data's starts and goals, in the scene that the model was trained in."""
    if options.problems:
        raise ConfigError("--problems needs the --scene to solve them in.")
    _check_seed(options)
    ends = ends_of(corpus.datasets, model.scene).numpy()
    ends = ends[spread(len(ends), options.count or _PROBLEMS)]
    return score(model, model.checker(), ends, "from the data", options.seed)


def trial(model: Planner, options: PlannerEvaluation) -> Evaluation:
    _check_seed(options)
    checker, count = model.checker(options.scene), options.count
    if not options.problems:
        ends = draw_problems(checker, count or _PROBLEMS, options.seed)
        return score(model, checker, ends, "drawn at random, all solvable", options.seed)
    ends, marks = read_problems(expanded(options.problems), checker)
    return score(
        model, checker, ends[:count], f"from {options.problems}", options.seed, marks[:count]
    )


@torch.no_grad()
def score(
    model: Planner,
    checker: Checker,
    problems: np.ndarray,
    origin: str,
    seed: int,
    marks: Sequence[bool | None] = (),
) -> Evaluation:
    """`marks` say which problems count as blocked, instead of whether the straight line is."""
    rows = [
        _solve(model, checker, torch.from_numpy(ends), seed * 2**20 + n)
        for n, ends in enumerate(problems)
    ]
    values = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    blocked = ~checker.is_free(problems)
    for number, mark in enumerate(marks):
        blocked[number] = blocked[number] if mark is None else mark

    def with_baselines(key: str, label: str, source: str, among: np.ndarray) -> list[Figure]:
        own = Figure(key, label, _mean(values[source][among]))
        return [own] + [
            Figure(key + suffix, name, _mean(values[source + suffix][among]), baseline_for=key)
            for suffix, name in _BASELINES.items()
        ]

    def alone(key: str, label: str, unit: str = "") -> Figure:
        return Figure(key, label, _mean(values[key]), unit)

    everything, among_blocked = np.ones_like(blocked), f"Success on the {blocked.sum()} blocked"
    figures = [
        *with_baselines("success_rate", "Success", "success", everything),
        *with_baselines("success_rate_blocked", among_blocked, "success", blocked),
        *with_baselines("free_fraction", "Free samples", "free_fraction", everything),
        *with_baselines("path_length", "Path length", "path_length", everything),
        *with_baselines("smoothness", "Summed change of velocity", "smoothness", everything),
        alone("waypoint_variance", "Waypoint variance"),
        alone("success_rate_loose", "Success by the reference's check"),
        alone("intensity", "Its checked points in collision"),
        alone("seconds_per_problem", "Time to sample and check", "s"),
    ]
    method = (
        f"{counted(len(rows), 'problem')} in {checker.scene.name}, {origin}. Success is one free "
        f"sample in {SAMPLES} by the strict check, with no repair and no fallback."
    )
    return Evaluation(method, figures, {"problems": len(rows), "blocked": int(blocked.sum())})


def _solve(model: Planner, checker: Checker, ends: Tensor, seed: int) -> dict[str, float]:
    config, began = SamplerConfig(), time.perf_counter()
    samples = model.sample(ends, checker, SAMPLES, config, seed)
    free = samples[checker.is_free(samples)]
    seconds = time.perf_counter() - began

    guide = Guide(checker, model.denoiser.spline.bspline, config.guidance)
    lines = sample_without_model(guide, ends, config, SAMPLES, torch.Generator().manual_seed(seed))
    lines = pin(lines.clamp(*torch.from_numpy(checker.limits)), ends)
    plain = model.sample(ends, checker, SAMPLES, SamplerConfig(guided=False), seed)
    passed, intensity = loose_check(checker, samples)
    row = {
        "seconds_per_problem": seconds,
        "success_rate_loose": float(passed.any()),
        "intensity": float(intensity.mean()),
        "waypoint_variance": float(waypoint_variance(free)) if len(free) > 1 else np.nan,
    }
    for suffix, paths in {
        "": free,
        "_unguided": plain[checker.is_free(plain)],
        "_straight_line": lines[checker.is_free(lines)],
    }.items():
        row[f"success{suffix}"] = float(len(paths) > 0)
        row[f"free_fraction{suffix}"] = len(paths) / SAMPLES
        row[f"path_length{suffix}"] = float(length_of(paths).mean())
        row[f"smoothness{suffix}"] = float(roughness_of(paths).mean())
    return row


def _mean(values: np.ndarray) -> float:
    """Over the problems that have a value."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else float("nan")


def _check_seed(options: PlannerEvaluation) -> None:
    """Each problem's own seed is made from it, and must fit torch's."""
    options.require("seed", options.seed < 2**32, "from 0 to 4,294,967,295")
