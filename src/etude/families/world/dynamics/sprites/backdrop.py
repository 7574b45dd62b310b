"""What a camera that moves would see at any pose, without the objects of any one episode.

It is a map of the table, plus the ceiling as the table mirrors it, less what the robot's own mirror
image hides of that. Few tables are matt, and in a map alone a lamp's gloss would be a stain.
"""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.world.dynamics.sprites.layers import table
from etude.families.world.dynamics.sprites.viewpoint import Viewpoint
from etude.families.world.dynamics.sprites.warp import pixel_centres, resized, sample

_CEILING = 6
"""Its height, where the camera's in the mean state is 1."""
_DEPTHS = (0.25, 0.15, 0.0)
"""Where the robot's silhouettes start, before the camera: from its fingertips to its wrist."""
_TABLE_RADIUS, _LAMPS_RADIUS, _ROBOT_RADIUS = 1.25, 1.25 * (1 + _CEILING), 0.3
"""Of their stereographic projections. A map is finest within it."""
_HORIZON = 1 / 1.2
"""The radius of the disc that holds a whole plane. Around it is some of what rises above that."""
_DETAILS = (2.5, 0.75, 1)
"""The side of each map, in those of the frames that it learns from."""
_GAIN, _OPACITY_GAIN = 2, 24
"""Make them learn faster."""


class Backdrop(nn.Module):
    usual: Tensor
    """The colour of what no episode has seen."""
    heights: Tensor
    aspect: Tensor

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size, sides = size, [round(detail * max(size)) for detail in _DETAILS]
        self.table, self.lamps = (table(torch.zeros(3, side**2)) for side in sides[:2])
        self.robot = table(torch.zeros(len(_DEPTHS), sides[2] ** 2))
        self.depths = table(torch.tensor([_DEPTHS]))
        self.register_buffer("usual", torch.zeros(3, 1))
        self.register_buffer("heights", torch.tensor([0.0, -_CEILING]), persistent=False)
        self.register_buffer("aspect", torch.tensor(size[::-1]) / max(size), persistent=False)

    def fit(self, images: Tensor) -> None:
        self.usual.copy_(images.transpose(0, 1).flatten(1).cpu().median(dim=1, keepdim=True).values)

    def forward(self, viewpoint: Viewpoint, size: Sequence[int]) -> Tensor:
        """(batch, 3, height, width). Gloss is blurred, so it is drawn no finer than learned."""
        fine, coarse = (pixel_centres(each, self.aspect) for each in (size, self.size))
        gloss = resized(self.gloss(viewpoint, coarse).unflatten(2, self.size), size)
        return self.matt(viewpoint, fine).unflatten(2, size) + gloss

    def matt(self, viewpoint: Viewpoint, points: Tensor) -> Tensor:
        """The table's own colours at (n, 2) points of the image, (batch, 3, n)."""
        colours = (0.8 * self.usual + _GAIN * self.table.weight)[None]
        return _looked_up(colours, viewpoint.onto_levels(self.heights[:1]), points, _TABLE_RADIUS)[
            :, 0
        ]

    def gloss(self, viewpoint: Viewpoint, points: Tensor) -> Tensor:
        """As `matt`, for what the table mirrors."""
        colours = (0.2 * self.usual + _GAIN * self.lamps.weight)[None]
        lamps = _looked_up(colours, viewpoint.onto_levels(self.heights[1:]), points, _LAMPS_RADIUS)
        clear = (2 - _OPACITY_GAIN * self.robot.weight[:, None]).clamp(-12, 12).sigmoid()
        silhouettes = _looked_up(
            clear, viewpoint.onto_robot(self.depths.weight[0]), points, _ROBOT_RADIUS
        )
        return reduce(torch.mul, silhouettes.unbind(dim=1)) * lamps[:, 0]


def _looked_up(maps: Tensor, homographies: Tensor, points: Tensor, radius: float) -> Tensor:
    """(batch, planes, channels, n), in (planes, channels, side²) maps of whole planes."""
    on_planes = homographies.transpose(0, 1) @ F.pad(points, (0, 1), value=1).T
    x, y, nearness = on_planes.unbind(dim=2)
    down = radius * nearness
    length = (x.square() + y.square() + down.square()).sqrt()
    scale, side = _HORIZON / (length + down).clamp_min(1e-6), math.isqrt(maps.shape[2])
    grid = torch.stack([x * scale, y * scale], dim=-1)
    return sample(maps.unflatten(2, (side, side)), grid).movedim(2, 0)
