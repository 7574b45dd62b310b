"""Imagined codes as pictures, in the size of the frames that they follow."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from etude.families.tokenizer.model import Tokenizer

_NOTICEABLE_CHANGE = 0.06
"""Where the imagined picture has changed by this much, half of the prompt's detail is kept."""


class Canvas:
    """One camera. It can put back, wherever nothing moved, the detail that tokens lose.

    Args:
        frame: The last true frame, floats from 0 to 1, (batch, height, width, 3) in any size.
        tokens: That frame's.
    """

    def __init__(
        self, tokenizer: Tokenizer, frame: Tensor, tokens: Tensor, keep_detail: bool
    ) -> None:
        self.tokenizer, self.size = tokenizer, frame.shape[1:3]
        self.kept: list[Tensor] = []
        if keep_detail:
            before = self._decode(tokenizer.quantizer.codes(tokens))
            self.kept = [before, frame.movedim(-1, 1) - self._enlarge(before)]

    def draw(self, codes: Tensor, of: np.ndarray | slice = slice(None)) -> Tensor:
        """(batch, rows, columns, channels) to floats near 0 to 1, (batch, height, width, 3).

        Args:
            of: Which of the canvas's futures the codes belong to.
        """
        decoded = self._decode(codes)
        picture = self._enlarge(decoded)
        if self.kept:
            before, detail = (part[of] for part in self.kept)
            change = (decoded - before).square().mean(dim=1, keepdim=True)
            change = F.avg_pool2d(change, 3, stride=1, padding=1, count_include_pad=False)
            unchanged = 1 / (1 + change / _NOTICEABLE_CHANGE**2)
            picture = torch.addcmul(picture, self._enlarge(unchanged), detail)
        return picture.movedim(1, -1)

    def replace(self, rows: np.ndarray, other: "Canvas") -> None:
        for mine, theirs in zip(self.kept, other.kept, strict=True):
            mine[rows] = theirs

    def keep(self, rows: np.ndarray) -> None:
        self.kept = [part[rows] for part in self.kept]

    def _decode(self, codes: Tensor) -> Tensor:
        """With colours before rows and columns, where resizing wants them and is fastest."""
        return self.tokenizer.to_images(codes).movedim(-1, 1).contiguous()

    def _enlarge(self, planes: Tensor) -> Tensor:
        if planes.shape[2:] == self.size:
            return planes
        return F.interpolate(planes, self.size, mode="bilinear")
