"""Paths as clamped cubic B-splines, which are smooth whatever their control points.

Paths and control points are (n, points, dof).
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

STEP_SECONDS = 5 / 64
"""Between waypoints, wherever velocities are learned or scored, as in the reference."""

_DEGREE = 3
_RAMP = 0.2
"""The share of the time spent speeding up, and again slowing down."""


class Spline:
    """Its waypoints are evenly spaced in time, and start and end at rest."""

    def __init__(self, points: int, horizon: int) -> None:
        self.points, self.horizon = points, horizon
        self.knots = np.pad(np.linspace(0, 1, points - _DEGREE + 1), _DEGREE, "edge")
        windows = np.lib.stride_tricks.sliding_window_view(self.knots[1:-1], _DEGREE)
        self.places = torch.tensor(windows.mean(axis=1), dtype=torch.float32)
        """How far along a straight line each control point lies: Greville's abscissae."""
        self.basis = torch.tensor(self.weights(eased(horizon)), dtype=torch.float32)
        """(horizon, points)."""

    def weights(self, phases: np.ndarray) -> np.ndarray:
        """Of each control point at phases from 0 to 1, by the recursion of Cox and de Boor."""
        knots, at = self.knots, phases.clip(0, 1 - 1e-12)[:, None]
        weights = ((knots[:-1] <= at) & (at < knots[1:])).astype(float)
        for degree in range(1, _DEGREE + 1):
            widths = knots[degree:] - knots[:-degree]
            rising = (at - knots[:-degree]) / np.where(widths > 0, widths, np.inf)
            weights = (rising * weights)[:, :-1] + ((1 - rising) * weights)[:, 1:]
        return weights

    def fitting(self, phases: np.ndarray) -> Tensor:
        """The least-squares map from a path at these phases to control points with its ends."""
        weights, ends = self.weights(phases), np.eye(len(phases))[[0, -1]]
        inner = np.linalg.pinv(weights[:, 1:-1]) @ (
            np.eye(len(phases)) - weights[:, [0, -1]] @ ends
        )
        return torch.tensor(np.concatenate([ends[:1], inner, ends[1:]]), dtype=torch.float32)

    def line(self, start: Tensor, goal: Tensor) -> Tensor:
        return torch.lerp(start[..., None, :], goal[..., None, :], self.places[:, None])

    def waypoints(self, points: Tensor) -> Tensor:
        return self.basis @ points


@cache
def spline_of(points: int, horizon: int) -> Spline:
    with torch.inference_mode(False):
        return Spline(points, horizon)


def eased(count: int) -> np.ndarray:
    """Phases from 0 to 1 at even times, with a speed that rises and falls along a cosine."""
    times = (np.arange(count - 1) + 0.5) / (count - 1)
    speeds = 1 - np.cos(np.pi * (np.minimum(times, 1 - times) / _RAMP).clip(max=1))
    return np.concatenate([[0], speeds.cumsum() / speeds.sum()])


def interpolate(paths: Tensor, places: Tensor) -> Tensor:
    """Points at fractional indices, (n, count), of the straight segments between waypoints."""
    below = places.floor().clamp(0, paths.shape[1] - 2)[..., None]
    index = below.long().expand(-1, -1, paths.shape[2])
    return torch.lerp(paths.gather(1, index), paths.gather(1, index + 1), places[..., None] - below)


def subdivide(paths: Tensor, parts: int) -> Tensor:
    """The same paths, with each segment cut into equal parts."""
    fractions = torch.arange(parts)[:, None] / parts
    inner = torch.lerp(paths[:, :-1, None], paths[:, 1:, None], fractions).flatten(1, 2)
    return torch.cat([inner, paths[:, -1:]], dim=1)


def evenly_spaced(paths: Tensor, count: int) -> Tensor:
    """The same paths, as points at equal distances along them."""
    steps = paths.diff(dim=1).norm(dim=2).double() + 1e-12
    reached = steps.cumsum(dim=1)
    wanted = torch.linspace(0, 1, count, dtype=torch.float64) * reached[:, -1:]
    segment = torch.searchsorted(reached, wanted).clamp(max=steps.shape[1] - 1)
    left = (reached.gather(1, segment) - wanted) / steps.gather(1, segment)
    return interpolate(paths, (segment + 1 - left.clamp(0, 1)).float())


def velocities_of(paths: Tensor, step_seconds: float = STEP_SECONDS) -> Tensor:
    """Central differences, and rest at both ends."""
    inner = (paths[..., 2:, :] - paths[..., :-2, :]) / (2 * step_seconds)
    return torch.nn.functional.pad(inner, (0, 0, 1, 1))


def length_of(paths: Tensor) -> Tensor:
    return paths.diff(dim=-2).norm(dim=-1).sum(dim=-1)


def roughness_of(paths: Tensor) -> Tensor:
    """The reference's `smoothness`: the summed change of velocity, if the motion takes 5 s."""
    return length_of(velocities_of(paths, STEP_SECONDS * 63 / (paths.shape[-2] - 1)))
