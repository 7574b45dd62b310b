"""A trained elevation estimator."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from etude.errors import DataError
from etude.families.elevation.config import ElevationSpec
from etude.families.elevation.framing import as_rgb, each_of, square
from etude.families.elevation.heads import Answer, DistributionHead, Head, ReferenceHead
from etude.families.elevation.intervals import Calibration
from etude.families.model import Model
from etude.nn.precision import plain_float32

_AT_ONCE = 32
_AMBIGUOUS = 60
"""Degrees. An interval as wide as this says little."""


@dataclass(frozen=True)
class Prediction:
    """Float32 degrees, positive when the camera is above the object."""

    degrees: np.ndarray
    """(n,)."""
    interval: np.ndarray
    """(n, 2): for 90% of images like the training data's, the truth lies between these."""
    errors: dict[int, str] = field(default_factory=dict)
    """Why each skipped image could not be read, by its index. Its values are NaN."""

    @property
    def ambiguous(self) -> np.ndarray:
        """Bool (n,): whether the interval is over 60° wide, as a ball's is."""
        return self.interval[:, 1] - self.interval[:, 0] > _AMBIGUOUS


class ElevationModel(Model):
    """Tells from one image of an upright object how high the camera sits."""

    kind = "elevation"
    spec: ElevationSpec

    def __init__(self, spec: ElevationSpec) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = spec.backbone.build((spec.size, spec.size))
        kind = ReferenceHead if spec.head.kind == "reference" else DistributionHead
        self.head: Head = kind(spec.head, self.backbone.width)
        self.calibration = Calibration(spec.head.range)

    @torch.no_grad()
    def predict(self, images: Any, *, skip_unreadable: bool = False) -> Prediction:
        """The elevation of each image, with its interval.

        Args:
            images: An array (n, height, width, channels), or a list of arrays, paths or Pillow
                images of any sizes. A lone image counts as a list of one.
            skip_unreadable: Give NaN for an image that cannot be read, instead of raising.
        """
        images, errors = each_of(images), {}
        values = np.full((len(images), 3), np.nan, np.float32)
        for first in range(0, len(images), _AT_ONCE):
            squares = {}
            for index, image in enumerate(images[first : first + _AT_ONCE], first):
                try:
                    squares[index] = self.square(as_rgb(image, f"images[{index}]"))
                except DataError as error:
                    if not skip_unreadable:
                        raise
                    errors[index] = str(error)
            if squares:
                with plain_float32(self.device):
                    answer = self(torch.stack([*squares.values()]).to(self.device))
                    found = torch.column_stack([answer.degrees, self.calibration(answer)])
                values[[*squares]] = found.cpu().numpy()
        return Prediction(values[:, 0].copy(), values[:, 1:].copy(), errors)

    def square(self, image: np.ndarray) -> Tensor:
        """Uint8 (height, width, 3) as the backbone takes it."""
        return square(image, self.spec.size, trim=self.spec.trim)

    def features(self, pixels: Tensor) -> Tensor:
        """From squares (batch, 3, size, size) to what the head reads, (batch, tokens, width)."""
        return self.head.select(self.backbone(pixels))

    def forward(self, pixels: Tensor) -> Answer:
        return self.head(self.features(pixels))
