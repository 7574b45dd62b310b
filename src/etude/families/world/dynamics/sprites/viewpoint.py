"""What a camera that the robot carries sees of planes, in the space of `kinematics`."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_NEAREST = 0.05
"""No plane comes nearer to a camera, even while the axes are still wrong."""


class Viewpoint(NamedTuple):
    """Its homographies, (batch, n, 3, 3), take a point of the image to one of each of n planes."""

    to_space: Tensor
    """From the camera's coordinates to the x and y of space, (batch, 1, 2, 4)."""
    table: Tensor
    """Its plane in the camera's coordinates, (batch, 1, 4)."""
    stretch: Tensor
    """Of each of those coordinates, by the focal length, (3,)."""

    def onto_levels(self, heights: Tensor) -> Tensor:
        """Of planes at (n,) heights above the table."""
        planes = levels(self.table, heights)[..., None, :]
        turn, shift = self.to_space.split([3, 1], dim=-1)
        return torch.cat([torch.addcmul(turn, shift, planes), planes], dim=-2)

    def onto_robot(self, depths: Tensor) -> Tensor:
        """Of planes at (n,) depths before the camera, which the table mirrors back to it."""
        plane = levels(self.table, depths.new_zeros(1))[..., None] * self.stretch[:, None]
        mirrored_camera = 2 * plane / plane.square().sum(dim=-2, keepdim=True)
        rays = (torch.eye(3, device=plane.device) - mirrored_camera * plane.mT) / self.stretch
        (across, ahead), (sideways, forward) = (
            each.split([2, 1], dim=-2) for each in (mirrored_camera, rays)
        )
        points = (ahead - depths[:, None, None]) * sideways - across * forward
        return torch.cat([points, -forward.expand_as(points[..., :1, :])], dim=-2)


def table_plane(tilts: Tensor, to_space: Tensor) -> Tensor:
    """In a camera's coordinates, (..., 1, 4), from (..., 1, 2) tilts and the camera's pose."""
    plane = F.pad(tilts / 2, (0, 1), value=1) @ to_space[..., :3, :]
    return plane - F.pad(plane.new_ones(1), (3, 0))


def levels(table: Tensor, heights: Tensor) -> Tensor:
    """Planes at (..., n) heights above a (..., 1, 4) table, as p with p·X = 1, (..., n, 3)."""
    beyond_nearest = -table[..., 3:] - heights[..., None] - _NEAREST
    return table[..., :3] / (F.softplus(beyond_nearest, beta=30) + _NEAREST)
