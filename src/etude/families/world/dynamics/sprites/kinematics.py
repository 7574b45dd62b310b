"""Where a camera that the robot carries is, from the robot's state, with no model of the robot.

Each number of the state is taken for a joint with a screw axis of its own, in order from the base,
so that a pose is a product of exponentials (Lynch and Park 2017, chapter 4). The axes, the lens and
the table are learned from the images. They are so few numbers that they cannot learn an episode by
heart, and they hold for poses that no episode had. That is exact for joint angles. For a hand's
position and orientation it is exact only while the hand turns about one axis.

Space is measured from the camera in the mean state, with the table 1 away along its axis, and x and
y stretched by the focal length, so that a point is seen at (x / z, y / z).
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.world.dynamics.sprites.layers import table
from etude.families.world.dynamics.sprites.viewpoint import Viewpoint, levels, table_plane

_FOCAL_LENGTH = 1.6
"""To start from, in half widths. That is a field of view of 65°."""
_SLOWEST = 0.01
"""Radians for a unit of state. Rodrigues's formula divides by it."""
_STEP = 0.1
"""For a robot with no state, how far a unit of an action's feature moves its joint."""


class Chain(NamedTuple):
    powers: Tensor
    """Each screw as a 4×4 matrix, to the powers 0 to 3, flattened: (cameras, joints, 4, 16)."""
    rates: Tensor
    """How fast each turns, (cameras, joints)."""
    lags: Tensor
    """How many steps late each camera's frames are, (cameras, 1)."""

    def views(self, state: Tensor, change: Tensor) -> Tensor:
        """From space to each camera, (batch, cameras, 4, 4).

        Args:
            state: Normalised, (batch, joints), as is its `change` since the step before.
        """
        joints = state[:, None] - self.lags * change[:, None]
        if not joints.shape[2]:
            return torch.eye(4, device=state.device).expand(*joints.shape[:2], 4, 4)
        angles = joints * self.rates
        bends = (1 - angles.cos()) / self.rates**2, (angles - angles.sin()) / self.rates**3
        terms = torch.stack([torch.ones_like(joints), joints, *bends], dim=-1)
        links = (terms[..., None] * self.powers).sum(dim=-2).unflatten(-1, (4, 4))
        return reduce(torch.matmul, links.unbind(dim=2)[::-1])

    def twists(self, state: Tensor, last: Tensor, change: Tensor) -> Tensor:
        """Logarithms of how space moves for each camera, (batch, cameras, 4, 4), to second order.

        Args:
            last: The change that led to `state`.
        """
        both = self.views(torch.cat([state, state + change]), torch.cat([last, change]))
        before, after = both.chunk(2)
        step = torch.linalg.solve_ex(before, after - before, left=False).result
        return step.sub(step @ step, alpha=0.5)

    def commanded(self, actions: Tensor) -> Tensor:
        """`twists` for a robot with no state, whose actions' features stand for joint speeds."""
        return (_STEP * actions @ self.powers[:, :, 1]).transpose(0, 1).unflatten(2, (4, 4))


class Kinematics(nn.Module):
    def __init__(self, cameras: int, joints: int) -> None:
        super().__init__()
        self.screws = table(torch.zeros(cameras, joints * 6))
        self.mounts = table(torch.zeros(cameras, 3))
        """The logarithm of a correction to the focal length, and the table's tilt."""
        self.surveys = table(torch.zeros(cameras, 3))
        """The logarithm of how near the table itself is, and its tilt. The sprites find neither
        well, since each has a distance of its own."""

    def forward(self, moving: Tensor, lags: Tensor) -> Chain:
        """`moving` is 1 or 0 for each camera. Both are (cameras, 1)."""
        screws = self.screws.weight * moving
        turns, moves = screws.view(len(screws), screws.shape[1] // 6, 2, 3).unbind(dim=2)
        focal, (x, y, z) = _FOCAL_LENGTH * self.mounts.weight[:, :1].exp(), turns.unbind(dim=-1)
        rows = [0 * z, -z, focal * y, z, 0 * z, -focal * x, -y / focal, x / focal, 0 * z]
        spins = torch.stack(rows, dim=-1).unflatten(-1, (3, 3))
        # Turns are about the table. About the camera they look like moves, and are slow to learn.
        shifts = 2 * moves[..., None] - spins[..., 2:]
        screws = F.pad(torch.cat([spins, shifts], dim=-1), (0, 0, 0, 1))
        eye, squares = torch.eye(4, device=z.device).expand_as(screws), screws @ screws
        powers = torch.stack([eye, screws, squares, squares @ screws], dim=2).flatten(3)
        return Chain(powers, (turns.square().sum(dim=-1) + _SLOWEST**2).sqrt(), lags)

    def planes(self, views: Tensor, heights: Tensor) -> Tensor:
        """Of things at (cameras, n) heights above the table, as p with p·X = 1 for each camera.

        `views` are (batch, cameras, 4, 4), and the result is (batch, cameras, n, 3).
        """
        to_space = torch.linalg.inv_ex(views).inverse
        return levels(table_plane(self.mounts.weight[:, None, 1:], to_space), heights)

    def viewpoint(self, views: Tensor, camera: int) -> Viewpoint:
        """It passes gradients only to `surveys`. Frames far apart would lead the axes astray."""
        scale, tilt = self.surveys.weight[camera].split([1, 2])
        with torch.no_grad():
            turn, shift = torch.linalg.inv_ex(views[:, camera]).inverse[:, :3].split([3, 1], dim=2)
            focal = _FOCAL_LENGTH * self.mounts.weight[camera, 0].exp()
        to_space = torch.cat([turn, shift * scale.exp()], dim=2)
        stretch = F.pad(focal.expand(2), (0, 1), value=1)
        return Viewpoint(to_space[:, None, :2], table_plane(tilt[None], to_space), stretch)
