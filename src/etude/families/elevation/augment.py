"""Changes to an image that leave its camera's elevation as it was.

So there is no vertical flip, no rotation and no stretching.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_WHITE = 0.98


def augment(pixels: Tensor) -> Tensor:
    """Mirror, shrink, shift and recolour (batch, 3, size, size), 0 to 1, each in its own way."""
    count, device = len(pixels), pixels.device

    def between(low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(count, *shape, device=device)

    is_background = pixels.amin(dim=1, keepdim=True) > _WHITE
    pixels = torch.where(is_background, pixels, pixels * between(0.7, 1.2, 3, 1, 1))

    # Not `affine_grid`, whose matrix product autocast would round to a fraction of a pixel.
    size, zoom = pixels.shape[-1], between(1, 1.25, 1, 1)
    centres = (2 * torch.arange(size, device=device) + 1) / size - 1
    x, y = (zoom * line + (zoom - 1) * between(-1, 1, 1, 1) for line in (centres, centres[:, None]))
    x = torch.where(between(0, 1, 1, 1) < 0.5, -x, x)
    grid = torch.stack(torch.broadcast_tensors(x, y), dim=-1)
    pixels = 1 - F.grid_sample(1 - pixels, grid, align_corners=False)  # Pads with white.

    # A quarter get a backdrop that is not quite white, as a photograph's is.
    tint = torch.where(between(0, 1, 1, 1, 1) < 0.25, between(0.8, 1, 3, 1, 1), 1)
    return (pixels * tint).clamp(0, 1)
