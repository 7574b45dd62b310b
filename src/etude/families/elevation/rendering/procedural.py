"""Built-in objects: household things of random proportions, made of a few simple solids.

Solids are arrays of corners, (triangles, 3, xyz). Everything stands on the plane z = 0.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from etude.families.elevation.rendering.mesh import Mesh, Part

_AROUND = np.linspace(0, 2 * np.pi, 41)
_ROUND, _SQUARE = 1.0, 0.05
_CORNERS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


def generate_mesh(number: int, seed: int) -> Mesh:
    """One of endlessly many objects. The kinds take turns."""
    solids = _KINDS[_kind_of(number)](np.random.default_rng([seed, number]))
    return Mesh([Part(solid) for solid in solids])


def name_of(number: int, seed: int) -> str:
    return f"{_kind_of(number)}-{seed}-{number}"


def _kind_of(number: int) -> str:
    return list(_KINDS)[number % len(_KINDS)]


def _skin(rings: np.ndarray) -> np.ndarray:
    """Triangles over a grid of points, (rings, points, xyz)."""
    a, b, c, d = rings[:-1, :-1], rings[:-1, 1:], rings[1:, 1:], rings[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, 3)


def _turned(radii: ArrayLike, heights: ArrayLike, roundness: float = _ROUND) -> np.ndarray:
    """A profile swept around z, along a circle or a rounded square, and closed at both ends."""
    circle = np.stack([np.cos(_AROUND), np.sin(_AROUND)], axis=1).round(9)
    outline = np.sign(circle) * np.abs(circle) ** roundness
    across = np.pad(np.asarray(radii, float), 1)[:, None, None] * outline
    up = np.pad(np.asarray(heights, float), 1, "edge")[:, None, None].repeat(len(outline), axis=1)
    return _skin(np.concatenate([across, up], axis=2))


def _block(size: ArrayLike, base: ArrayLike = (0, 0, 0), roundness: float = _SQUARE) -> np.ndarray:
    """A box or a cylinder with slightly broken edges, whose underside is centred on `base`."""
    solid = _turned([0.49, 0.5, 0.5, 0.5, 0.5, 0.49], [0, 0.01, 0.05, 0.95, 0.99, 1], roundness)
    return solid * np.asarray(size) + np.asarray(base)


def _lump(size: ArrayLike, base: ArrayLike = (0, 0, 0), roundness: float = _ROUND) -> np.ndarray:
    """An ellipsoid, or a cushion."""
    latitude = np.linspace(-np.pi / 2, np.pi / 2, 15)[1:-1]
    heights = np.sign(latitude) * np.abs(np.sin(latitude)) ** roundness
    solid = _turned(np.cos(latitude) ** roundness / 2, (heights + 1) / 2, roundness)
    return solid * np.asarray(size) + np.asarray(base)


def _arc(radius: float, thickness: float, turn: float) -> np.ndarray:
    """A tube that runs `turn` radians around z, evenly about the x axis."""
    along, around = np.linspace(-turn / 2, turn / 2, 21)[:, None], _AROUND[::4]
    ends = np.r_[0, np.ones(19), 0][:, None] if turn < 6 else np.ones((21, 1))
    reach, up = radius + thickness * ends * np.cos(around), thickness * ends * np.sin(around)
    return _skin(np.stack([reach * np.cos(along), reach * np.sin(along), up], axis=2))


def _spun(solid: np.ndarray, radians: float) -> np.ndarray:
    cos, sin = np.cos(radians), np.sin(radians)
    return solid @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def _any_roundness(rng: Generator) -> float:
    return rng.choice([_SQUARE, _SQUARE, 0.3, _ROUND, _ROUND])


def _vessel(rng: Generator) -> list[np.ndarray]:
    """Anything from a plate to a mug."""
    height, foot = np.exp(rng.uniform(-1.8, 1.1)), rng.uniform(0.4, 1)
    rise = np.linspace(0, 1, 8)
    radii, heights = foot + (1 - foot) * rise ** rng.uniform(0.4, 1.2), height * rise
    inside = radii[::-1] - rng.uniform(0.03, 0.1), heights[::-1].clip(0.05)
    roundness = rng.choice([_ROUND, _ROUND, _ROUND, 0.2])
    solids = [_turned(np.r_[radii, inside[0]], np.r_[heights, inside[1]], roundness)]
    if height > 1.2 and rng.random() < 0.6:
        handle = _arc(0.3 * height, 0.09, 3.8)[..., [0, 2, 1]]
        solids.append(handle + np.array([radii[4], 0, 0.55 * height]))
    elif height < 1 and rng.random() < 0.3:
        solids.append(_lump((1.6, 0.25, 0.12), (1.7, 0, height - 0.12), 0.4))
    return solids


def _bottle(rng: Generator) -> list[np.ndarray]:
    height, neck, rise = rng.uniform(2, 6), rng.uniform(0.25, 0.7), np.linspace(0, 1, 16)
    shoulder = 1 / (1 + np.exp((rise - rng.uniform(0.55, 0.85)) * rng.uniform(10, 30)))
    bulge = 1 + rng.uniform(0, 0.2) * np.sin(rise * rng.uniform(2, 8))
    body = _turned((neck + (1 - neck) * shoulder) * bulge, height * rise, rng.choice([0.5, 1]))
    cap = _block((2.2 * neck, 2.2 * neck, rng.uniform(0.2, 0.6)), (0, 0, height), _ROUND)
    return [body * [1, rng.choice([0.6, 1]), 1], cap]


def _package(rng: Generator) -> list[np.ndarray]:
    """A box or a can."""
    roundness, (depth, height) = _any_roundness(rng), np.exp(rng.uniform(-1.2, 0.7, 2))
    size = np.array([1, 1 if roundness == _ROUND else depth, height])
    lid = _block(size * [1.04, 1.04, 0.08], (0, 0, 0.95 * height), roundness)
    return [_block(size, roundness=roundness), lid][: rng.integers(1, 3)]


def _furniture(rng: Generator) -> list[np.ndarray]:
    """A table, a chair or shelves."""
    (depth, height), leg = rng.uniform(0.5, 1.2, 2), rng.uniform(0.04, 0.12)
    feet = _CORNERS * [0.5 - leg, depth / 2 - leg]
    solids = [_block((leg, leg, height), (x, y, 0)) for x, y in feet]
    levels = np.linspace(height, 0.1, rng.choice([1, 1, 1, 3]))
    solids += [_block((1, depth, leg), (0, 0, level)) for level in levels]
    back = _block((leg, depth, rng.uniform(0.4, 1)), (0.5 - leg / 2, 0, height))
    return [*solids, back] if rng.random() < 0.4 else solids


def _vehicle(rng: Generator) -> list[np.ndarray]:
    length, height, wheel = rng.uniform(1.6, 3), rng.uniform(0.3, 0.7), rng.uniform(0.35, 0.6)
    cabin = (length * rng.uniform(0.3, 0.6), 0.9, rng.uniform(0.5, 0.9))
    disc = _block((wheel, wheel, 0.16), (0, 0, -0.08), _ROUND)[..., [0, 2, 1]]
    return [
        _lump((length, 1, height), (0, 0, wheel / 2), 0.3),
        _lump(cabin, (length * rng.uniform(-0.2, 0.2), 0, (wheel + height) / 2), 0.4),
        *(disc + np.array([x, y, wheel / 2]) for x, y in _CORNERS * [0.3 * length, 0.5]),
    ]


def _tool(rng: Generator) -> list[np.ndarray]:
    """Something long that lies flat: a handle, and a head or a pair of jaws."""
    grip, shaft = rng.uniform(0.05, 0.2), rng.uniform(0.03, 0.08)
    handle = _lump((1, grip, grip * rng.uniform(0.4, 1)), (-0.5, 0, 0), rng.uniform(0.3, 0.8))
    solids = [handle, _lump((0.9, shaft, shaft * 0.7), (0.3, 0, 0), 0.3)]
    size = (*rng.uniform(0.1, 0.6, 2), rng.uniform(0.02, 0.15))
    heads = [
        _block(size, (0.7, 0, 0), _any_roundness(rng)),
        _arc(0.15, shaft, 5) * -1 + [0.85, 0, 0],
    ]
    solids += [heads[pick] for pick in rng.permutation(2)[: rng.integers(2)]]
    if rng.random() < 0.3:
        solids += [_spun(solid, 0.5) for solid in solids]
    return solids


def _stack(rng: Generator) -> list[np.ndarray]:
    """Blocks, lumps and cones on top of each other, as in a lamp or a toy."""
    solids, top = [], 0.0
    for _ in range(rng.integers(2, 5)):
        width, height = rng.uniform(0.15, 1), rng.uniform(0.08, 0.7)
        size, base = np.array([width, width, height]), np.array([0, 0, top])
        cone = _turned([0.5, rng.uniform(0, 0.4)], [0, 1], _any_roundness(rng)) * size + base
        choices = [_block(size, base, _any_roundness(rng)), _lump(size, base), cone]
        solids.append(choices[rng.integers(3)])
        top += 0.95 * height
    return solids


def _assembly(rng: Generator) -> list[np.ndarray]:
    """A slab with knobs, blocks or a ring on it."""
    size = np.array([1, *rng.uniform(0.15, 1, 2) * [1, 0.6]])
    solids = [_block(size, roundness=_any_roundness(rng))]
    knob, roundness = rng.uniform(0.1, 0.3, 3), _any_roundness(rng)
    for position in rng.permutation(_CORNERS)[: rng.integers(1, 5)] * size[:2] / 4:
        solids.append(_block(knob[[0, 0, 2]], (*position, size[2]), roundness))
    ring = _arc(0.3, 0.05, 2 * np.pi) + np.array([0.7, 0, 0.05])
    return [*solids, ring] if rng.random() < 0.25 else solids


def _fruit(rng: Generator) -> list[np.ndarray]:
    """Anything from a ball to a pear on its side. It shows that some images tell little."""
    body = _lump(np.exp(rng.normal(0, rng.choice([0.01, 0.15]), 3)))
    top = body[..., 2].max()
    extras = [_block((0.03, 0.03, 0.15), (0, 0, 0.95 * top)), _lump([0.6] * 3, (0.45, 0, 0.1))]
    return [body, *(extra for extra in extras if rng.random() < 0.25)]


_KINDS: dict[str, Callable[[Generator], list[np.ndarray]]] = {
    "vessel": _vessel,
    "package": _package,
    "furniture": _furniture,
    "tool": _tool,
    "bottle": _bottle,
    "vehicle": _vehicle,
    "assembly": _assembly,
    "stack": _stack,
    "fruit": _fruit,
}
