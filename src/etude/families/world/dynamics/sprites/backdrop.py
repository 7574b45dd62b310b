"""A map of what stays in place from one episode to the next, such as cables and a table's edge.

A camera that moves soon looks past its true frame, and finds there what the map has at that pose.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.world.dynamics.sprites.layers import table
from etude.families.world.dynamics.sprites.warp import pixel_centres, sample

_RADIUS = 1.25
"""Of the stereographic projection, in half widths of the mean view. The map is finest within it."""
_HORIZON = 1 / 1.2
"""The radius of the disc that holds the whole table. Around it is some of what rises above it."""
_DETAIL = 2.5
"""Its side, in those of the frames that it learns from."""
_GAIN = 2
"""Makes it learn faster."""


class Backdrop(nn.Module):
    usual: Tensor
    """The colour of what no episode has seen."""

    def __init__(self, resolution: int) -> None:
        super().__init__()
        self.side = round(_DETAIL * resolution)
        self.texture = table(torch.zeros(3, self.side**2))
        self.register_buffer("usual", torch.zeros(3, 1))

    def fit(self, images: Tensor) -> None:
        self.usual.copy_(images.transpose(0, 1).flatten(1).cpu().median(dim=1, keepdim=True).values)

    def forward(self, onto_table: Tensor, size: Sequence[int], aspect: Tensor) -> Tensor:
        """(batch, 3, height, width) images, from (batch, 3, 3) of `Kinematics.onto_table`."""
        points = pixel_centres(size, aspect)
        flat, nearness = (F.pad(points, (0, 1), value=1) @ onto_table.mT).split([2, 1], dim=-1)
        down = _RADIUS * nearness
        length = (flat.square().sum(dim=2, keepdim=True) + down.square()).sqrt()
        grid = _HORIZON * flat / (length + down).clamp_min(1e-6)
        texture = (self.usual + _GAIN * self.texture.weight).view(1, 3, self.side, self.side)
        return sample(texture, grid[None])[0].transpose(0, 1).unflatten(2, size)
