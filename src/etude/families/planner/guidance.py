"""Moving splines downhill on their costs: smoothness, the user's own, obstacles and limits.

The obstacle cost needs neither autograd nor a weight. Each probed point takes the step that would
just clear its contacts if they were flat (Polyak 1969), across the path and not along it (Ratliff
et al. 2009), and each control point takes the average step of the points that it moves.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from etude.errors import ConfigError
from etude.families.planner.config import GuidanceConfig
from etude.families.planner.geometry.space import Space
from etude.families.planner.splines import Spline

Cost = Callable[[Tensor], Tensor]
"""From positions, (n, waypoints, dof) on the CPU, to a differentiable cost for each, (n,)."""

_GOLDEN = 0.618034
"""Shifting the probes by this at each step leaves no stretch of the path unvisited for long."""
_INERTIA = 0.1
"""Keeps a control point that barely moves a contact from following it all the way."""


class Guide:
    def __init__(
        self, space: Space, spline: Spline, config: GuidanceConfig, cost: Cost | None = None
    ) -> None:
        self.space, self.spline, self.config, self.cost = space, spline, config, cost
        self.margin = config.margin_scale * space.scene.aimed_clearance
        self.longest = config.longest_step * space.scene.span
        self.relax = _relaxation(spline, config.smoothness, config.tension)
        self.lower, self.upper = space.lower[:, None, None], space.upper[:, None, None]
        self.taken = 0

    def __call__(self, points: Tensor, steps: int) -> Tensor:
        """Control points, (n, points, dof), after some steps. The first and the last stay."""
        moving = points.permute(2, 1, 0).contiguous()
        for _ in range(steps):
            moving = self.relax @ moving
            if self.cost:
                moving[:, 1:-1] += self._down_own_cost(moving)[:, 1:-1]
            moving[:, 1:-1] += self._out_of_collision(moving)[:, 1:-1]
            # A spline stays within the hull of its control points, and so within the limits.
            moving.clamp_(self.lower, self.upper)
            self.taken += 1
        return moving.permute(2, 1, 0)

    def _out_of_collision(self, points: Tensor) -> Tensor:
        weights, slopes = _probes(self.spline, self.config.probes, self.taken % 64)
        probes, along = weights @ points, slopes @ points
        depth, push = self.space.intrusion(probes.flatten(1), self.margin)
        depth, push = depth.view(probes.shape[1:]), push.view(probes.shape)
        push -= along * (_dot(push, along) / _dot(along, along).clamp(min=1e-20))
        strength = _dot(push, push).sqrt().clamp(min=1e-15)
        moves = push * ((depth / strength).clamp(max=self.longest) / strength)
        return weights.T @ moves / (weights.T @ depth.sign() + _INERTIA)

    def _down_own_cost(self, points: Tensor) -> Tensor:
        assert self.cost is not None
        with torch.enable_grad():
            points = points.clone().requires_grad_()
            total = own_cost(self.cost, self.spline.waypoints(points.permute(2, 1, 0))).sum()
            gradient = gradient_of(total, points)
        return -gradient * (self.longest / _dot(gradient, gradient).sqrt()).clamp(max=1)


def own_cost(cost: Cost, positions: Tensor) -> Tensor:
    values = cost(positions)
    if not isinstance(values, Tensor) or values.shape != (len(positions),):
        shape = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ConfigError(
            f"cost must return a tensor with one value for each of its {len(positions)} "
            f"trajectories, not {shape}."
        )
    return values


def gradient_of(cost: Tensor, inputs: Tensor) -> Tensor:
    """Zero where it is not finite, as a user's square root at 0 makes it."""
    if cost.requires_grad:
        [gradient] = torch.autograd.grad(cost, inputs, retain_graph=True, allow_unused=True)
        if gradient is not None:
            return gradient.nan_to_num(0, 0, 0)
    raise ConfigError("cost must be computed from its argument, by torch's functions.")


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=0)


@lru_cache(maxsize=512)
def _probes(spline: Spline, count: int, step: int) -> tuple[Tensor, Tensor]:
    """Maps from control points to points between the waypoints, and to the directions there."""
    # Evenly along the path, on the same straight segments that are checked in the end.
    reached = (spline.basis @ spline.places).numpy()
    phases = (np.arange(count) + (0.5 + step * _GOLDEN) % 1) / count
    places = torch.from_numpy(np.interp(phases, reached, np.arange(spline.horizon))).float()
    below = places.long().clamp(max=spline.horizon - 2)
    slopes = spline.basis[below + 1] - spline.basis[below]
    return spline.basis[below] + (places - below)[:, None] * slopes, slopes


@lru_cache(maxsize=32)
def _relaxation(spline: Spline, smoothness: float, tension: float) -> Tensor:
    """One implicit gradient step on squared accelerations and squared speeds, as a matrix."""
    identity, places = np.eye(spline.points), spline.places.double().numpy()
    spacing = np.diff(places)[:, None] / np.diff(places).max()
    speeds = np.diff(identity, axis=0) / spacing
    turns = np.diff(speeds, axis=0)
    system = identity + smoothness * turns.T @ turns + tension * speeds.T @ (spacing * speeds)
    system[[0, -1]] = identity[[0, -1]]
    step = np.linalg.inv(system)
    step[[0, -1]] = identity[[0, -1]]
    return torch.tensor(step, dtype=torch.float32)
