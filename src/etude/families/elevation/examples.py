"""The examples of an estimator: a view's elevation, with its pixels or its cached features."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from etude.data.cached import CachedField, id_hash
from etude.data.corpus import Corpus, subset
from etude.data.episode import Dataset, Episode, typical_columns
from etude.data.formats.views.poses import ELEVATION
from etude.data.holdout import units
from etude.data.mixture import Mixture
from etude.data.windows import Windows
from etude.errors import BadSampleError, DataError
from etude.families.elevation.config import PATCH, ElevationSpec
from etude.families.elevation.cues import CUES
from etude.families.elevation.framing import framed, square
from etude.families.elevation.model import ElevationModel
from etude.families.elevation.rendering.built_in import Photographs
from etude.families.encoded import InferredField, arithmetic_of
from etude.nn.precision import plain_float32
from etude.storage.checksums import digest
from etude.storage.models import tensors_digest


class Elevations(CachedField):
    """A float32 scalar for each view."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset, "elevations", ELEVATION, (), np.float32, 4096)

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        episode = self.dataset[index]
        degrees = np.asarray(episode[ELEVATION][start:stop], np.float32).reshape(stop - start)
        if not (np.abs(degrees) <= 90).all():
            raise BadSampleError(
                f"An elevation of {episode.id} in {self.dataset.source} is missing, or beyond ±90°."
            )
        return degrees


