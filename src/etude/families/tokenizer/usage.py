"""Which codes training has been using lately."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from etude.families.tokenizer.panels import labelled_rows
from etude.nn.fsq import FSQ
from etude.nn.quantizer import Assignment, Quantizer
from etude.storage.media import Picture

_MOST_CODES = 2**16
_DECAY = 0.99
_RARE = 0.01
"""What is used less than this share of an even use counts as dead."""
_DEAD, _LEAST, _MOST, _BLANK = (200, 40, 40), (20, 50, 90), (250, 240, 120), (32, 32, 32)


class Usage(nn.Module):
    """Running counts of every code. Where FSQ has too many, of each channel's levels instead."""

    counts: Tensor

    def __init__(self, quantizer: Quantizer) -> None:
        super().__init__()
        self.by_level = isinstance(quantizer, FSQ) and quantizer.vocabulary > _MOST_CODES
        self.sizes = [quantizer.vocabulary]
        if isinstance(quantizer, FSQ) and self.by_level:
            self.sizes = quantizer.levels.tolist()
        self.register_buffer("counts", torch.zeros(len(self.sizes), max(self.sizes)))

    def count(self, quantizer: Quantizer, assignment: Assignment) -> Tensor:
        """One microbatch's part of `update`'s argument."""
        bins = assignment.tokens
        if isinstance(quantizer, FSQ) and self.by_level:
            bins = quantizer.digits(assignment.nearest)
        bins = bins.reshape(-1, len(self.sizes)).T
        return torch.zeros_like(self.counts).scatter_add_(1, bins, torch.ones_like(bins).float())

    def update(self, counts: Tensor) -> None:
        self.counts.lerp_(counts, 1 - _DECAY)

    def alive(self) -> Tensor:
        """The share that is in use."""
        return (self._relative() > _RARE).sum() / sum(self.sizes)

    def image(self) -> Picture:
        relative = self._relative().cpu().numpy()
        heat = np.log(relative.clip(_RARE, 10) / _RARE)[..., None] / math.log(10 / _RARE)
        cells = np.where(
            relative[..., None] > _RARE, _LEAST + heat * np.subtract(_MOST, _LEAST), _DEAD
        )
        if self.by_level:
            cells[np.arange(cells.shape[1]) >= np.array(self.sizes)[:, None]] = _BLANK
            layout = "A row for each channel, a cell for each of its levels."
        else:
            side = math.ceil(math.sqrt(cells.shape[1]))
            spare = np.tile(_BLANK, (side**2 - cells.shape[1], 1))
            cells = np.concatenate([cells[0], spare]).reshape(side, side, 3)
            layout = "A cell for each code."
        pixels = labelled_rows({f"{self.alive():.0%} in use": cells[None].astype(np.uint8)})
        return Picture(pixels, f"Recent training steps. {layout} Bright is common, red is unused.")

    def _relative(self) -> Tensor:
        """Each count over the mean count."""
        return self.counts * (sum(self.sizes) / self.counts.sum().clamp_min(1e-9))
