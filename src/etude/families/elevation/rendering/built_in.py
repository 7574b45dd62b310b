"""Views of the built-in objects as a data set, drawn when they are read."""

import numpy as np

from etude.data.columns import LazyColumn
from etude.data.episode import Column, Dataset, Episode
from etude.data.files.images import composite
from etude.data.formats.views.poses import ELEVATION
from etude.families.elevation.rendering.procedural import generate_mesh
from etude.families.elevation.rendering.view import render
from etude.storage.checksums import digest

_EDITION = 1
"""Raise this whenever the objects or their rendering change, since features are cached by it."""
_SEED = 0x5EED0F0B1EC75
"""None that a user would give `etude collect views`, so these are never held-out objects."""
_RUN = 32


def built_in_views(count: int, elevations: tuple[float, float], size: int) -> Dataset:
    """Each view shows another object. Episodes only group them for reading."""
    degrees = np.random.default_rng(_SEED).uniform(*elevations, count).astype(np.float32)
    episodes = []
    for first in range(0, count, _RUN):
        own = degrees[first : first + _RUN]
        columns: dict[str, Column] = {"image": _Drawn(first, own, size), ELEVATION: own}
        episodes.append(Episode(f"{first}+{len(own)}", len(own), columns))
    return Dataset(
        source="the built-in objects",
        format="views",
        episodes=episodes,
        cameras=["image"],
        fingerprint=digest("built-in objects", _EDITION, elevations, size),
        stills=True,
    )


class _Drawn(LazyColumn):
    def __init__(self, first: int, degrees: np.ndarray, size: int) -> None:
        self.first, self.degrees = first, degrees
        self.shape, self.dtype = (len(degrees), size, size, 3), np.dtype(np.uint8)

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.stack([self._draw(step) for step in range(start, stop)])

    def _draw(self, step: int) -> np.ndarray:
        number = self.first + step
        mesh, rng = generate_mesh(number, _SEED), np.random.default_rng([_SEED, number, 1])
        elevation, azimuth = self.degrees.item(step), rng.uniform(0, 360)
        return composite(render(mesh, elevation, azimuth, self.shape[1], rng))
