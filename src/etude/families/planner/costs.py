"""The user's own cost."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from etude.errors import ConfigError
from etude.families.planner.guidance import Descent
from etude.families.planner.splines import Spline

Cost = Callable[[Tensor], Tensor]
"""From positions, (n, waypoints, dof) on the CPU, to a differentiable cost for each, (n,)."""


def descent_on(cost: Cost, spline: Spline) -> Descent:
    @torch.enable_grad()
    def descent(values: np.ndarray, longest: float) -> np.ndarray:
        points = torch.tensor(values, requires_grad=True)
        gradient = gradient_of(own_cost(cost, spline.waypoints(points)).sum(), points)
        return (-gradient * (longest / gradient.norm(dim=2, keepdim=True)).clamp(max=1)).numpy()

    return descent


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
