"""The kinds of built-in object, and how often each comes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from etude.families.elevation.config import Style
from etude.families.elevation.rendering.mesh import Mesh, Part
from etude.families.elevation.rendering.shapes import household, interior, machines, organic
from etude.families.elevation.rendering.shapes.solids import (
    ROUND,
    SQUARE,
    lathe,
    moved,
    part,
    spun,
    warped,
)

Kind = Callable[[Generator], list[Part] | list[np.ndarray]]

_MOST_TRIANGLES = 20_000
"""Of an arrangement."""


def generate_mesh(number: int, seed: int, style: Style) -> Mesh:
    """One of endlessly many objects. The kinds take turns."""
    rng = np.random.default_rng([seed, number])
    parts = _parts(_kind_of(number, style), rng)
    if style == "photo":
        # All kinds come in all proportions, or a flat one would pass for one seen from higher up.
        stretch = np.exp(rng.normal(0, 0.08, 2))[[0, 0, 1]]
        parts = [replace(each, corners=each.corners * stretch) for each in parts]
    return Mesh(parts)


def name_of(number: int, seed: int, style: Style) -> str:
    return f"{_kind_of(number, style).__name__}-{seed}-{number}"


def arrangement(rng: Generator) -> list[Part]:
    """Things that belong together on one floor: in rows, in a ring or in a huddle."""
    u, layout = rng.uniform, rng.integers(3)
    if layout == 0:
        spots = np.indices(rng.integers([2, 2], [5, 4]).tolist()).reshape(2, -1).T * u(1.05, 1.6)
    elif layout == 1:
        angles = np.linspace(0, u(3.5, 5.5), rng.integers(3, 8))
        spots = np.r_[np.column_stack([np.cos(angles), np.sin(angles)]) * u(0.8, 1.3), [[0, 0]]]
    else:
        spots = rng.permutation(np.indices((3, 3)).reshape(2, -1).T)[: rng.integers(3, 8)] * 0.8
        spots += rng.normal(0, 0.15, spots.shape)
    is_alike = rng.random() < (0.8 if layout == 0 else 0.2)
    models = [_any_object(rng) for _ in range(1 if is_alike else 3)]
    parts: list[Part] = []
    for number, spot in enumerate(spots):
        size, turn = (1, 0) if is_alike else (u(0.7, 1.5), u(0, 7))
        parts += _placed(models[number % len(models)], size, turn, *spot)
        if number > 2 and sum(len(each.corners) for each in parts) > _MOST_TRIANGLES:
            break
    return parts


def diorama(rng: Generator) -> list[Part]:
    """Something on a plinth, in a dish or on a patch of ground."""
    u, radius = rng.uniform, rng.uniform(0.4, 1)
    depth, rim = radius * u(0.04, 0.45), rng.choice([0, u(0, 0.12)])
    radii = radius * np.array([u(0.6, 1.05), 1, 1, u(0.88, 0.96), 0.86, 0.6, 0.3])
    base = lathe(radii, [-depth, -depth / 3, rim, rim, 0, 0, 0], rng.choice([ROUND, ROUND, SQUARE]))
    base = warped(base, rng, rng.choice([0, 0, 0.006]), 8)
    return [part(base[:320]), part(base[320:]), *_placed(_any_object(rng), u(0.8, 1.2), u(0, 7))]


def _parts(kind: Kind, rng: Generator) -> list[Part]:
    return [each if isinstance(each, Part) else Part(each) for each in kind(rng)]


def _any_object(rng: Generator) -> list[Part]:
    """Standing on the origin, and about 1 across."""
    parts = _parts(_SINGLE[rng.integers(len(_SINGLE))], rng)
    corners = np.concatenate([each.corners for each in parts]).reshape(-1, 3).T.copy()
    low, high = corners.min(axis=1), corners.max(axis=1)
    foot, size = np.r_[(low + high)[:2] / 2, low[2]], ((high - low) * [1, 1, 0.6]).max()
    return [replace(each, corners=(each.corners - foot) / size) for each in parts]


def _placed(parts: list[Part], size: float, turn: float, x: float = 0, y: float = 0) -> list[Part]:
    return [replace(each, corners=moved(spun(size * each.corners, turn), x, y)) for each in parts]


def _kind_of(number: int, style: Style) -> Kind:
    kinds = _PLAIN if style == "plain" else _PHOTO
    return kinds[number % len(kinds)]


_PLAIN: list[Kind] = [
    *(household.vessel, household.package, household.furniture, household.tool, household.bottle),
    *(household.vehicle, household.assembly, household.stack, household.fruit),
]
_SINGLE: list[Kind] = [
    *(organic.animal, interior.seat, interior.cup, machines.car, organic.produce, organic.figure),
    *(interior.cabinet, interior.pot, interior.stand, machines.gadget, machines.craft),
    *(household.vessel, household.package, household.bottle, household.stack, household.fruit),
    *(organic.plant, interior.table, machines.building, machines.truck, organic.bird, organic.shoe),
]
_PHOTO: list[Kind] = [
    *_SINGLE,
    *(arrangement, diorama, machines.bicycle, household.tool, household.assembly, household.tool),
    *_SINGLE[:6],
    *(arrangement, diorama, organic.animal, interior.seat, organic.produce, machines.gadget),
    arrangement,
]
