"""What an episode's first frame showed, as a camera that has since moved would see it.

That frame usually overlooks the workspace, so it has the objects that have since left the view, or
that the gripper hides.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from etude.families.world.dynamics.sprites.viewpoint import Viewpoint
from etude.families.world.dynamics.sprites.warp import pixel_centres, sample

_HEIGHT = 0.03
"""Of the one plane in which its objects are taken to lie."""
_FEATHER = 1 / 30
"""The width of the frame's border, over which it fades in."""


class FirstFrame(NamedTuple):
    pixels: Tensor
    """Three colours, and then 0 if its pose is unknown, or else 1: (batch, 4, height, width)."""
    from_level: Tensor
    """Homographies from the plane of its objects to the image, (batch, 3, 3)."""

    @classmethod
    def of(cls, images: Tensor, viewpoint: Viewpoint, known: Tensor) -> "FirstFrame":
        noted = F.pad(images, (0, 0, 0, 0, 0, 1), value=1) * known[:, None, None, None]
        return cls(noted, torch.linalg.inv_ex(_onto_level(viewpoint)).inverse)

    def seen_from(self, viewpoint: Viewpoint, size: Sequence[int], aspect: Tensor) -> Tensor:
        """(batch × time, 5, height, width), from so many viewpoints for each.

        They are the colours, whether the frame had each pixel, and the logarithm of how finely.
        All are 0 where it did not.
        """
        now = _onto_level(viewpoint).unflatten(0, (len(self.pixels), -1))
        back = self.from_level[:, None] @ now
        points = F.pad(pixel_centres(size, aspect), (0, 1), value=1)
        flat, depth = (back @ points.T).split([2, 1], dim=2)
        depth = depth.clamp_min(1e-3)
        grid = (flat / depth).mT / aspect
        colours, known = sample(self.pixels, grid).transpose(1, 2).split([3, 1], dim=2)
        with torch.no_grad():
            inside = 1 - grid[..., 0].abs().maximum(grid[..., 1].abs())[:, :, None]
            seen, rows = known * (inside / _FEATHER).clamp(0, 1), back.unbind(dim=2)
            determinant = (torch.linalg.cross(*rows[:2]) * rows[2]).sum(dim=-1)[..., None, None]
            detail = (determinant.abs() / depth**3).clamp(0.01, 2).log() / 3
        recalled = torch.cat([colours * seen, seen, detail * seen], dim=2)
        return recalled.flatten(0, 1).unflatten(2, size)


def _onto_level(viewpoint: Viewpoint) -> Tensor:
    return viewpoint.onto_levels(viewpoint.stretch.new_full((1,), _HEIGHT))[:, 0]
