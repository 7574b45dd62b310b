"""Random changes to training images, (batch, height, width, 3)."""

import math

import torch
from torch import Tensor

from etude.families.policy.config import AugmentConfig

_LUMA = (0.299, 0.587, 0.114)
_JITTERED = 0.9


def augment(images: Tensor, config: AugmentConfig) -> Tensor:
    """From 0 to 255, to floats from 0 to 1."""
    if config.colour:
        return _shifted(_recoloured(images / 255, config.colour), config.shift)
    if not config.shift:
        return images / 255
    return _shifted(images.byte(), config.shift).float().div_(255)  # Bytes are quicker to move.


def _shifted(images: Tensor, reach: int) -> Tensor:
    """The edge pixels repeat to fill the gap."""
    if not reach:
        return images
    (count, height, width, _), device = images.shape, images.device
    top, left = torch.randint(-reach, reach + 1, (2, count), device=device) + reach
    for axis in (1, 2):
        first, last = images.narrow(axis, 0, 1), images.narrow(axis, -1, 1)
        images = torch.cat([first] * reach + [images] + [last] * reach, dim=axis)
    # Every crop, as a view whose rows are contiguous: (count, top, left, height, width × 3).
    crops = images.flatten(2).unfold(1, height, 1).unfold(2, 3 * width, 3)
    return crops[torch.arange(count, device=device), top, left].unflatten(2, (width, 3))


def _recoloured(images: Tensor, strength: float) -> Tensor:
    count, device = len(images), images.device
    changes = strength * (2 * torch.rand(4, count, 1, 1, 1, device=device) - 1)
    chosen = torch.rand(count, 1, 1, 1, device=device) < _JITTERED
    brightness, contrast, saturation, hue = changes * chosen

    grey = sum(share * plane for share, plane in zip(_LUMA, images.split(1, 3), strict=True))
    assert isinstance(grey, Tensor)
    # Hue turns the colour about the grey axis, by a share of the full circle.
    colour, angle = images - images.mean(dim=3, keepdim=True), 2 * math.pi * hue
    across = (colour.roll(1, 3) - colour.roll(-1, 3)) / math.sqrt(3)
    images = images + (angle.cos() - 1) * colour + angle.sin() * across
    images = images + saturation * (images - grey)
    images = images + contrast * (images - grey.mean(dim=(1, 2), keepdim=True))
    return (images * (1 + brightness)).clamp(0, 1)
