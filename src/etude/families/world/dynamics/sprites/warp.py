"""Resizing and warping images, (..., channels, height, width).

Points are (x, y), from −1 to 1 along the image's longer side. A homography takes a point of the
true frame to where it is now.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def resized(images: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear and antialiased. On small images two products beat `interpolate`'s backward pass."""
    if tuple(images.shape[-2:]) == tuple(size):
        return images
    rows, columns = (_filter(*pair, images) for pair in zip(images.shape[-2:], size, strict=True))
    return rows @ (images @ columns.T)


def enlarged(fields: Tensor, size: Sequence[int]) -> Tensor:
    """Bicubic, so that their level sets have no corners."""
    rows, columns = (
        F.interpolate(torch.eye(old)[None, None], (new, old), mode="bicubic")[0, 0].to(fields)
        for old, new in zip(fields.shape[-2:], size, strict=True)
    )
    return rows @ (fields @ columns.T)


def spread_out(cells: Tensor) -> Tensor:
    """A blur that reaches every cell, and falls by a factor of e with each."""
    rows, columns = (torch.arange(side).to(cells) for side in cells.shape[-2:])
    rows, columns = ((-(at[:, None] - at).abs().clamp_max(16)).exp() for at in (rows, columns))
    return rows @ (cells @ columns)


def _filter(old: int, new: int, like: Tensor) -> Tensor:
    apart = (_centres(new, like)[:, None] - _centres(old, like)).abs() * min(old, new) / 2
    weights = (1 - apart).clamp_min(0)
    return weights / weights.sum(dim=1, keepdim=True)


def _centres(count: int, like: Tensor) -> Tensor:
    return (2 * torch.arange(count, device=like.device) + 1) / count - 1


def pixel_centres(size: Sequence[int], aspect: Tensor) -> Tensor:
    """(height × width, 2), in an image whose half width and half height are `aspect`."""
    return torch.cartesian_prod(*(_centres(side, aspect) for side in size)).flip(1) * aspect


def sources(homographies: Tensor, points: Tensor) -> Tensor:
    """Where (n, 2) points came from, (..., n, 2)."""
    # The adjugate serves as the inverse, since scale does not matter, and it always exists.
    columns = homographies.mT
    inverse = torch.linalg.cross(columns.roll(-1, -2), columns.roll(-2, -2))
    flat, depth = (inverse @ F.pad(points, (0, 1), value=1).T).split([2, 1], dim=-2)
    return (flat / depth.clamp_min(1e-6)).mT


def sample(images: Tensor, grid: Tensor) -> Tensor:
    """As `F.grid_sample`, with the edge pixels repeated outside."""
    if images.device.type == "cpu":
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return sample_by_gathering(images, grid)


def sample_by_gathering(images: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample` has no deterministic backward pass on CUDA, and none at all on MPS."""
    height, width = images.shape[2:]
    x, y = (
        (((along.flatten(1)[:, None] + 1) * side - 1) / 2).nan_to_num().clamp(0, side - 1)
        for along, side in zip(grid.unbind(dim=-1), (width, height), strict=True)
    )

    def at(row: Tensor, column: Tensor) -> Tensor:
        index = row.long().clamp_max(height - 1) * width + column.long().clamp_max(width - 1)
        return images.flatten(2).gather(2, index.expand(-1, images.shape[1], -1))

    top, left = y.floor(), x.floor()
    upper, lower = (at(row, left).lerp(at(row, left + 1), x - left) for row in (top, top + 1))
    return upper.lerp(lower, y - top).unflatten(2, grid.shape[1:3])
