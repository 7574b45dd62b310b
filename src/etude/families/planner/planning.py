"""Planning with no model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from etude.families.planner.bspline import bspline_of, segment_lengths
from etude.families.planner.classical import rrt_connect, shorten
from etude.families.planner.config import PathConfig, SearchConfig
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.plans import Plan
from etude.families.planner.problems import SEARCH_ITERATIONS, Goal, Problem
from etude.families.planner.scenes.files import SceneLike, load_scene
from etude.storage.settings import override

_SPARE_SEARCHES = 4
"""Made only while no path could be smoothed."""
_SHORT_ENOUGH = 1.02
"""Times the straight line, which no path can beat."""


def plan(start: ArrayLike, goal: Goal, scene: SceneLike, **options: Any) -> Plan:
    """A short, smooth trajectory that is proved free, and timed within the limits.

    Args:
        start: Joint positions, (dof,).
        goal: The same, or `{"position": [x, y, z], "quaternion": [x, y, z, w]}` for the arm's tip.
            The quaternion is optional.
        scene: A built-in name, a YAML file, a dictionary of the same, or what `load_scene` gave.
        options: The fields of `SearchConfig`, such as `searches=10` or `seed=1`.
    """
    config = override(SearchConfig(), options) if options else SearchConfig()
    rng = np.random.default_rng(config.seed)
    problem = Problem.of(checker_of(load_scene(scene)), start, goal, rng)
    paths = search(problem, config, rng)
    horizon = PathConfig.horizon
    smooth = [path for path in paths if len(path) == horizon]
    samples = np.array(smooth, np.float32).reshape(-1, horizon, len(problem.start))
    return Plan.along(paths, "search", problem, config, samples, np.ones(len(samples), bool))


def search(problem: Problem, config: SearchConfig, rng: np.random.Generator) -> list[np.ndarray]:
    """Free paths, the best first. Those with corners come last, in case no spline is free."""
    checker, start, goals = problem.checker, problem.start, problem.goals
    spline = bspline_of(PathConfig.control_points, PathConfig.horizon)
    distances, shortest = np.linalg.norm(goals - start, axis=1), np.inf
    smooth: list[np.ndarray] = []
    cornered: list[np.ndarray] = []
    for attempt in range(config.searches + _SPARE_SEARCHES):
        ends = np.concatenate([start[None], goals[distances * _SHORT_ENOUGH < shortest]])
        if len(ends) == 1 or (smooth and attempt >= config.searches):
            break
        if cornered:
            path = rrt_connect(checker, ends, rng, SEARCH_ITERATIONS)
        else:
            path = (
                ends[:2] if checker.is_free(ends[None, :2])[0] else rrt_connect(checker, ends, rng)
            )
        if path is None:
            break
        cornered.append(path)
        if not config.optimize or distances[0] == 0:
            break
        if (taut := shorten(checker, spline, path)) is not None:
            smooth.append(taut)
            shortest = min(shortest, _length(taut))
    return sorted(smooth, key=_length) + sorted(cornered, key=_length)


def _length(path: np.ndarray) -> float:
    return float(segment_lengths(path).sum())
