"""Moving splines downhill on their costs: smoothness, length, the user's own, and obstacles."""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from etude.families.planner.bspline import BSpline
from etude.families.planner.config import GuidanceConfig
from etude.families.planner.geometry.checker import Checker
from etude.families.planner.kernels.guide import Scratch, Steps, guide
from etude.families.planner.kernels.lanes import WIDTH

Descent = Callable[[np.ndarray, float], np.ndarray]
"""From control points and the longest step to their moves."""

_GOLDEN = 0.618034
"""Shifting the probes by this at each step leaves no stretch of the path unvisited for long."""
_SHIFTS = 13
_LOOKAHEAD = 0.25
"""As a share of what the longest step would be in space."""
_TAPER = 0.02
"""The share of the joints' span within which a path gains the margin that its end lacks."""
_MOST_CONSTRAINTS = 2**14


class Guide:
    def __init__(
        self,
        checker: Checker,
        spline: BSpline,
        config: GuidanceConfig,
        descent: Descent | None = None,
    ) -> None:
        self.checker, self.spline, self.descent, self.taken = checker, spline, descent, 0
        scene = checker.scene
        margin = config.margin_scale * scene.aimed_clearance
        relax, probes, weights, stiffness = _maps(
            spline, config.probes, config.smoothness, config.tension
        )
        self.steps = Steps(
            relax=relax,
            probes=probes,
            weights=weights,
            stiffness=stiffness,
            limits=checker.limits,
            margin=float(margin),
            lookahead=_LOOKAHEAD * config.longest_step * scene.size,
            longest=config.longest_step * scene.span,
            taper=margin / (_TAPER * scene.span),
            difference=10 * checker.touch,
            settles=not config.tension,
        )

    def __call__(self, points: np.ndarray, steps: int) -> np.ndarray:
        """Control points, (n, points, dof), with the same two ends, after some steps."""
        count, dof = points.shape[1:]
        padded = np.zeros((len(points), dof, _whole_lanes(count)), np.float32)
        moving = padded[..., :count].mT
        moving[:] = points
        end_gaps = self.checker.clearance(points[0, :: count - 1], self.steps.margin)
        end_gaps, scratch = np.ascontiguousarray(end_gaps), _scratch(*padded.shape[1:])
        at_once = 1 if self.descent else max(steps, 1)
        for first in range(self.taken, self.taken + steps, at_once):
            if self.descent:
                moving[:, 1:-1] += self.descent(moving, self.steps.longest)[:, 1:-1]
            guide(self.checker.world, padded, end_gaps, first, first + at_once, self.steps, scratch)
        self.taken += steps
        return moving


def _whole_lanes(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


@cache
def _scratch(dof: int, points: int) -> Scratch:
    shapes = [(dof, points), (2, dof, WIDTH), (_MOST_CONSTRAINTS, 5 + dof), (1, 4, WIDTH)]
    return Scratch(*(np.zeros(shape, np.float32) for shape in shapes))


@lru_cache(maxsize=32)
def _maps(
    spline: BSpline, probes: int, smoothness: float, tension: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The arrays that `Steps` begins with."""
    relax, probes = _relaxation(spline, smoothness, tension), _whole_lanes(probes)
    # Evenly along the path, on the same straight segments that are checked in the end.
    phases = (np.arange(probes) + (0.5 + np.arange(_SHIFTS)[:, None] * _GOLDEN) % 1) / probes
    indices = np.interp(phases, spline.basis @ spline.places, np.arange(spline.horizon))
    below = indices.astype(int).clip(max=spline.horizon - 2)
    slopes = spline.basis[below + 1] - spline.basis[below]
    weights = spline.basis[below] + (indices - below)[..., None] * slopes
    responses = weights[..., 1:-1] @ relax[:, 1:-1].T
    stiffness = np.stack([(weights * responses).sum(axis=2), abs(responses).max(axis=2)], axis=2)

    def table(values: np.ndarray, columns: int = 0) -> np.ndarray:
        padding = [(0, 0)] * (values.ndim - 1) + [(0, columns)]
        return np.ascontiguousarray(np.pad(values, padding), np.float32)

    spare = _whole_lanes(spline.points) - spline.points
    return (
        table(relax.T, spare),
        table(np.stack([weights, slopes], axis=1).mT),
        table(np.stack([weights, responses], axis=2), spare),
        table(stiffness + 1e-9),
    )


def _relaxation(spline: BSpline, smoothness: float, tension: float) -> np.ndarray:
    """One implicit gradient step on squared accelerations and squared speeds, as a matrix."""
    identity = np.eye(spline.points)
    spacing = np.diff(spline.places)[:, None] / np.diff(spline.places).max()
    speeds = np.diff(identity, axis=0) / spacing
    turns = np.diff(speeds, axis=0)
    system = identity + smoothness * turns.T @ turns + tension * speeds.T @ (spacing * speeds)
    system[[0, -1]] = identity[[0, -1]]
    step = np.linalg.inv(system)
    step[[0, -1]] = identity[[0, -1]]
    return step
