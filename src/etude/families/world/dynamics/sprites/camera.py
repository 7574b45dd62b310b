"""One camera: cutting a frame into sprites, compositing them, and painting what they lack.

Images are floats from 0 to 1, (batch, 3, height, width), in any size. The networks see them at
`size`, but sprites keep all of their pixels.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.world.colours import colour_clusters
from etude.families.world.dynamics.config import CELL, SpritesConfig
from etude.families.world.dynamics.sprites.backdrop import Backdrop
from etude.families.world.dynamics.sprites.hues import HuePrior
from etude.families.world.dynamics.sprites.painter import Painter
from etude.families.world.dynamics.sprites.warp import (
    pixel_centres,
    resized,
    sample,
    sources,
    spread_out,
)
from etude.nn.blocks import zeroed

KEYPOINTS = 3
"""Of each sprite: its centroid, and others that are learned."""
_HOLE = 0.05
"""Where less of a pixel than this belongs to a sprite or those below it, it is unknown to them."""
_COLOUR_GAIN = 4
"""Makes the colours' weights learn as fast as the convolutions do."""

_BRIGHTNESS = 0.4
"""Its weight against hue in the colour clusters, since shadows and highlights change it."""


class Sprites(NamedTuple):
    images: Tensor
    """Premultiplied RGBA, (batch, sprites, 4, height, width). The first is the lowest."""
    keypoints: Tensor
    """(batch, sprites, KEYPOINTS, 2)."""
    log_areas: Tensor
    """Of the share of the frame that each has, (batch, sprites)."""
    masks: Tensor
    """The share of each pixel that each has, (batch, sprites, pixels)."""
    saturation: Tensor
    """A loss, (batch,). Saturated masks get no gradient, and so wander until a sprite is lost."""


