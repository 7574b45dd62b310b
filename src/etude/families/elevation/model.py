"""A trained elevation estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from etude.errors import DataError
from etude.families.elevation.config import PATCH, ElevationSpec
from etude.families.elevation.cues import WARNINGS, Subject
from etude.families.elevation.framing import as_rgb, each_of, framed, is_cut_out
from etude.families.elevation.heads import (
    Answer,
    DistributionHead,
    Head,
    ReferenceHead,
    joined,
    quantile,
)
from etude.families.elevation.intervals import Calibration, WideningCalibration
from etude.families.elevation.patch_head import PatchHead
from etude.families.elevation.zoom import cropped, whitened
from etude.families.model import Model
from etude.nn.precision import plain_float32

_HEADS = {"patches": PatchHead, "distribution": DistributionHead, "reference": ReferenceHead}
_AT_ONCE = 8
"""A phone's photograph takes 36 MB or more."""
_SURE = 0.5
"""The probability above which a warning is given."""
_LARGER = 1.2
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
    warnings: dict[int, str] = field(default_factory=dict)
    """What is amiss in each image that shows no single upright object, by its index."""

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
        self.head: Head = _HEADS[spec.head.kind](spec.head, self.backbone.width)
        widens = isinstance(self.head, PatchHead)
        self.calibration = (WideningCalibration if widens else Calibration)(spec.head.range)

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
        warnings: dict[int, str] = {}
        for first in range(0, len(images), _AT_ONCE):
            read = {}
            for index, image in enumerate(images[first : first + _AT_ONCE], first):
                try:
                    read[index] = as_rgb(image, f"images[{index}]")
                except DataError as error:
                    if not skip_unreadable:
                        raise
                    errors[index] = str(error)
            if read:
                answer = self.answer([*read.values()])
                found = torch.column_stack([answer.degrees, self.intervals(answer)])
                values[[*read]] = found.cpu().numpy()
                warnings |= {n: t for n, t in zip(read, self.warnings(answer), strict=True) if t}
        return Prediction(values[:, 0].copy(), values[:, 1:].copy(), errors, warnings)

    @torch.no_grad()
    def answer(self, images: Sequence[np.ndarray]) -> Answer:
        """Of uint8 (height, width, 3) each, in float32."""
        with plain_float32(self.device):
            if self.spec.finds:
                return joined([self._look_closely(image) for image in images])
            return self(torch.stack([*map(self.square, images)]).to(self.device))

    def warnings(self, answer: Answer) -> list[str | None]:
        """For each image, why it has no elevation to speak of, if so."""
        if not self.spec.finds or answer.subject is None:
            return [None] * len(answer.degrees)
        shares, subjects = answer.subject.softmax(dim=1).max(dim=1)
        subjects = subjects.where(shares > _SURE, Subject.UNKNOWN)
        return [WARNINGS.get(subject) for subject in subjects.tolist()]

    def intervals(self, answer: Answer) -> Tensor:
        """(batch, 2). One with a warning spans the whole range."""
        intervals = self.calibration(answer)
        is_warned = torch.tensor([*map(bool, self.warnings(answer))], device=intervals.device)
        return intervals.where(~is_warned[:, None], self.calibration.whole(answer.degrees))

    def square(self, image: np.ndarray) -> Tensor:
        """Uint8 (height, width, 3) as the backbone takes it."""
        return framed(image, self.spec)

    def features(self, pixels: Tensor) -> Tensor:
        """From squares (batch, 3, size, size) to what the head reads, (batch, tokens, width)."""
        return self.head.select(self.backbone(pixels))

    def forward(self, pixels: Tensor) -> Answer:
        return self.head(self.features(pixels))

    def _look_closely(self, image: np.ndarray) -> Answer:
        """The mean distribution of a few looks, since each errs in its own way.

        The second is mirrored and larger. An image with a background is first cropped to its
        object, and gets a third look with the rest whitened.
        """

        def look(pixels: Tensor) -> Answer:
            return self(pixels[None].to(self.device))

        def mask_of(answer: Answer) -> np.ndarray:
            assert answer.mask is not None
            return answer.mask[0].cpu().numpy()

        if has_background := not is_cut_out(image):
            image = cropped(image, mask_of(look(self.square(image))))
        larger = replace(self.spec, size=PATCH * round(_LARGER * self.spec.size / PATCH))
        pixels = self.square(image)
        looks = [first := look(pixels), look(framed(image, larger).flip(2))]
        if has_background:
            looks.append(look(whitened(pixels, mask_of(first)).flip(2)))
        logits = torch.stack([each.logits.log_softmax(dim=1) for each in looks]).logsumexp(dim=0)
        return first._replace(logits=logits, degrees=quantile(logits, 0.5, self.spec.head.range))
