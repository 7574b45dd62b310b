"""Random changes to training images, floats from 0 to 1, (batch, height, width, 3)."""

import math

import torch
from torch import Tensor

from etude.families.policy.config import AugmentConfig

_LUMA = (0.299, 0.587, 0.114)
_JITTERED = 0.9


def augment(images: Tensor, config: AugmentConfig) -> Tensor:
    if config.colour:
        images = _recoloured(images, config.colour)
    return _shifted(images, config.shift) if config.shift else images


def _shifted(images: Tensor, reach: int) -> Tensor:
    """The edge pixels repeat to fill the gap."""
    (count, height, width, _), device = images.shape, images.device
    down, right = torch.randint(-reach, reach + 1, (2, count, 1, 1), device=device)
    rows = (torch.arange(height, device=device)[:, None] + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) + right).clamp(0, width - 1)
    return images[torch.arange(count, device=device)[:, None, None], rows, columns]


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
