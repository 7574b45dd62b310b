"""Decoding one camera's imagined codes, with the detail that tokens lose wherever nothing moved."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from etude.families.tokenizer.model import Tokenizer

_NOTICEABLE_CHANGE = 0.06
"""Where the imagined image has changed by this much, half of the prompt's detail is kept."""


def detail_of(tokenizer: Tokenizer, frame: Tensor, codes: Tensor) -> dict[str, Tensor]:
    """Of the last true frame: floats from 0 to 1, (batch, height, width, 3) in any size."""
    before = _decode(tokenizer, codes)
    return {"before": before, "residual": frame.movedim(-1, 1) - _enlarge(before, frame.shape[1:3])}


def render(
    tokenizer: Tokenizer, codes: Tensor, size: Sequence[int], detail: dict[str, Tensor]
) -> Tensor:
    """(batch, rows, columns, channels) to floats near 0 to 1, (batch, *size, 3)."""
    decoded = _decode(tokenizer, codes)
    image = _enlarge(decoded, size)
    if detail:
        change = (decoded - detail["before"]).square().mean(dim=1, keepdim=True)
        change = F.avg_pool2d(change, 3, stride=1, padding=1, count_include_pad=False)
        unchanged = 1 / (1 + change / _NOTICEABLE_CHANGE**2)
        image = torch.addcmul(image, _enlarge(unchanged, size), detail["residual"])
    return image.movedim(1, -1)


def _decode(tokenizer: Tokenizer, codes: Tensor) -> Tensor:
    """With channels first, where resizing is fastest."""
    return tokenizer.to_images(codes).movedim(-1, 1).contiguous()


def _enlarge(planes: Tensor, size: Sequence[int]) -> Tensor:
    return planes if planes.shape[2:] == size else F.interpolate(planes, size, mode="bilinear")
