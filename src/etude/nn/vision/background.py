"""Background subtraction, so that a keypoint finds a small object and not the table's edge."""

import torch
from torch import Tensor, nn

_REMOVED = 0.8
"""The rest stays as a landmark, for a camera that moves and for goals that do not."""
_BUMPS = ((0, 1), (1, 0), (0, -1), (-1, 0), (2, 2), (-2, 2), (2, -2), (-2, -2))
_BUMPED = 0.25
"""The share of training images whose background is off by so many pixels, as after a knock."""


class Background(nn.Module):
    """A camera's median image. Images are (batch, height, width, 3), from 0 to 255."""

    median: Tensor

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("median", torch.zeros(*size, 3))

    def fit(self, images: Tensor) -> None:
        self.median.copy_(images.cpu().median(dim=0).values)

    def forward(self, images: Tensor) -> Tensor:
        """Floats, with what is left of the background near grey. It follows the exposure."""
        gain = _REMOVED * _brightness(images) / _brightness(self.median[None])
        if self.training:
            choices = [self.median.roll(bump, dims=(0, 1)) for bump in _BUMPS] + [self.median]
            which = torch.randint(round(len(_BUMPS) / _BUMPED), gain.shape[:1], device=gain.device)
            removed = torch.stack(choices)[which.clamp_max(len(_BUMPS))].mul_(-gain)
        else:
            removed = self.median * -gain
        return removed.add_(images).mul_(0.5).add_(115).clamp_(0, 255)


def _brightness(images: Tensor) -> Tensor:
    return images[:, ::6, ::6].float().mean(dim=(1, 2, 3), keepdim=True) + 1
