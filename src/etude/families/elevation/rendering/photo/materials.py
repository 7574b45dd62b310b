"""What surfaces are made of. Patterns fill space, so a mesh needs no texture coordinates.

Points and colours have their three channels first, (3, points), which numpy handles faster.
"""

import colorsys
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from etude.families.elevation.rendering.mesh import Mesh
from etude.families.elevation.rendering.raster import Hits, kernel

_LATTICE = np.random.default_rng(0).uniform(-1, 1, (16, 16, 16, 3)).astype(np.float32)
_MOST_MATERIALS = 4


class Surface(NamedTuple):
    colors: np.ndarray
    """(3, points), in sRGB from 0 to 1."""
    bumps: np.ndarray
    """(3, points), to add to the normals."""
    gloss: np.ndarray
    """(points,), from 0 to 1."""
    metal: np.ndarray
    """(points,), from 0 to 1."""


def surface_of(mesh: Mesh, hits: Hits, points: np.ndarray, rng: Generator) -> Surface:
    """Parts share a few materials. One that has colours of its own keeps them."""
    owners = np.arange(len(mesh.parts)).repeat(np.diff(mesh.starts))[hits.triangles]
    count = rng.integers(1, _MOST_MATERIALS + 1)
    materials = owners % count
    surface = Surface(*np.zeros((2, *points.shape), np.float32), *np.zeros((2, len(owners)), "f4"))
    for material in range(count):
        own = np.flatnonzero(materials == material)
        spots = points.take(own, axis=1)
        surface.colors[:, own] = pattern(spots, rng)
        if rng.random() < 0.4:
            frequency = np.exp(rng.uniform(1.5, 3.7))
            surface.bumps[:, own] = rng.uniform(0.05, 0.4) * noise(spots, frequency, rng)
        is_metal = rng.random() < 0.15
        surface.gloss[own], surface.metal[own] = max(rng.uniform(-0.3, 1), is_metal), is_metal
    for number, part in enumerate(mesh.parts):
        if part.colors is not None:
            own = np.flatnonzero(owners == number)
            triangles = hits.triangles[own] - mesh.starts[number]
            surface.colors[:, own] = part.color_at(triangles, hits.weights[own]).T
            surface.metal[own] = 0
    return surface


def pattern(points: np.ndarray, rng: Generator) -> np.ndarray:
    """Colours: plain, mottled, blotched, grained, striped, chequered or printed."""
    first, second, kind = any_color(rng)[:, None], any_color(rng)[:, None], rng.random()
    frequency = np.exp(rng.uniform(0.5, 2.8))
    coarse, fine = noise(points, frequency, rng), noise(points, 3.7 * frequency, rng)
    waves = coarse + 0.4 * fine
    if kind < 0.4:
        return first * (1 + rng.uniform(0, 0.15) * waves[0])
    if kind < 0.58:
        share = rng.uniform(0.2, 0.9) * (0.5 + waves[0]).clip(0, 1)
    elif kind < 0.7:
        share = (12 * (waves[0] - rng.uniform(0, 0.5))).clip(0, 1)
    elif kind < 0.78:
        second = first * rng.uniform(0.5, 0.85)
        share = 0.5 + 0.5 * np.sin(40 * _across(points, rng) + 4 * waves[0])
    elif kind < 0.86:
        share = np.sin(2 * frequency * _across(points, rng) + rng.uniform(0, 7)) > rng.random()
    elif kind < 0.89:
        share = np.sin(2 * frequency * points + 1).prod(axis=0) > 0
    else:  # A label or a picture, with detail in many colours.
        ink = np.where(waves > 0.1, second, 1 - second * (fine > 0))
        return np.where(noise(points, 2, rng)[0] > rng.uniform(-0.4, 0.2), ink, first)
    return (first + share * (second - first)) * (1 + 0.06 * fine[1])


def any_color(rng: Generator) -> np.ndarray:
    """Warm hues and greys are the commonest, as they are among real things."""
    hue = rng.random() if rng.random() < 0.55 else rng.uniform(-0.03, 0.2) % 1
    saturation = rng.uniform(0, 0.12) if rng.random() < 0.3 else rng.uniform(0.1, 0.95)
    value = 0.08 + 0.9 * rng.random() ** 0.5
    return np.array(colorsys.hsv_to_rgb(hue, saturation, value), np.float32)


def noise(points: np.ndarray, frequency: float, rng: Generator) -> np.ndarray:
    """Three smooth fields from −1 to 1, (3, points). Their lattice is askew, and so hides z."""
    axes = rng.normal(0, frequency / 3**0.5, (3, 3)).astype(np.float32)
    places = axes @ points + rng.uniform(0, 16, (3, 1)).astype(np.float32)
    values = np.zeros(places.shape, np.float32)
    _interpolate(_LATTICE, np.ascontiguousarray(places, np.float32), values)
    return values


def _across(points: np.ndarray, rng: Generator) -> np.ndarray:
    """Real stripes are often level or plumb, but not so often that they can be relied on."""
    axis = np.eye(3)[rng.integers(3)] if rng.random() < 0.6 else rng.normal(0, 0.6, 3)
    return axis.astype(np.float32) @ points


@kernel
def _interpolate(lattice: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    for n in range(places.shape[1]):
        x, y, z = np.floor(places[0, n]), np.floor(places[1, n]), np.floor(places[2, n])
        u, v, w = places[0, n] - x, places[1, n] - y, places[2, n] - z
        red = green = blue = 0.0
        for corner in range(8):
            i, j, k = corner & 1, corner >> 1 & 1, corner >> 2
            weight = (u if i else 1 - u) * (v if j else 1 - v) * (w if k else 1 - w)
            i, j, k = (int(x) + i) & 15, (int(y) + j) & 15, (int(z) + k) & 15
            red += weight * lattice[i, j, k, 0]
            green += weight * lattice[i, j, k, 1]
            blue += weight * lattice[i, j, k, 2]
        values[0, n], values[1, n], values[2, n] = red, green, blue
