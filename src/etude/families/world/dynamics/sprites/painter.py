"""What no homography gives: exposure, shadows, sharp outlines up close, and what comes into view.

A small U-Net corrects the composited sprites, and uncovers the backdrop. Its work is never fed
back, so its errors do not add up. It draws no pixels, but smooth fields, from which an opacity is
cut as from a signed distance (Green 2007). So an outline is round and sharp at any size.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.world.dynamics.config import CELL
from etude.families.world.dynamics.sprites.warp import enlarged, resized
from etude.nn.blocks import plane_waves, zeroed

SCENERY = 3 + 5 + 1
"""The backdrop, the first frame as `FirstFrame.seen_from` gives it, and how near the table is."""
_COATS = 3
"""Each has a colour and an opacity, and covers those before it."""


class Block(nn.Module):
    """A residual convolution, which the condition scales and shifts (Perez et al. 2018)."""

    def __init__(self, width: int, condition: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(width, width, 3, padding=1)
        self.modulation = nn.Linear(condition, 2 * width)
        self.out = zeroed(nn.Conv2d(width, width, 1))

    def forward(self, grid: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulation(condition)[..., None, None].chunk(2, dim=1)
        inner = F.layer_norm(grid.movedim(1, -1), grid.shape[1:2]).movedim(-1, 1)
        return grid + self.out(F.silu(torch.addcmul(shift, self.mix(inner), 1 + scale)))


class Painter(nn.Module):
    def __init__(self, size: tuple[int, int], channels: int, condition: int) -> None:
        super().__init__()
        self.size, grid = size, (size[0] // CELL, size[1] // CELL)
        widths, hidden = (3 * channels // 2, 2 * channels, 3 * channels), 3 * channels
        self.condition = nn.Sequential(
            nn.Linear(condition, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()
        )
        self.stem = nn.Conv2d(4, widths[0], CELL, stride=CELL)
        self.scenery_stem = nn.Conv2d(SCENERY, widths[0], CELL, stride=CELL, bias=False)
        self.position = nn.Embedding.from_pretrained(0.3 * plane_waves(grid, widths[0]), False)
        self.encoder = nn.ModuleList(Block(width, hidden) for width in widths)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.decoder = nn.ModuleList(Block(width, hidden) for width in widths)
        self.last = Block(widths[0], hidden)
        self.exposure = zeroed(nn.Conv2d(widths[0], 4, 1))
        self.coats = nn.Conv2d(widths[0], 4 * _COATS, 1)
        self.uncover = zeroed(nn.Conv2d(widths[0], 2, 1))
        with torch.no_grad():
            self.coats.weight *= 0.3

    def forward(
        self, images: Tensor, seen: Tensor, scenery: Tensor | None, condition: Tensor
    ) -> Tensor:
        """Normalised images, (batch, 3, height, width) in any size, as they should look.

        Args:
            seen: How much of each pixel the true frame showed, (batch, 1, height, width).
            scenery: Like `images`, with `SCENERY` channels. It starts as the answer wherever the
                true frame has none.
        """
        size = images.shape[2:]
        grid = self.stem(self._small(torch.cat([images, 2 - 2 * seen], dim=1)))
        if scenery is not None:
            grid = grid + self.scenery_stem(self._small(scenery))
        grid = self._features(grid, self.condition(condition))
        if scenery is not None:
            distance, belief = enlarged(self.uncover(grid).contiguous(), size).split(1, dim=1)
            behind = torch.addcmul(scenery[:, :3], scenery[:, 3:6], (2 * belief + 1).sigmoid())
            images = images.lerp(behind, _opacity(distance + 2 - 2 * seen))
        gain, offset = enlarged(0.3 * self.exposure(grid).contiguous(), size).split([1, 3], dim=1)
        images = torch.addcmul(images + offset, gain, images)
        for coat in self.coats(grid).contiguous().split(4, dim=1):
            distance, colour = enlarged(coat, size).split([1, 3], dim=1)
            images = images.lerp(colour, _opacity(distance))
        return images

    def _small(self, images: Tensor) -> Tensor:
        return resized(images, self.size).contiguous(memory_format=torch.channels_last)

    def _features(self, grid: Tensor, condition: Tensor) -> Tensor:
        levels = [self.encoder[0](grid + self.position.weight.T.view(grid.shape[1:]), condition)]
        for down, block in zip(self.down, self.encoder[1:], strict=True):
            rows, columns = levels[-1].shape[2:]
            levels.append(block(down(F.pad(levels[-1], (0, columns % 2, 0, rows % 2))), condition))
        grid = self.decoder[-1](levels.pop(), condition)
        for level, skip in reversed(list(enumerate(levels))):
            rows, columns = skip.shape[2:]
            coarse = F.interpolate(self.up[level](grid), scale_factor=2)[..., :rows, :columns]
            grid = self.decoder[level](skip + coarse, condition)
        return self.last(grid, condition)


def _opacity(distance: Tensor) -> Tensor:
    return (3 * distance - 3).clamp(-12, 12).sigmoid()
