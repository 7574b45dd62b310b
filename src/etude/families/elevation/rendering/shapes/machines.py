"""Vehicles, buildings and gadgets."""

import numpy as np
from numpy.random import Generator

from etude.families.elevation.rendering.mesh import Part
from etude.families.elevation.rendering.shapes.solids import (
    DARK,
    ROUND,
    any_roundness,
    arc,
    around,
    ball,
    block,
    box,
    disc,
    lathe,
    loft,
    maybe,
    moved,
    paired,
    part,
    pitched,
    spun,
    tube,
)


def car(rng: Generator) -> list[Part]:
    """From a sports car to a van."""
    u, half, wheel = rng.uniform, rng.uniform(0.95, 1.35), rng.uniform(0.16, 0.25)
    waist, soft = u(0.42, 0.6), u(0.2, 0.6)
    along = half * np.array([-1, -0.95, -0.7, 0, 0.45, 0.8, 0.96, 1])
    tops = waist * np.array([0.75, u(0.85, 1), 1, 1, 1, u(0.8, 0.97), u(0.65, 0.85), 0.6])
    body = [loft(along, [0.7, 0.92, 1, 1, 1, 0.97, 0.85, 0.65], 0.5 * wheel, tops, soft)]
    rear, front, roof = -half * u(0.5, 0.95), half * u(0.3, 0.65), waist + u(0.18, 0.4)
    corners = np.array([rear, rear + u(0.05, 0.45), front - u(0.15, 0.4), front])
    heights, sill = np.array([waist, roof, roof, waist]) - 0.02, waist - 0.15
    glass = [loft(corners, [0.86, 0.8, 0.8, 0.88], sill, heights, 0.3)]
    if rng.random() < 0.88:
        body.append(loft(corners[1:3], 0.78, roof - 0.06, roof + 0.01, 0.5))
        feet = [rear, corners[1:3].mean(), front]
        for low, high in zip(feet, [corners[1], feet[1], corners[2]], strict=True):
            body.append(paired(tube([(low, 0.42, waist - 0.05), (high, 0.36, roof - 0.03)], 0.03)))
    else:
        glass = [pitched(box((0.03, 0.8, 0.25), (front, 0, waist)), 0.1)]
        glass.append(box((0.9, 0.75, 0.04), (front - 0.6, 0, waist)))
    tyres, hubs = _wheels(half * np.array([-0.6, 0.62]), wheel, 0.51)
    lamps = paired(*(ball((0.1, 0.2, 0.09), (x * half, 0.28, 0.62 * waist)) for x in (-0.97, 0.96)))
    tint = np.array([0.9, 1, 1.1]) * u(0.08, 0.45)
    return [part(*body), part(hubs, lamps), part(*glass, color=tint), part(tyres, color=DARK)]


def truck(rng: Generator) -> list[Part]:
    """A lorry, a digger or a locomotive."""
    u, half, wheel = rng.uniform, rng.uniform(0.8, 1.6), rng.uniform(0.18, 0.38)
    deck, cab, at = 1.5 * wheel, u(0.6, 1), half * rng.choice([-0.6, 0.1, 0.7])
    body = [box((2 * half, 0.85, 0.15), (0, 0, deck))]
    body.append(ball((0.7, 0.9, cab), (at, 0, deck + cab / 2), 0.2))
    panes = [
        box(size, (at, 0, deck + 0.68 * cab)) for size in [(0.71, 0.7, 0.25), (0.5, 0.91, 0.25)]
    ]
    loads = [
        box((1.3 * half, u(0.6, 1), tall := u(0.3, 1.1)), (0, 0, tall / 2)),
        moved(pitched(disc(0.38, 1.3 * half), np.pi / 2), 0.65 * half, 0, 0.4),
    ]
    load = [moved(loads[rng.integers(2)], -np.copysign(0.35 * half, at - 0.2), 0, deck)]
    boom = [(at, 0, deck + 0.3), (half, 0, u(1, 2)), (half + u(0.3, 1), 0, u(0.2, 1))]
    load += maybe(rng, 0.3, tube(boom, 0.09, smooth=False))
    load += maybe(rng, 0.4, disc(u(0.04, 0.14), cab + 0.2, (0.6 * half, 0, deck)))
    tyres, hubs = _wheels(np.linspace(-0.65, 0.65, rng.integers(2, 5)) * half, wheel, 0.58)
    return [part(*body), part(*load, hubs), part(tyres, *panes, color=DARK)]


def bicycle(rng: Generator) -> list[Part]:
    """With thick tubes it is a motorcycle."""
    u, bulk = rng.uniform, rng.random() ** 2
    ring = arc(u(0.25, 0.36), 0.025 + 0.07 * bulk, 2 * np.pi)
    spokes = around(box((0.3, 0.012, 0.012), (0.15, 0, 0)), 9)
    tyres, spokes = (
        np.concatenate([moved(solid[..., [0, 2, 1]], x) for x in (-0.55, 0.55)])
        for solid in (ring, spokes)
    )
    saddle, stem, crank = (-0.25, 0, u(0.4, 0.6)), (0.35, 0, 0.6), (-0.1, 0, 0)
    bars: list[tuple[tuple[float, ...], ...]] = [
        (saddle, crank),
        (crank, stem),
        (saddle, stem),
        ((-0.55, 0, 0), saddle),
    ]
    bars += [((0.55, 0, 0), stem), ((0.33, -0.28, 0.68), (0.33, 0.28, 0.68))]
    frame = [tube(ends, 0.02 + 0.03 * bulk) for ends in bars]
    frame += [
        ball(bulk * u(0.25, 0.5, 3) * [2, 1, 1], (x, 0, u(0.1, 0.45))) for x in (-0.3, 0, 0.2)
    ]
    return [part(*frame, spokes), part(tyres, ball((0.35, 0.18, 0.09), saddle), color=DARK)]


