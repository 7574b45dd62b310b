"""One picture of a mesh, as a user might bring it: cut out, on a backdrop, or amid clutter."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from etude.families.elevation.rendering.mesh import Mesh
from etude.families.elevation.rendering.photo import backgrounds
from etude.families.elevation.rendering.photo.camera import Camera, Layer
from etude.families.elevation.rendering.photo.flaws import developed, rough_mask

_SETTINGS = {"cut out": 0.33, "roughly cut": 0.14, "backdrop": 0.17, "room": 0.09, "pasted": 0.27}
_FROM_AFAR = 0.2
"""The share of the pictures with a background in which the object is small."""


class Photograph(NamedTuple):
    image: Image.Image
    """RGBA."""
    layer: Layer


def photograph(
    mesh: Mesh, elevation: float, azimuth: float, size: int, rng: Generator
) -> Photograph:
    setting = rng.choice(list(_SETTINGS), p=list(_SETTINGS.values()))
    is_cut = setting in ("cut out", "roughly cut")
    fills = (0.9, 0.96) if is_cut else (0.2, 0.7) if rng.random() < _FROM_AFAR else (0.7, 0.98)
    camera = Camera(mesh, elevation, azimuth, rng.uniform(*fills), rng)
    layer = camera.layer(size)

    if setting == "pasted":
        behind = (backgrounds.scene if rng.random() < 0.5 else backgrounds.clutter)(size, rng)
    elif setting == "room":
        behind = backgrounds.room(camera, size, rng)
    else:
        behind = backgrounds.backdrop(size, rng)
    if setting == "room" or (setting == "backdrop" and rng.random() < 0.6):
        behind = behind * backgrounds.shadow(camera, size, rng)
    image = developed(layer.colors + (1 - layer.mask) * behind, rng)

    alpha = rough_mask(layer.mask[0], rng) if setting == "roughly cut" else layer.mask[0]
    if not is_cut:
        alpha = _oblong(layer.mask[0], rng)
    image.putalpha(Image.fromarray((255 * alpha + 0.5).astype(np.uint8)))
    return Photograph(image, layer)


def _oblong(mask: np.ndarray, rng: Generator) -> np.ndarray:
    """Some pictures are wide or tall, and so are padded. None of the object is cut off."""
    alpha, size = np.ones_like(mask), len(mask)
    if rng.random() < 0.25:
        margin, lines = round(size * rng.uniform(0.05, 0.22)), rng.integers(2)
        edges = np.r_[:margin, size - margin : size]
        if not mask.take(edges, lines).any():
            np.moveaxis(alpha, lines, 0)[edges] = 0
    return alpha