class Squares(CachedField):
    """Float32 (3, size, size) for each view. Never cached: they would outweigh the files."""

    def __init__(self, dataset: Dataset, spec: ElevationSpec) -> None:
        self.camera, self.spec = dataset.cameras[0], spec
        inputs = (self.camera, spec.trim, *["only cut-outs"] * (spec.head.kind == "patches"))
        super().__init__(dataset, "images", inputs, (3, spec.size, spec.size), np.float32)

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        return self.with_cues(index, start, stop)[0]

    def with_cues(self, index: int, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The squares, and (views, patches, cues): zeros for all but the built-in photographs."""
        column, steps = self.dataset[index][self.camera], range(start, stop)
        if isinstance(column, Photographs):
            images, cues = map(np.stack, zip(*map(column.draw, steps), strict=True))
            return np.moveaxis(images, 3, 1) / np.float32(255), cues
        squares = [framed(column[step], self.spec) for step in steps]  # Each has its own size.
        return np.stack(squares), np.zeros((len(steps), (self.spec.size // PATCH) ** 2, CUES))

    def read(self, index: int, start: int, stop: int) -> np.ndarray:
        return self.compute(index, start, stop)

    def prepare(self) -> None:
        """There is nothing to fill."""


class Extractor:
    """One copy of a frozen backbone, which the features of all data sets share."""

    def __init__(self, model: ElevationModel, device: torch.device) -> None:
        self.model, self.device = copy.deepcopy(model).cpu().eval(), device
        spec, head = model.spec, model.spec.head
        weights = tensors_digest(self.model.backbone.state_dict())
        self.key = digest(weights, spec.backbone.attention_heads, arithmetic_of(device))
        cells = 0 if head.kind == "reference" else head.grid**2
        self.shape = (1 + cells, spec.backbone.width)


class Features(InferredField):
    """Float32 (tokens, width) for each view."""

    def __init__(self, squares: Squares, extractor: Extractor) -> None:
        inputs = (squares.fingerprint, extractor.key)
        super().__init__(squares.dataset, "features", inputs, extractor.shape, np.float32, 32)
        self.squares, self.model, self.device = squares, extractor.model, extractor.device

    @torch.no_grad()
    def encode(self, index: int, start: int, stop: int) -> np.ndarray:
        pixels = torch.from_numpy(self.squares.read(index, start, stop)).to(self.model.device)
        with plain_float32(pixels.device):
            return self.model.features(pixels).cpu().numpy()


class PatchFeatures(InferredField):
    """Float16 (patches, width + cues) for each view. One field, so that it is rendered once."""

    def __init__(self, squares: Squares, extractor: Extractor) -> None:
        spec = squares.spec
        # Where a CPU has bfloat16, it is over twice as fast, and a head learns the same.
        self.is_rounded = torch.cpu._is_avx512_bf16_supported()
        inputs = (squares.fingerprint, extractor.key, self.is_rounded)
        shape = ((spec.size // PATCH) ** 2, spec.backbone.width + CUES)
        super().__init__(squares.dataset, "features", inputs, shape, np.float16, 16)
        self.squares, self.model, self.device = squares, extractor.model, extractor.device

    @torch.no_grad()
    def encode(self, index: int, start: int, stop: int) -> np.ndarray:
        squares, cues = self.squares.with_cues(index, start, stop)
        pixels = torch.from_numpy(squares).to(self.model.device)
        with plain_float32(pixels.device), torch.autocast("cpu", enabled=self.is_rounded):
            features = self.model.features(pixels).cpu()
        return torch.cat([features.half(), torch.from_numpy(cues).half()], dim=2).numpy()


class Views(Windows):
    """Every view of one data set. An example has `elevation`, and `pixels` or `features`.

    With the features of all patches come their `cues`.
    """

    def __init__(
        self, dataset: Dataset, model: ElevationModel, extractor: Extractor | None, **options: Any
    ) -> None:
        self.squares, self.elevations = Squares(dataset, model.spec), Elevations(dataset)
        kind = PatchFeatures if model.spec.head.kind == "patches" else Features
        seen = kind(self.squares, extractor) if extractor else self.squares
        fields = {"elevation": self.elevations, "features" if extractor else "pixels": seen}
        super().__init__(fields, 1, **options)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        episode, view = self.locate(index)
        example = {name: own.read(episode, view, view + 1)[0] for name, own in self.fields.items()}
        if isinstance(self.fields.get("features"), PatchFeatures):
            both = example["features"]
            example |= {"features": both[:, :-CUES], "cues": both[:, -CUES:]}
        return example

    def elevation(self, index: int) -> float:
        episode, view = self.locate(index)
        return self.elevations.read(episode, view, view + 1).item()

    def stored(self, index: int) -> np.ndarray:
        """Uint8 (height, width, 3)."""
        episode, view = self.locate(index)
        return self.dataset[episode][self.squares.camera][view]

    def image(self, index: int, size: int) -> np.ndarray:
        """Uint8 (size, size, 3), for a report."""
        pixels = square(self.stored(index), size, trim=self.squares.spec.trim)
        return (255 * pixels).round().byte().movedim(0, -1).numpy()


class AllViews(Mixture):
    """The views of a corpus."""

    parts: list[Views]

    def __init__(self, corpus: Corpus, model: ElevationModel, extractor: Extractor | None) -> None:
        options = {"shuffle_window": corpus.shuffle_window, "skip_bad": corpus.skip_bad}
        parts = [Views(dataset, model, extractor, **options) for dataset in corpus.datasets]
        super().__init__(parts, corpus.weights)
        self.companions: Sequence[AllViews] = ()
        """Other views whose features are cached whenever these are."""

    def find(self, index: int) -> tuple[Views, int]:
        number, position = self._locate(index)
        return self.parts[number], position

    def object_of(self, index: int) -> Episode:
        part, position = self.find(index)
        return part.dataset[part.locate(position)[0]]

    def prepare(self) -> None:
        super().prepare()
        for companion in self.companions:
            companion.prepare()


def check_views(dataset: Dataset) -> None:
    """Refuse data without elevations, or whose episodes are not objects."""
    columns = typical_columns(dataset)
    remedy = (
        "Put a CSV with the columns file_name, elevation and object beside the images, or render "
        "some: etude collect views --out DATA"
    )
    if not dataset.cameras or ELEVATION not in columns:
        raise DataError(f"{dataset.source} has no images with their elevations. {remedy}")
    column = columns[ELEVATION]
    if column.dtype.kind not in "iuf" or column.shape[1:] not in ((), (1,)):
        raise DataError(f"The {ELEVATION} in {dataset.source} is not one number for each image.")
    if dataset.stills and dataset.format not in ("views", "g-objaverse") and "json" not in columns:
        raise DataError(f"{dataset.source} does not say which images show one object. {remedy}")


def set_aside(corpus: Corpus, fraction: float) -> tuple[Corpus, Corpus | None]:
    """Divide training objects into those to learn from, and those to calibrate on."""
    kept, aside = [], []
    for dataset in corpus.datasets:
        names = list(units(dataset))
        distinct = sorted({*names})
        count = min(max(round(fraction * len(distinct)), fraction > 0), len(distinct) - 1)
        # Salted, or these would be the objects next in line for the held-out side, and the folds of
        # a cross-validation would all calibrate on the same few.
        salt = digest(distinct)
        chosen = {*sorted(distinct, key=lambda name: id_hash(salt + name))[:count]}
        is_aside = np.array([name in chosen for name in names])
        kept.append(subset(dataset, np.flatnonzero(~is_aside)))
        if chosen:
            aside.append(subset(dataset, np.flatnonzero(is_aside)))
    calibration = replace(corpus, datasets=aside, weights=()) if aside else None
    return replace(corpus, datasets=kept), calibration