class Camera(nn.Module):
    mean: Tensor
    spread: Tensor
    aspect: Tensor

    def __init__(self, config: SpritesConfig, size: tuple[int, int], condition: int) -> None:
        super().__init__()
        self.size, self.count, width = size, config.sprites, config.channels
        self.grid = (size[0] // CELL, size[1] // CELL)
        self.stem = nn.Conv2d(3, width, CELL, stride=CELL)
        self.position = nn.Embedding.from_pretrained(
            torch.zeros(math.prod(self.grid), width), False
        )
        self.context = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=reach, dilation=reach) for reach in (1, 2)
        )
        self.masks = zeroed(nn.Conv2d(width, self.count, 1))
        self.heatmaps = nn.Conv2d(width, self.count * (KEYPOINTS - 1), 1)
        self.colours = nn.Embedding.from_pretrained(torch.zeros(self.count, 4), freeze=False)
        self.prior = HuePrior(self.count)
        self.backdrop = Backdrop(size)
        self.painter = Painter(size, width, condition)
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("spread", torch.ones(1))
        self.register_buffer("aspect", torch.tensor(size[::-1]) / max(size), persistent=False)

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        """Start each sprite as a cluster of colours, the commonest lowest.

        From random masks, one sprite takes the robot and paints over the objects, for good.
        """
        self.mean.copy_(images.mean(dim=(0, 2, 3))[:, None, None])
        self.backdrop.fit(images)
        self.spread.copy_((images - self.mean).std().clamp_min(0.01))
        pixels = ((images - self.mean) / self.spread).movedim(1, -1).flatten(0, 2)
        centres, shares = colour_clusters(_scale_brightness(pixels, _BRIGHTNESS), self.count)
        colours = _scale_brightness(centres, 1 / _BRIGHTNESS)
        self.prior.fit(colours * self.spread.cpu() + self.mean.flatten().cpu())
        sharpness = 4 / torch.cdist(centres, centres).square().median().clamp_min(1)
        bias = (shares + 1e-4).log() / 2 - sharpness * centres.square().sum(dim=1)
        weights = 2 * sharpness * _scale_brightness(centres, _BRIGHTNESS)
        self.colours.weight.copy_(torch.cat([weights, bias[:, None]], dim=1) / _COLOUR_GAIN)

    def cut(self, images: Tensor) -> Sprites:
        """Unmoved, the sprites composite to the images."""
        images, size = images.contiguous(), images.shape[2:]
        pixels = (images - self.mean) / self.spread
        hidden = self.stem(resized(pixels, self.size)) + self.position.weight.T.view(-1, *self.grid)
        for layer in self.context:
            hidden = hidden + layer(hidden.relu())
        hidden = hidden.relu()
        weights, bias = (_COLOUR_GAIN * self.colours.weight).split([3, 1], dim=1)
        context = self.masks(hidden).contiguous()
        logits = resized(context + bias[..., None], size)
        masks = _softmax(logits.flatten(2) + weights @ pixels.flatten(2), dim=1)

        # A pixel's alpha is its share among the sprites so far, so that compositing restores it.
        so_far = masks.new_ones(self.count, self.count).tril() @ masks
        shares, so_far = (each.unflatten(2, size)[:, :, None] for each in (masks, so_far))
        opaque = F.pad(images, (0, 0, 0, 0, 0, 1), value=1)[:, None]
        behind = self._inpainted(opaque, shares.detach(), so_far.detach())
        scale = (1 + _HOLE) / (so_far + _HOLE)
        rgba = torch.addcmul(scale * shares * opaque, 1 - scale * so_far, behind)

        sure = masks.detach().square().unflatten(2, size)
        cells = resized(sure, self.grid).flatten(2)[:, :, None] + 1e-4
        heatmaps = self.heatmaps(hidden).flatten(2).unflatten(1, (self.count, -1))
        places = _softmax(F.pad(4 * heatmaps, (0, 0, 1, 0)) + cells.log(), dim=3)
        keypoints = places @ pixel_centres(self.grid, self.aspect)
        log_areas = (cells.mean(dim=(2, 3)) + 1e-3).log()
        return Sprites(rgba, keypoints, log_areas, masks, context.square().mean(dim=(1, 2, 3)))

    def composite(self, sprites: Tensor, homographies: Tensor, points: Tensor) -> Tensor:
        """Red, green, blue, and whether the true frame showed it: (batch, 4, time, points).

        Args:
            sprites: As `Sprites.images`.
            homographies: (batch, time, sprites, 3, 3).
        """
        grid = sources(homographies.transpose(1, 2), points) / self.aspect
        moved = sample(sprites.flatten(0, 1), grid.flatten(0, 1)).unflatten(0, grid.shape[:2])
        with torch.no_grad():
            beyond = (grid[..., 0].abs().maximum(grid[..., 1].abs()) - 1).clamp_min(0)[:, :, None]
            some = sprites[..., ::3, ::3].sum(dim=1).flatten(2)
            usual = (some[:, :3] / some[:, 3:]).sort(dim=2).values[..., some.shape[2] // 2]
        # What the frame's edge cut off goes on for a little way, and fades to the median colour.
        image, seen = usual[..., None, None], moved.new_zeros(())
        faded = moved / (1 + 2 * beyond)
        for sprite, past_edge in zip(faded.unbind(1), beyond.unbind(1), strict=True):
            colour, alpha = sprite.split([3, 1], dim=1)
            image = torch.addcmul(colour, image, 1 - alpha)
            seen = seen + alpha.detach() * ((past_edge == 0).float() - seen)
        return torch.cat([image, seen], dim=1)

    def draw(self, sprites: Tensor, homographies: Tensor) -> Tensor:
        """As `composite`, in the sprites' size: (batch, time, 4, height, width)."""
        size = sprites.shape[3:]
        drawn = self.composite(sprites, homographies, pixel_centres(size, self.aspect))
        return drawn.transpose(1, 2).unflatten(3, size)

    def paint(self, drawn: Tensor, scenery: Tensor | None, condition: Tensor) -> Tensor:
        """The finished images, from (batch, 4, height, width) of `draw`, and any of `Scenery`."""
        images, seen = drawn.split([3, 1], dim=1)
        painted = self.painter((images - self.mean) / self.spread, seen, scenery, condition)
        return torch.addcmul(self.mean, self.spread, painted)

    def _inpainted(self, images: Tensor, shares: Tensor, so_far: Tensor) -> Tensor:
        """Each sprite as it may go on behind those above it, from the nearest pixels in view."""
        own = spread_out(resized(images * (shares * so_far + 1e-9), self.grid))
        known = spread_out(resized(so_far.square() + 1e-9, self.grid))
        colours, alphas = own[:, :, :3] / own[:, :, 3:], own[:, :, 3:] / known
        # Cut at a half, or every sprite would leave a faint copy of itself behind its neighbours.
        alphas = (3 * resized(alphas, images.shape[3:]) - 1).clamp(0, 1)
        return torch.cat([alphas * resized(colours, images.shape[3:]), alphas], dim=2)


def _scale_brightness(colours: Tensor, factor: float) -> Tensor:
    return colours + (factor - 1) * colours.mean(dim=-1, keepdim=True)


def _softmax(logits: Tensor, dim: int) -> Tensor:
    """With a floor, since numbers too small to be normal floats slow a CPU tenfold."""
    weights = (logits - logits.detach().amax(dim, keepdim=True)).clamp_min(-14).exp()
    return weights / weights.sum(dim, keepdim=True)
