"""Splines and paths in torch, for the model. Paths and control points are (n, points, dof)."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from etude.families.planner.bspline import bspline_of

STEP_SECONDS = 5 / 64
"""Between waypoints, wherever velocities are learned or scored, as in the reference."""


class Spline:
    """A `BSpline`'s matrices as tensors."""

    def __init__(self, points: int, horizon: int) -> None:
        self.points, self.horizon, self.bspline = points, horizon, bspline_of(points, horizon)
        self.places = torch.tensor(self.bspline.places, dtype=torch.float32)
        self.basis = torch.tensor(self.bspline.basis)

    def fitting(self, phases: np.ndarray) -> Tensor:
        return torch.tensor(self.bspline.fitting(phases))

    def line(self, start: Tensor, goal: Tensor) -> Tensor:
        return torch.lerp(start[..., None, :], goal[..., None, :], self.places[:, None])

    def waypoints(self, points: Tensor) -> Tensor:
        return self.basis @ points


@cache
def spline_of(points: int, horizon: int) -> Spline:
    with torch.inference_mode(False):
        return Spline(points, horizon)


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
