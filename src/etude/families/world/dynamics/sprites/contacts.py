"""Sprites as solid things, which push each other and stop at walls, as firmly as the data bears out.

The MLP does not learn walls, since contact with them is too rare to show in its gradients. It does
learn pushing, but a few percent off, and pushing is unstable enough for that to decide a task.
"""

import torch
from torch import Tensor, nn

from etude.families.world.dynamics.sprites.layers import table

_FIRST_WALL = 0.75
"""From the centre, where the longer side ends at 1. Walls start in view, to get any gradient."""
_SOFT, _FIRMNESS_GAIN = -5, 16
"""The logit of an untrained contact, which holds next to nothing, and how fast it learns."""
_STRIDE = 0.1
"""The scale of how far a sprite that is part of the robot moves in one usual step."""


class Contacts(nn.Module):
    """One pass of position-based dynamics (Müller et al. 2007), with each sprite as a disc."""

    def __init__(self, cameras: int, sprites: int, state: int) -> None:
        super().__init__()
        self.joints = table(torch.zeros(cameras * sprites, 1 + 2 * state))
        self.pairs = table(torch.zeros(cameras * sprites * sprites, 3))
        self.walls = table(torch.zeros(cameras * sprites, 6))

    def forward(
        self, before: Tensor, after: Tensor, log_areas: Tensor, change: Tensor
    ) -> tuple[Tensor, Tensor]:
        """How much further each centroid moves, and the state's change once the robot has recoiled.

        Args:
            before: Centroids, (batch, cameras, sprites, 2).
            after: Where the MLP takes them.
            change: In usual steps, (batch, width).
        """
        firmness, jacobian = self.joints.weight[:, :1], self.joints.weight[:, 1:]
        jacobian = (_STRIDE * _firm(firmness) * jacobian).unflatten(1, (2, -1))
        carried = (change @ jacobian.flatten(0, 1).T).view_as(after)
        moved = self._collide(before, after + carried, log_areas)
        inverse = jacobian / (jacobian.square().sum(dim=(1, 2), keepdim=True) / 2 + 0.005**2)
        return carried + moved, change + moved.flatten(1) @ inverse.detach().flatten(0, 1)

    def _collide(self, before: Tensor, after: Tensor, log_areas: Tensor) -> Tensor:
        shape = log_areas.shape[1:]
        firmness, reach, friction = self.pairs.weight.view(*shape, -1, 3).unbind(dim=-1)
        radii = (log_areas.detach() / 2).exp()
        apart, was = _between(after), _between(before)
        distance = (apart.square().sum(dim=-1) + 1e-6).sqrt()
        depth = ((radii[..., None] + radii[..., None, :]) * reach.exp() - distance).relu()
        # Friction drags a thing along with what pushes it.
        normal = apart.lerp(was, friction[..., None])
        normal = normal * (normal.square().sum(dim=-1, keepdim=True) + 1e-6).rsqrt()
        firm = _firm(firmness)[..., None] * normal
        pushed = (depth[..., None] * firm).sum(dim=-2)

        low, high, hardness = self.walls.weight.view(*shape, 3, 2).unbind(dim=2)
        centroids = after + pushed
        held = (centroids.clamp(low - _FIRST_WALL, high + _FIRST_WALL) - centroids) * _firm(hardness)
        resisted = (held[..., None, :] * normal).sum(dim=-1).clamp_max(0).maximum(-depth)
        blocked = (resisted[..., None] * firm).sum(dim=-3)
        return pushed + held + blocked


def _between(points: Tensor) -> Tensor:
    return points[..., None, :] - points[..., None, :, :]


def _firm(weights: Tensor) -> Tensor:
    return (_FIRMNESS_GAIN * weights + _SOFT).sigmoid()