def craft(rng: Generator) -> list[Part]:
    """A boat or an aeroplane."""
    u, along = rng.uniform, np.linspace(-1, 1, 9)
    if rng.random() < 0.4:
        girth = u(0.12, 0.3) * np.array([0.2, 0.4, 0.6, 0.85, 1, 1, 1, 0.8, 0.25])
        wing = ball((u(0.3, 0.6), u(1.6, 2.6), 0.06), roundness=0.5)
        wing[..., 0] -= u(0, 0.6) * np.abs(wing[..., 1])
        wings = [
            moved(wing, 0.25),
            moved(0.4 * wing, -0.8),
            *maybe(rng, 0.3, moved(wing, 0.3, 0, 0.4)),
        ]
        fin, canopy = (
            ball((0.3, 0.04, 0.5), (-0.85, 0, 0.2)),
            ball((0.5, 0.2, 0.2), (0.4, 0, girth[5])),
        )
        engines = paired(ball((0.35, 0.15, 0.15), (0.25, 0.4, -0.12), 0.6))
        hull = loft(along, 2 * girth, -girth, girth, ROUND)
        return [part(hull, fin), part(*wings), part(canopy, engines)]
    beam = u(0.45, 0.8) * np.array([u(0.2, 0.8), 0.85, 1, 1, 1, 0.95, 0.8, 0.5, 0.05])
    sheer = u(0.2, 0.35) + u(0, 0.2) * along**2
    hull = loft(along, beam, 0.15 * along**4, sheer, 0.4)
    decks = [
        box(
            (1.1 / level, 0.7 * beam[3] / level**0.5, 0.16),
            (-0.3, 0, sheer[3] + 0.15 * level - 0.1),
        )
        for level in range(1, rng.integers(2, 5))
    ]
    rigging = []
    for x in np.linspace(-0.8, 0.8, rng.integers(3, 6))[1:-1]:
        top = u(0.7, 1.7)
        rigging += [tube([(x, 0, 0.2), (x, 0, top)], 0.02), tube([(x, 0, top), (1, 0, 0.3)], 0.006)]
        sail = np.array([[(x, 0, top), (x, 0, 0.5), (x - 0.6, 0.1, 0.5)]])
        yards = [
            ball((0.05, 0.6, u(0.04, 0.35)), (x + 0.03, 0, top * z), 0.3) for z in (0.55, 0.85)
        ]
        decks += [[], [sail], yards][rng.integers(3)]
    return [part(hull), part(*decks), part(*rigging)]


def building(rng: Generator) -> list[Part]:
    """Wings and towers, with roofs and windows."""
    u, walls, roofs, windows = rng.uniform, [], [], []
    for _ in range(rng.integers(1, 4)):
        (length, width, height), (x, y) = u(0.35, 1.3, 3), u(-0.5, 0.5, 2)
        walls.append(box((length, width, height), (x, y, height / 2)))
        gable = spun(lathe([0.78, rng.choice([0, 0, 0.7])], [0, u(0.05, 0.6)], sides=4), np.pi / 4)
        gable[..., 0] = np.sign(gable[..., 0]) * 0.55 if rng.random() < 0.3 else gable[..., 0]
        roofs.append(moved(gable * [length, width, 1], x, y, height))
        for z in np.arange(0.2, height - 0.1, 0.3):
            for side in (-0.25, 0.25):
                windows.append(box((length + 0.01, 0.1, 0.14), (x, y + side * width, z)))
                windows.append(box((0.1, width + 0.01, 0.14), (x + side * length, y, z)))
    return [part(*walls), part(*roofs), part(*windows)]


def gadget(rng: Generator) -> list[Part]:
    """Blocks, barrels and pipes that grow out of each other: a camera, a drill or an engine."""
    u, size = rng.uniform, rng.uniform(0.3, 1, 3)
    groups: list[list[np.ndarray]] = [
        [block(size, (0, 0, -size[2] / 2), any_roundness(rng))],
        [],
        [],
    ]
    hosts = [(np.zeros(3), size)]
    for _ in range(rng.integers(3, 14)):
        (centre, room), axis = hosts[rng.integers(len(hosts))], rng.integers(3)
        offset = u(-0.35, 0.35, 3) * (rng.random(3) < 0.6)
        offset[axis] = 0.5 if axis == 2 else rng.choice([-0.5, 0.5])
        at, size = centre + offset * room, room.mean() * u(0.15, 0.8, 3)
        barrel = np.roll(disc(size[0] / 2, 2 * size[2], (0, 0, -size[2])), axis + 1, axis=-1) + at
        pipe = tube([at, at + rng.normal(0, 0.3, 3) + offset, centre], 0.08 * size[0] + 0.01)
        solid = [box(size, at), ball(size, at, u(0.2, 1)), barrel, barrel, pipe][rng.integers(5)]
        groups[rng.integers(3)].append(paired(solid) if rng.random() < 0.5 else solid)
        hosts.append((at, size))
    return [part(*group) for group in groups if group]


def _wheels(places: np.ndarray, radius: float, track: float) -> tuple[np.ndarray, ...]:
    """The tyres and the hubs."""
    tyre = lathe(radius * np.array([0.8, 1, 1, 0.8]), [-0.2, -0.17, -0.02, 0.01], sides=16)
    hub = lathe([0.62 * radius, 0.2 * radius], [0.012, 0.03], sides=12)
    return tuple(
        paired(*(moved(solid[..., [0, 2, 1]], x, track, radius) for x in places))
        for solid in (tyre, hub)
    )
