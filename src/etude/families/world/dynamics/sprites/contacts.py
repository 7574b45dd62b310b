"""Sprites as solid things, which push each other and stop at walls, as far as the data bears out.

The MLP does not learn walls, since contact with them is too rare to show in its gradients. It does
learn pushing, but a few percent off, and pushing is unstable enough for that to decide a task. Its
own motion is penalised and contact is free, so it leaves to contact whatever contact explains.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from etude.families.world.dynamics.sprites.layers import table
from etude.nn.precision import plain_float32

_FIRST_WALL = 0.75
"""From the centre, where the longer side ends at 1. Walls start in view, to get any gradient."""
_SOFT, _FIRMNESS_GAIN = -5, 16
"""The logit of an untrained contact, just firm enough to get a gradient, and how fast it learns."""
_TRAVEL = 0.1
"""The scale of how far a sprite that is part of the robot moves in one usual step."""
_AT_REST = 0.005
"""A sprite that the robot moves by less than this is no part of it."""


class Solids(NamedTuple):
    """One pass of position-based dynamics (Müller et al. 2007), with each sprite as a disc."""

    jacobian: Tensor
    """From the state's change to that of all centroids, (state, cameras × sprites × 2)."""
    inverse: Tensor
    firmness: Tensor
    """Of each sprite's yielding to each other, (cameras, sprites, sprites, 1), as the next two."""
    reach: Tensor
    friction: Tensor
    low: Tensor
    """The box that each centroid stays in, and how firmly, (cameras, sprites, 2)."""
    high: Tensor
    hardness: Tensor

    def move(
        self, before: Tensor, after: Tensor, log_areas: Tensor, change: Tensor
    ) -> tuple[Tensor, Tensor]:
        """How much further each centroid goes, and the state's change once the robot has recoiled.

        Args:
            before: Centroids, (batch, cameras, sprites, 2).
            after: Where the camera and the MLP take them.
            change: In usual steps, (batch, state).
        """
        driven = (change @ self.jacobian).view_as(after)
        moved = self._collide(before, after + driven, (log_areas.detach() / 2).exp())
        return driven + moved, torch.addmm(change, moved.flatten(1), self.inverse)

    def _collide(self, before: Tensor, after: Tensor, radii: Tensor) -> Tensor:
        apart, touching = _between(after), (radii[..., None] + radii[..., None, :])[..., None]
        depth = (touching * self.reach - _length(apart)).relu()
        # Friction drags a thing along with what pushes it.
        normal = apart.lerp(_between(before), self.friction)
        normal = normal / _length(normal)
        yielding = self.firmness * normal
        pushed = (depth * yielding).sum(dim=-2)

        after = after + pushed
        held = (after.clamp(self.low, self.high) - after) * self.hardness
        # What a wall holds stops whatever pushed it.
        resisted = (held[..., None, :] * normal).sum(dim=-1, keepdim=True).clamp_max(0)
        return pushed + held + (resisted.maximum(-depth) * yielding).sum(dim=-3)


class Contacts(nn.Module):
    def __init__(self, shape: tuple[int, int], state: int) -> None:
        super().__init__()
        self.shape, count = shape, shape[0] * shape[1]
        self.joints = table(torch.zeros(count, 1 + 2 * state))
        self.pairs = table(torch.zeros(count * shape[1], 3))
        self.walls = table(torch.zeros(count, 6))

    def forward(self, moving: Tensor) -> Solids:
        """A `moving` camera's sprites get none. Its image is no place for walls, and joints that
        drove its sprites would stand in for its kinematics."""
        fixed = 1 - moving[..., None]
        firmness, jacobian = self.joints.weight.view(*self.shape, -1).tensor_split([1], dim=2)
        state = jacobian.shape[2] // 2
        jacobian = _TRAVEL * fixed * _firm(firmness) * jacobian
        jacobian = jacobian.view(2 * firmness.numel(), state).T
        with torch.no_grad(), plain_float32(jacobian.device):
            ridge = _AT_REST**2 * torch.eye(state, device=jacobian.device)
            inverse = torch.linalg.solve_ex(jacobian @ jacobian.T + ridge, jacobian).result.T
        firmness, reach, friction = self.pairs.weight.view(*self.shape, -1, 3).split(1, dim=-1)
        low, high, hardness = self.walls.weight.view(*self.shape, 3, 2).unbind(dim=2)
        box = low - _FIRST_WALL, high + _FIRST_WALL, fixed * _firm(hardness)
        firmness = fixed[..., None] * _firm(firmness)
        return Solids(jacobian, inverse, firmness, reach.exp(), friction, *box)


def _between(points: Tensor) -> Tensor:
    return points[..., None, :] - points[..., None, :, :]


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(dim=-1, keepdim=True) + 1e-6).sqrt()


def _firm(weights: Tensor) -> Tensor:
    return (_FIRMNESS_GAIN * weights + _SOFT).sigmoid()
