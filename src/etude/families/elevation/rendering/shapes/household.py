"""Simple household things. Paused runs draw these again, so they must not change."""

import numpy as np
from numpy.random import Generator

from etude.families.elevation.rendering.shapes.solids import (
    CORNERS,
    ROUND,
    any_roundness,
    arc,
    block,
    lathe,
    lump,
    spun,
)


def vessel(rng: Generator) -> list[np.ndarray]:
    """Anything from a plate to a mug."""
    height, foot = np.exp(rng.uniform(-1.8, 1.1)), rng.uniform(0.4, 1)
    rise = np.linspace(0, 1, 8)
    radii, heights = foot + (1 - foot) * rise ** rng.uniform(0.4, 1.2), height * rise
    inside = radii[::-1] - rng.uniform(0.03, 0.1), heights[::-1].clip(0.05)
    roundness = rng.choice([ROUND, ROUND, ROUND, 0.2])
    solids = [lathe(np.r_[radii, inside[0]], np.r_[heights, inside[1]], roundness)]
    if height > 1.2 and rng.random() < 0.6:
        handle = arc(0.3 * height, 0.09, 3.8)[..., [0, 2, 1]]
        solids.append(handle + np.array([radii[4], 0, 0.55 * height]))
    elif height < 1 and rng.random() < 0.3:
        solids.append(lump((1.6, 0.25, 0.12), (1.7, 0, height - 0.12), 0.4))
    return solids


def bottle(rng: Generator) -> list[np.ndarray]:
    height, neck, rise = rng.uniform(2, 6), rng.uniform(0.25, 0.7), np.linspace(0, 1, 16)
    shoulder = 1 / (1 + np.exp((rise - rng.uniform(0.55, 0.85)) * rng.uniform(10, 30)))
    bulge = 1 + rng.uniform(0, 0.2) * np.sin(rise * rng.uniform(2, 8))
    body = lathe((neck + (1 - neck) * shoulder) * bulge, height * rise, rng.choice([0.5, 1]))
    cap = block((2.2 * neck, 2.2 * neck, rng.uniform(0.2, 0.6)), (0, 0, height), ROUND)
    return [body * [1, rng.choice([0.6, 1]), 1], cap]


def package(rng: Generator) -> list[np.ndarray]:
    """A box or a can."""
    roundness, (depth, height) = any_roundness(rng), np.exp(rng.uniform(-1.2, 0.7, 2))
    size = np.array([1, 1 if roundness == ROUND else depth, height])
    lid = block(size * [1.04, 1.04, 0.08], (0, 0, 0.95 * height), roundness)
    return [block(size, roundness=roundness), lid][: rng.integers(1, 3)]


def furniture(rng: Generator) -> list[np.ndarray]:
    """A table, a chair or shelves."""
    (depth, height), leg = rng.uniform(0.5, 1.2, 2), rng.uniform(0.04, 0.12)
    feet = CORNERS * [0.5 - leg, depth / 2 - leg]
    solids = [block((leg, leg, height), (x, y, 0)) for x, y in feet]
    levels = np.linspace(height, 0.1, rng.choice([1, 1, 1, 3]))
    solids += [block((1, depth, leg), (0, 0, level)) for level in levels]
    back = block((leg, depth, rng.uniform(0.4, 1)), (0.5 - leg / 2, 0, height))
    return [*solids, back] if rng.random() < 0.4 else solids


def vehicle(rng: Generator) -> list[np.ndarray]:
    length, height, wheel = rng.uniform(1.6, 3), rng.uniform(0.3, 0.7), rng.uniform(0.35, 0.6)
    cabin = (length * rng.uniform(0.3, 0.6), 0.9, rng.uniform(0.5, 0.9))
    disc = block((wheel, wheel, 0.16), (0, 0, -0.08), ROUND)[..., [0, 2, 1]]
    return [
        lump((length, 1, height), (0, 0, wheel / 2), 0.3),
        lump(cabin, (length * rng.uniform(-0.2, 0.2), 0, (wheel + height) / 2), 0.4),
        *(disc + np.array([x, y, wheel / 2]) for x, y in CORNERS * [0.3 * length, 0.5]),
    ]


def tool(rng: Generator) -> list[np.ndarray]:
    """Something long that lies flat: a handle, and a head or a pair of jaws."""
    grip, shaft = rng.uniform(0.05, 0.2), rng.uniform(0.03, 0.08)
    handle = lump((1, grip, grip * rng.uniform(0.4, 1)), (-0.5, 0, 0), rng.uniform(0.3, 0.8))
    solids = [handle, lump((0.9, shaft, shaft * 0.7), (0.3, 0, 0), 0.3)]
    size = (*rng.uniform(0.1, 0.6, 2), rng.uniform(0.02, 0.15))
    heads = [
        block(size, (0.7, 0, 0), any_roundness(rng)),
        arc(0.15, shaft, 5) * -1 + [0.85, 0, 0],
    ]
    solids += [heads[pick] for pick in rng.permutation(2)[: rng.integers(2)]]
    if rng.random() < 0.3:
        solids += [spun(solid, 0.5) for solid in solids]
    return solids


def stack(rng: Generator) -> list[np.ndarray]:
    """Blocks, lumps and cones on top of each other, as in a lamp or a toy."""
    solids, top = [], 0.0
    for _ in range(rng.integers(2, 5)):
        width, height = rng.uniform(0.15, 1), rng.uniform(0.08, 0.7)
        size, base = np.array([width, width, height]), np.array([0, 0, top])
        cone = lathe([0.5, rng.uniform(0, 0.4)], [0, 1], any_roundness(rng)) * size + base
        choices = [block(size, base, any_roundness(rng)), lump(size, base), cone]
        solids.append(choices[rng.integers(3)])
        top += 0.95 * height
    return solids


def assembly(rng: Generator) -> list[np.ndarray]:
    """A slab with knobs, blocks or a ring on it."""
    size = np.array([1, *rng.uniform(0.15, 1, 2) * [1, 0.6]])
    solids = [block(size, roundness=any_roundness(rng))]
    knob, roundness = rng.uniform(0.1, 0.3, 3), any_roundness(rng)
    for position in rng.permutation(CORNERS)[: rng.integers(1, 5)] * size[:2] / 4:
        solids.append(block(knob[[0, 0, 2]], (*position, size[2]), roundness))
    ring = arc(0.3, 0.05, 2 * np.pi) + np.array([0.7, 0, 0.05])
    return [*solids, ring] if rng.random() < 0.25 else solids


def fruit(rng: Generator) -> list[np.ndarray]:
    """Anything from a ball to a pear on its side. It shows that some images tell little."""
    body = lump(np.exp(rng.normal(0, rng.choice([0.01, 0.15]), 3)))
    top = body[..., 2].max()
    extras = [block((0.03, 0.03, 0.15), (0, 0, 0.95 * top)), lump([0.6] * 3, (0.45, 0, 0.1))]
    return [body, *(extra for extra in extras if rng.random() < 0.25)]
