"""Paths as clamped cubic B-splines, which are smooth whatever their control points."""

from functools import cache

import numpy as np

_DEGREE = 3
_RAMP = 0.2
"""The share of the time spent speeding up, and again slowing down."""


class BSpline:
    """Its waypoints are evenly spaced in time, and start and end at rest."""

    def __init__(self, points: int, horizon: int) -> None:
        self.points, self.horizon = points, horizon
        self.knots = np.pad(np.linspace(0, 1, points - _DEGREE + 1), _DEGREE, "edge")
        self.places = np.lib.stride_tricks.sliding_window_view(self.knots[1:-1], _DEGREE).mean(1)
        """How far along a straight line each control point lies: Greville's abscissae."""
        self.basis = self.weights(eased(horizon)).astype(np.float32)
        """From control points to waypoints, (horizon, points)."""
        self._from_even = self.fitting(np.linspace(0, 1, 2 * horizon))

    def weights(self, phases: np.ndarray) -> np.ndarray:
        """Of each control point at phases from 0 to 1, by the recursion of Cox and de Boor."""
        knots, at = self.knots, phases.clip(0, 1 - 1e-12)[:, None]
        weights = ((knots[:-1] <= at) & (at < knots[1:])).astype(float)
        for degree in range(1, _DEGREE + 1):
            widths = knots[degree:] - knots[:-degree]
            rising = (at - knots[:-degree]) / np.where(widths > 0, widths, np.inf)
            weights = (rising * weights)[:, :-1] + ((1 - rising) * weights)[:, 1:]
        return weights

    def fitting(self, phases: np.ndarray) -> np.ndarray:
        """The least-squares map from a path at these phases to control points with its ends."""
        weights, ends = self.weights(phases), np.eye(len(phases))[[0, -1]]
        inner = np.linalg.pinv(weights[:, 1:-1]) @ (
            np.eye(len(phases)) - weights[:, [0, -1]] @ ends
        )
        return np.concatenate([ends[:1], inner, ends[1:]]).astype(np.float32)

    def fit(self, corners: np.ndarray) -> np.ndarray:
        """Control points, (points, dof), that follow straight segments at an even speed."""
        return self._from_even @ evenly_spaced(corners, 2 * self.horizon).astype(np.float32)


@cache
def bspline_of(points: int, horizon: int) -> BSpline:
    return BSpline(points, horizon)


def eased(count: int) -> np.ndarray:
    """Phases from 0 to 1 at even times, with a speed that rises and falls along a cosine."""
    times = (np.arange(count - 1) + 0.5) / (count - 1)
    speeds = 1 - np.cos(np.pi * (np.minimum(times, 1 - times) / _RAMP).clip(max=1))
    return np.concatenate([[0], speeds.cumsum() / speeds.sum()])


def segment_lengths(paths: np.ndarray) -> np.ndarray:
    """(..., waypoints − 1), of (..., waypoints, dof)."""
    steps = paths[..., 1:, :] - paths[..., :-1, :]
    return np.sqrt(np.einsum("...j,...j->...", steps, steps))


def at_indices(path: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Points at fractional indices of the straight segments between waypoints."""
    below = np.minimum(indices.astype(int), len(path) - 2)
    shares = (indices - below)[:, None]
    return (1 - shares) * path[below] + shares * path[below + 1]


def evenly_spaced(path: np.ndarray, count: int) -> np.ndarray:
    """The same path, as points at equal distances along it."""
    reached = np.concatenate([[0], (segment_lengths(path) + np.float64(1e-12)).cumsum()])
    wanted = np.arange(count) / (count - 1) * reached[-1]
    return at_indices(path, np.interp(wanted, reached, np.arange(len(path))))
