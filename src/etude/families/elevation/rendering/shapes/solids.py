"""The solids that objects are made of. Each is an array of corners, (triangles, 3, xyz)."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from etude.families.elevation.rendering.mesh import Part, unit

ROUND, SQUARE = 1.0, 0.05
"""Exponents of a superellipse."""
CORNERS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
DARK = (0.1, 0.1, 0.11)

_AROUND = np.linspace(0, 2 * np.pi, 41)


def part(*solids: np.ndarray, color: ArrayLike | None = None) -> Part:
    """Solids of one material, which each view chooses anew unless a colour is given."""
    corners = np.concatenate(solids)
    return Part(corners, None if color is None else np.broadcast_to(color, corners.shape))


def skin(rings: np.ndarray) -> np.ndarray:
    """Triangles over a grid of points, (rings, points, xyz)."""
    a, b, c, d = rings[:-1, :-1], rings[:-1, 1:], rings[1:, 1:], rings[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, 3)


def lathe(
    radii: ArrayLike, heights: ArrayLike, roundness: float = ROUND, sides: int = 40
) -> np.ndarray:
    """A profile swept around z, along a circle or a rounded square, and closed at both ends."""
    outline = _outline(roundness, sides)
    radii, heights = np.asarray(radii, float), np.asarray(heights, float)
    rings = np.zeros((len(radii) + 2, sides + 1, 3))
    rings[1:-1, :, :2] = radii[:, None, None] * outline
    rings[..., 2] = np.concatenate([heights[:1], heights, heights[-1:]])[:, None]
    return skin(rings)


def block(size: ArrayLike, base: ArrayLike = (0, 0, 0), roundness: float = SQUARE) -> np.ndarray:
    """A box or a cylinder with slightly broken edges, whose underside is centred on `base`."""
    solid = lathe([0.49, 0.5, 0.5, 0.5, 0.5, 0.49], [0, 0.01, 0.05, 0.95, 0.99, 1], roundness)
    return solid * np.asarray(size) + np.asarray(base)


def lump(size: ArrayLike, base: ArrayLike = (0, 0, 0), roundness: float = ROUND) -> np.ndarray:
    """An ellipsoid, or a cushion."""
    return _superellipsoid(roundness, 13, 40) * np.asarray(size) + np.asarray(base)


def arc(radius: float, thickness: float, turn: float) -> np.ndarray:
    """A tube that runs `turn` radians around z, evenly about the x axis."""
    along, around = np.linspace(-turn / 2, turn / 2, 21)[:, None], _AROUND[::4]
    ends = np.r_[0, np.ones(19), 0][:, None] if turn < 6 else np.ones((21, 1))
    reach, up = radius + thickness * ends * np.cos(around), thickness * ends * np.sin(around)
    return skin(np.stack([reach * np.cos(along), reach * np.sin(along), up], axis=2))


def box(size: ArrayLike, centre: ArrayLike) -> np.ndarray:
    """With sharp edges and few triangles, for objects of many parts."""
    return _cube() * np.asarray(size) + np.asarray(centre)


def ball(size: ArrayLike, centre: ArrayLike = (0, 0, 0), roundness: float = ROUND) -> np.ndarray:
    """A `lump` of few triangles, around its centre."""
    solid = _superellipsoid(round(roundness, 1), 7, 16) - [0, 0, 0.5]
    return solid * np.asarray(size) + np.asarray(centre)


def disc(radius: float, height: float, base: ArrayLike = (0, 0, 0)) -> np.ndarray:
    return lathe([radius] * 2, [0, height], sides=24) + np.asarray(base)


def tube(
    points: Sequence[Any] | np.ndarray, radii: ArrayLike, *, smooth: bool = True
) -> np.ndarray:
    """A rod, a limb or a handle along some points, with one radius or one for each."""
    path = np.column_stack([np.asarray(points, float), np.broadcast_to(radii, len(points))])
    if smooth and len(path) > 2:  # Chaikin's corner cutting.
        cuts = np.stack([3 * path[:-1] + path[1:], path[:-1] + 3 * path[1:]], axis=1) / 4
        path = np.concatenate([path[:1], cuts.reshape(-1, 4), path[-1:]])
    path = np.concatenate([path[:1] * [1, 1, 1, 0], path, path[-1:] * [1, 1, 1, 0]])
    ahead = unit(path[2:, :3] - path[:-2, :3])
    ahead = np.concatenate([ahead[:1], ahead, ahead[-1:]])
    # Rings are measured from the axis that the path follows least, so that they do not twist.
    axis = np.abs(ahead).max(axis=0).argmin()
    first = unit(np.eye(3)[axis] - ahead * ahead[:, axis, None])
    ring = _outline(ROUND, 8) @ np.stack([first, np.cross(ahead, first)], axis=1)
    return skin(path[:, None, :3] + path[:, None, 3:] * ring)


def loft(
    along: ArrayLike, widths: ArrayLike, bottoms: ArrayLike, tops: ArrayLike, roundness: float
) -> np.ndarray:
    """A hull through rounded sections, each at some x, with its width and its two heights."""
    x, width, low, high = (v[:, None] for v in np.broadcast_arrays(along, widths, bottoms, tops))
    y, z = _outline(round(roundness, 1), 20).T / 2
    rings = np.stack([x + 0 * y, width * y, (low + high) / 2 + (high - low) * z], axis=2)
    ends = np.broadcast_to(rings.mean(axis=1, keepdims=True), rings.shape)
    return skin(np.concatenate([ends[:1], rings, ends[-1:]]))


def spun(solid: np.ndarray, radians: float) -> np.ndarray:
    """Turned about z."""
    cos, sin = np.cos(radians), np.sin(radians)
    return solid @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def pitched(solid: np.ndarray, radians: float) -> np.ndarray:
    """Turned about y, so that its front rises."""
    return spun(solid[..., [0, 2, 1]], radians)[..., [0, 2, 1]]


def moved(solid: np.ndarray, x: float = 0, y: float = 0, z: float = 0) -> np.ndarray:
    return solid + np.array([x, y, z])


def paired(*solids: np.ndarray) -> np.ndarray:
    """On the left and on the right."""
    return np.concatenate([*solids, *(solid * [1, -1, 1] for solid in solids)])


def around(solid: np.ndarray, count: int | np.integer) -> np.ndarray:
    return np.concatenate([spun(solid, 2 * np.pi * n / count) for n in range(count)])


def warped(solid: np.ndarray, rng: Generator, amount: float, frequency: float) -> np.ndarray:
    """Bent by smooth waves, since nothing that has grown is regular."""
    phases = solid.reshape(-1, 3) @ rng.normal(0, frequency, (3, 5)) + rng.uniform(0, 7, 5)
    shifts = np.sin(phases.astype(np.float32)) @ rng.normal(0, amount, (5, 3))
    return solid + shifts.reshape(solid.shape)


def any_roundness(rng: Generator) -> float:
    return rng.choice([SQUARE, SQUARE, 0.3, ROUND, ROUND])


def maybe(rng: Generator, share: float, *solids: np.ndarray) -> list[np.ndarray]:
    return list(solids) if rng.random() < share else []


@lru_cache
def _outline(roundness: float, sides: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, sides + 1)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1).round(9)
    return np.sign(circle) * np.abs(circle) ** roundness


@lru_cache
def _superellipsoid(roundness: float, rings: int, sides: int) -> np.ndarray:
    latitude = np.linspace(-np.pi / 2, np.pi / 2, rings + 2)[1:-1]
    heights = np.sign(latitude) * np.abs(np.sin(latitude)) ** roundness
    return lathe(np.cos(latitude) ** roundness / 2, (heights + 1) / 2, roundness, sides)


@cache
def _cube() -> np.ndarray:
    return spun(lathe([0.5**0.5] * 2, [-0.5, 0.5], sides=4), np.pi / 4)
