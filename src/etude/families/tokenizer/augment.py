"""Random changes to training images."""

import torch
from einops import rearrange
from torch import Tensor

from etude.families.tokenizer.config import TokenizerStage


def augment(images: Tensor, config: TokenizerStage) -> Tensor:
    """Floats from 0 to 1, (batch, height, width, 3). Each image draws its own changes."""
    count, device = len(images), images.device
    if config.crop:
        windows = images.unfold(1, config.crop, 1).unfold(2, config.crop, 1)
        top, left = (torch.randint(room, (count,), device=device) for room in windows.shape[1:3])
        chosen = windows[torch.arange(count, device=device), top, left]
        images = rearrange(chosen, "batch rgb y x -> batch y x rgb").contiguous()
    if config.flip:
        mirrored = torch.rand(count, 1, 1, 1, device=device) < 0.5
        images = torch.where(mirrored, images.flip(2), images)
    if config.colour_jitter:
        change = 2 * torch.rand(count, 1, 1, 3, device=device) - 1
        images = (images * (1 + config.colour_jitter * change)).clamp(0, 1)
    return images


def moved_alike(*images: Tensor, reach: int) -> list[Tensor]:
    """Roll, mirror and transpose each of (..., height, width, 3), all by one random draw.

    A few episodes then show an object against the patch grid in many more ways.
    """
    shifts = (torch.randint(reach, (2,)) - reach // 2).tolist()
    *mirrors, transposes = (torch.rand(3) < 0.5).tolist()
    axes = [axis for axis, mirrored in zip((-3, -2), mirrors, strict=True) if mirrored]
    moved = [each.roll(shifts, (-3, -2)).flip(axes) for each in images]
    return [each.transpose(-3, -2) for each in moved] if transposes else moved
