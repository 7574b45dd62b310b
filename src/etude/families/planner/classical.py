"""Planning without a model: RRT-Connect finds a way, and optimisation makes it short and smooth.

Paths are float32 (waypoints, dof), and proved free along their straight segments.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from etude.families.planner.bspline import BSpline
from etude.families.planner.config import GuidanceConfig
from etude.families.planner.geometry.checker import CELLS, Checker
from etude.families.planner.guidance import Guide
from etude.families.planner.kernels import rrt
from etude.families.planner.kernels.lanes import WIDTH

Stages = Sequence[tuple[GuidanceConfig, int]]
"""Kinds of guidance, each with its number of steps."""

ITERATIONS = 200_000

_STEP = 0.1
"""The longest new edge, as a share of the diagonal of the limits."""
_NODES = 2**15
_AT_ONCE = 500
"""Iterations, during which Ctrl-C must wait."""
_SHORTENING: Stages = [
    (GuidanceConfig(probes=32, longest_step=0.02, smoothness=1, tension=30), 16),
    (GuidanceConfig(probes=64, longest_step=0.005, smoothness=1, tension=10), 6),
]
_REPAIRS: Stages = [
    (GuidanceConfig(probes=probes, longest_step=0.005, margin_scale=scale, smoothness=0.03), 6)
    for probes, scale in [(96, 1), (192, 0.5), (192, 0.25)]
]
"""A gap that is too narrow for the whole margin may take a part of it."""


def rrt_connect(
    checker: Checker, ends: np.ndarray, rng: np.random.Generator, iterations: int | None = None
) -> np.ndarray | None:
    """The corners of a path from the first of `ends` to any of the others."""
    scene, ends = checker.scene, np.ascontiguousarray(ends, np.float32)
    trees, path, increments = _scratch(scene.dof, threading.get_ident())
    low, high = np.array([scene.lower, scene.upper])
    for joint in scene.wraps:
        low[joint] = max(ends[:, joint].min() - np.pi, checker.limits[0, joint])
        high[joint] = min(ends[:, joint].max() + np.pi, checker.limits[1, joint])
    sampling = np.array([low, high - low, rng.random(scene.dof), increments])
    # Each obstacle slows every check, so a hopeless search among thousands gives up sooner.
    iterations = iterations or ITERATIONS * 100 // max(len(checker.world.shapes), 100)
    world, step, margin = checker.world, _STEP * scene.span, checker.margin
    for done in range(0, iterations, _AT_ONCE):
        roots, some = ends[:0] if done else ends, min(iterations - done, _AT_ONCE)
        if count := rrt.rrt_connect(world, roots, sampling, step, some, margin, trees, CELLS, path):
            return path[:count].copy()
    return None


def shorten(checker: Checker, spline: BSpline, path: np.ndarray) -> np.ndarray | None:
    """The waypoints of a taut spline that takes the same way round the obstacles."""
    points = spline.fit(path)[None]
    for config, steps in _SHORTENING:
        points = Guide(checker, spline, config)(points, steps)
    found = free_waypoints(checker, spline, points)
    found = found if len(found) else repair(checker, spline, points)
    return found[0] if len(found) else None


def repair(checker: Checker, spline: BSpline, points: np.ndarray, rounds: int = 1) -> np.ndarray:
    """The waypoints of those splines, (n, points, dof), that careful guidance sets free first."""
    for config, steps in _REPAIRS:
        points = Guide(checker, spline, config)(points, rounds * steps)
        if len(found := free_waypoints(checker, spline, points)):
            break
    return found


def free_waypoints(checker: Checker, spline: BSpline, points: np.ndarray) -> np.ndarray:
    # Rounding can carry a path that runs along a limit just past it.
    paths = np.minimum(np.maximum(spline.basis @ points, checker.limits[0]), checker.limits[1])
    paths[:, :: spline.horizon - 1] = points[:, :: spline.points - 1]
    return paths[checker.is_free(paths)]


@lru_cache(maxsize=16)
def _scratch(dof: int, thread: int) -> tuple[rrt.Trees, np.ndarray, np.ndarray]:
    """Each thread has its own, since a search spans several calls of the kernel."""
    trees = rrt.Trees(
        nodes=np.empty((2, _NODES // WIDTH, dof, WIDTH), np.float32),
        parents=np.empty((2, _NODES), np.int64),
        steps=np.empty((2, _NODES), np.float32),
        sizes=np.empty(2, np.int64),
        edge=np.empty((2, dof), np.float32),
        nearest=np.empty((2, WIDTH), np.float32),
    )
    ratio = 2.0  # Becomes the golden ratio of this many dimensions (Roberts 2018).
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (dof + 1))
    return trees, np.empty((2 * _NODES, dof), np.float32), ratio ** -np.arange(1, dof + 1)
