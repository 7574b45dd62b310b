"""Views of the built-in objects as a data set, drawn when they are read."""

from collections.abc import Iterator
from itertools import count as numbers

import numpy as np
from einops import rearrange, reduce
from PIL import Image

from etude.data.columns import LazyColumn
from etude.data.episode import Column, Dataset, Episode
from etude.data.files.images import composite
from etude.data.formats.views.poses import ELEVATION
from etude.families.elevation.config import PATCH
from etude.families.elevation.cues import CUES, GEOMETRY, MASK, MASK_CELLS, SUBJECT, Subject
from etude.families.elevation.rendering.photo import misfits
from etude.families.elevation.rendering.photo.camera import Layer
from etude.families.elevation.rendering.photo.photograph import photograph
from etude.families.elevation.rendering.shapes.catalogue import generate_mesh
from etude.families.elevation.rendering.view import render
from etude.storage.checksums import digest

_EDITIONS = {"plain": 1, "photo": 2}
"""Features are cached by these, and a paused run draws its views again: add styles, change none."""
_SEED = 0x5EED0F0B1EC75
"""None that a user would give `etude collect views`, so these are never held-out objects."""
_PLAIN_RUN, _PHOTO_RUN = 32, 16
_DRAWN_PATCH = 18
"""Pixels. Photographs are drawn a little larger than they are seen, which smooths their edges."""
_BANDS = {-30: 1, -20: 1, -10: 3, 0: 4, 10: 4, 20: 4, 30: 4, 40: 4, 50: 4, 60: 3, 70: 3, 80: 2}
"""How often each 10° comes. People seldom photograph things from below, or from straight above."""
_TURNS = [
    *((Subject.UPRIGHT, low) for low in range(-90, 90, 10) for _ in range(_BANDS.get(low, 1))),
    *((subject, 10) for subject in (Subject.NOTHING, Subject.SEVERAL, Subject.TURNED)),
]
_STRIDE = 17
"""Has no factor in common with the number of turns, and mixes them."""


def plain_views(count: int, elevations: tuple[float, float], size: int) -> Dataset:
    """Each view shows another object. Episodes only group them for reading."""
    degrees, size = np.random.default_rng(_SEED).uniform(*elevations, count), size * 3 // 2
    episodes = []
    for first in range(0, count, _PLAIN_RUN):
        own = degrees[first : first + _PLAIN_RUN].astype(np.float32)
        episodes.append(_episode(first, _Plain(first, own, size), own))
    return _dataset(episodes, _EDITIONS["plain"], elevations, size)


def photo_views(count: int, elevations: tuple[int, int], size: int, *, misfit: bool) -> Dataset:
    """Each episode spans 10°, so that runs with different ranges share their cached features.

    Args:
        elevations: Multiples of 10°.
        misfit: Whether some pictures show no single upright object.
    """
    episodes = []
    for done, (first, subject, low) in zip(
        range(0, count, _PHOTO_RUN), _runs(*elevations, misfit), strict=False
    ):
        degrees = np.random.default_rng([_SEED, first, 2]).uniform(low, low + 10, _PHOTO_RUN)
        own = degrees[: count - done].astype(np.float32)
        episodes.append(_episode(first, Photographs(first, own, size, subject), own))
    return _dataset(episodes, _EDITIONS["photo"], size)


class _Plain(LazyColumn):
    def __init__(self, first: int, degrees: np.ndarray, size: int) -> None:
        self.first, self.degrees = first, degrees
        self.shape, self.dtype = (len(degrees), size, size, 3), np.dtype(np.uint8)

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.stack([self._draw(step) for step in range(start, stop)])

    def _draw(self, step: int) -> np.ndarray:
        number = self.first + step
        mesh, rng = generate_mesh(number, _SEED, "plain"), np.random.default_rng([_SEED, number, 1])
        elevation, azimuth = self.degrees.item(step), rng.uniform(0, 360)
        return composite(render(mesh, elevation, azimuth, self.shape[1], rng))


class Photographs(LazyColumn):
    """They come framed as a model sees them, so that their cues line up with its patches."""

    def __init__(self, first: int, degrees: np.ndarray, size: int, subject: Subject) -> None:
        self.first, self.degrees, self.subject = first, degrees, subject
        self.shape, self.dtype = (len(degrees), size, size, 3), np.dtype(np.uint8)

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.stack([self.draw(step)[0] for step in range(start, stop)])

    def draw(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The image, and its cues, (patches, cues)."""
        number, size = self.first + step, self.shape[1]
        rng, side = np.random.default_rng([_SEED, number, 1]), size // PATCH * _DRAWN_PATCH
        cues = np.zeros(((size // PATCH) ** 2, CUES), np.float32)
        cues[:, SUBJECT] = self.subject
        if self.subject == Subject.NOTHING:
            image = misfits.nothing(side, rng)
        elif self.subject == Subject.SEVERAL:
            image = misfits.several(side, rng)
        else:
            mesh, elevation = generate_mesh(number, _SEED, "photo"), self.degrees.item(step)
            if self.subject == Subject.TURNED:
                elevation = rng.uniform(0, 45)
            image, layer = photograph(mesh, elevation, rng.uniform(0, 360), side, rng)
            cues[:, MASK], cues[:, GEOMETRY] = _by_patch(layer)
        if self.subject == Subject.TURNED:
            image = image.rotate(90 * int(rng.integers(1, 4)))
        image = image.convert("RGBA").resize((size, size), Image.Resampling.BILINEAR)
        return composite(np.asarray(image)), cues


def _by_patch(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    cell = _DRAWN_PATCH // MASK_CELLS
    mask = reduce(layer.mask[0, 1::2, 1::2], "(y h) (x w) -> y x", "mean", h=cell // 2, w=cell // 2)
    sampled = layer.geometry[:, 1::3, 1::3]
    return (
        rearrange(mask, "(y v) (x u) -> (y x) (v u)", v=MASK_CELLS, u=MASK_CELLS),
        reduce(sampled, "c (y h) (x w) -> (y x) c", "mean", h=cell, w=cell),
    )


def _runs(lowest: int, highest: int, misfit: bool) -> Iterator[tuple[int, Subject, int]]:
    """The number of each run's first view, what it shows, and its lowest elevation."""
    lowest = min(lowest, 80)
    for number in numbers(1):
        subject, low = _TURNS[number * _STRIDE % len(_TURNS)]
        is_within = lowest <= low < max(highest, lowest + 10)
        if is_within if subject == Subject.UPRIGHT else misfit:
            yield number * _PHOTO_RUN, subject, low


def _episode(first: int, images: Column, degrees: np.ndarray) -> Episode:
    return Episode(f"{first}+{len(degrees)}", len(degrees), {"image": images, ELEVATION: degrees})


def _dataset(episodes: list[Episode], *inputs: object) -> Dataset:
    return Dataset(
        source="the built-in objects",
        format="views",
        episodes=episodes,
        cameras=["image"],
        fingerprint=digest("built-in objects", *inputs),
        stills=True,
    )
