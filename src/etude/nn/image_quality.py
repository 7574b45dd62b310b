"""How close two images are. Both are floats from 0 to 1, (..., height, width, 3)."""

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

ERROR_FLOOR = 1e-6
"""Caps PSNR at 60 dB, so that one perfect image cannot make an average infinite."""


def squared_error(first: Tensor, second: Tensor) -> Tensor:
    """The mean over each image, (...)."""
    return (first.float() - second.float()).square().mean(dim=(-3, -2, -1))


def psnr(error: Tensor) -> Tensor:
    """Mean squared error in decibels."""
    return -10 * error.clamp_min(ERROR_FLOOR).log10()


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """Structural similarity (Wang et al. 2004) of (batch, height, width, 3), as (batch,)."""
    side = min(11, *first.shape[1:3])
    offsets = torch.arange(side, device=first.device) - (side - 1) / 2
    window = (-offsets.square() / (2 * 1.5**2)).softmax(dim=0)

    def blur(images: Tensor) -> Tensor:
        planes = rearrange(images, "batch height width rgb -> batch rgb height width")
        planes = F.conv2d(planes, window[:, None].expand(3, 1, side, 1), groups=3)
        return F.conv2d(planes, window.expand(3, 1, 1, side), groups=3)

    mean_first, mean_second = blur(first), blur(second)
    product, squares = mean_first * mean_second, mean_first**2 + mean_second**2
    covariance = blur(first * second) - product
    variances = blur(first**2 + second**2) - squares
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return (luminance * structure).mean(dim=(1, 2, 3))
