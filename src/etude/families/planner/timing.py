"""From a free path to a trajectory within the velocity and acceleration limits.

The path's corners are rounded, and it is traversed as fast as the limits allow. Samples of that
motion become the control points of a cubic B-spline in time, whose knots are the trajectory's
steps. So cubic or quintic interpolation between the steps, as in ROS's controllers, gives exactly
that spline, and the limits hold all along it because they hold for its control points.
"""

from typing import NamedTuple

import numpy as np

from etude.families.planner.bspline import at_indices, segment_lengths
from etude.families.planner.geometry.checker import Checker
from etude.families.planner.kernels.topp import fastest

_PIECES, _STEPS = 40, 100
"""The fewest control points of the rounded path, and steps. Both grow until the proof passes."""
_REFINEMENTS = 11
_GRID = 4
"""Points at which the speed is chosen, for each control point."""
_SHORTEST_STEP = 1e-3
"""In seconds, so that time passes even if nothing moves."""
_CUBIC = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""From the powers of a phase to the weights of a uniform B-spline's four control points."""


class Trajectory(NamedTuple):
    times: np.ndarray
    positions: np.ndarray
    velocities: np.ndarray
    accelerations: np.ndarray


def timed(checker: Checker, path: np.ndarray, duration: float = 0.0) -> Trajectory | None:
    """Both the curve through the steps and the straight segments between them are proved free.

    Args:
        path: Float64 (waypoints, dof), free along its straight segments.
        duration: The least number of seconds to take.
    """
    limits = np.array([checker.scene.velocity, checker.scene.acceleration])
    lengths = segment_lengths(path)
    if lengths.sum() < 1e-9:
        return _through(path[[0, 0, 0, -1, -1, -1]], limits, duration)
    for level in range(_REFINEMENTS):
        polygon = _subdivided(path, lengths, _PIECES * 2**level)
        points = _sampled_in_time(polygon, limits, int(_STEPS * 1.4**level))
        trajectory = _through(points, limits, duration)
        # Rounding can carry a path that runs along a limit just past it.
        trajectory.positions.clip(*checker.exact_limits, out=trajectory.positions)
        tube = _tube(points, trajectory.positions)
        if checker.is_free(trajectory.positions[None], checker.margin / 2, tube)[0]:
            return trajectory
    return None


def _subdivided(path: np.ndarray, lengths: np.ndarray, pieces: int) -> np.ndarray:
    """With its corners kept, and no segment longer than that share of the whole."""
    parts = np.ceil(lengths * (pieces / lengths.sum()) - 1e-6).astype(int)
    reached = np.concatenate([[0], parts.cumsum()])
    indices = np.interp(np.arange(reached[-1] + 1), reached, np.arange(len(path)))
    polygon = at_indices(path, indices)
    polygon[0], polygon[-1] = path[0], path[-1]
    return polygon


def _sampled_in_time(polygon: np.ndarray, limits: np.ndarray, steps: int) -> np.ndarray:
    """The fastest motion at even times, with each end three times over so that it is at rest."""
    # Mirrored beyond the ends, so that the curve passes through them.
    mirrored = [2 * polygon[:1] - polygon[1:2], polygon, 2 * polygon[-1:] - polygon[-2:-1]]
    controls, phases = np.concatenate(mirrored), np.arange(_GRID * (len(polygon) - 1) + 1) / _GRID
    curve = _evaluate(controls, phases)
    lengths = segment_lengths(curve) + 1e-30
    tangents = (curve[1:] - curve[:-1]) / lengths[:, None]
    bends = np.zeros_like(curve)
    bends[1:-1] = 2 * (tangents[1:] - tangents[:-1]) / (lengths[1:] + lengths[:-1])[:, None]

    squares = np.zeros(len(curve))
    straight = (tangents * tangents / limits[0] ** 2).max(axis=1)
    turning = (abs(bends[1:-1]) / limits[1]).max(axis=1)
    squares[1:-1] = 1 / np.maximum(np.maximum(straight[1:], straight[:-1]), turning + 1e-30)
    fastest(lengths, tangents, (bends[1:] + bends[:-1]) / 2, limits[1], squares)

    speeds = np.sqrt(squares)
    seconds = 2 * lengths / (speeds[1:] + speeds[:-1])
    reached = np.concatenate([[0], seconds.cumsum()])
    indices = np.interp(np.arange(1, steps) * (reached[-1] / steps), reached, np.arange(len(curve)))
    piece = indices.astype(int)
    share, first, last = indices - piece, speeds[piece], speeds[piece + 1]
    share *= (2 * first + (last - first) * share) / (first + last)
    inner = _evaluate(controls, (piece + share) / _GRID)
    return np.concatenate([polygon[[0, 0, 0]], inner, polygon[[-1, -1, -1]]])


def _evaluate(controls: np.ndarray, phases: np.ndarray) -> np.ndarray:
    spans = np.minimum(phases.astype(int), len(controls) - 4)
    weights = np.vander(phases - spans, 4, increasing=True) @ _CUBIC
    return (weights[:, None] @ controls[spans[:, None] + np.arange(4)])[:, 0]


def _through(points: np.ndarray, limits: np.ndarray, duration: float) -> Trajectory:
    """The spline of some control points, with the shortest step that keeps it within the limits."""
    moves = points[1:] - points[:-1]
    turns, count = moves[1:] - moves[:-1], len(points) - 2
    quickest = max((abs(moves) / limits[0]).max(), (abs(turns) / limits[1]).max() ** 0.5)
    step = max(quickest * (1 + 1e-9), duration / (count - 1), _SHORTEST_STEP)
    positions, velocities = points[1:-1] + turns / 6, (moves[1:] + moves[:-1]) / (2 * step)
    return Trajectory(step * np.arange(count), positions, velocities, turns / step**2)


def _tube(points: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """How far each joint leaves each segment. The curve lies in the hull of its Bézier points."""
    starts, chords = positions[:-1], positions[1:] - positions[:-1]
    first, last = points[1:-2], points[2:-1]
    offsets = np.stack([2 * first + last, first + 2 * last]) / 3 - starts
    along = (offsets * chords).sum(axis=2) / ((chords * chords).sum(axis=1) + 1e-300)
    return abs(offsets - along.clip(0, 1)[..., None] * chords).max(axis=0)
