"""Furniture, appliances and crockery."""

import numpy as np
from numpy.random import Generator

from etude.families.elevation.rendering.mesh import Part
from etude.families.elevation.rendering.shapes.solids import (
    CORNERS,
    ROUND,
    SQUARE,
    arc,
    around,
    ball,
    block,
    box,
    disc,
    lathe,
    lump,
    maybe,
    moved,
    paired,
    part,
    pitched,
    tube,
)


def seat(rng: Generator) -> list[Part]:
    """A chair, an armchair, a sofa or a stool."""
    u, places = rng.uniform, rng.choice([1, 1, 1, 1, 2, 3])
    padding, soft = rng.choice([0.08, 0.16, 0.25, 0.4]), u(0.2, 0.7)
    width, height, tall = places * u(0.9, 1.25), u(0.7, 1) - 1.2 * padding, u(0.6, 1.4)
    half, level, rail = width / 2, height + padding, u(0.025, 0.06)
    middles = (np.arange(places) + 0.5) * width / places - half
    pads = [
        ball((1.05, width / places, padding), (0, y, level - padding / 2), soft) for y in middles
    ]
    frame = [_legs(rng, 1, width, height), box((0.96, 0.96 * width, 0.1), (0, 0, height - 0.03))]

    size, lean = (0.7 * padding + 0.04, width / places, tall * u(0.55, 1)), u(0, 0.35)
    rests = [
        ball(size, (0, y, tall - size[2] / 2), u(0.2, 0.9) if places == 1 else soft)
        for y in middles
    ]
    edge = [(0, half - rail, 0), (0, half - rail, tall), (0, 0, tall * u(1, 1.2))]
    rails = [paired(tube(edge, rail, smooth=rng.random() < 0.6))]
    if padding < 0.2 and rng.random() < 0.5:
        spindles = np.linspace(-half, half, rng.integers(4, 8) * places)[1:-1]
        rests = [box((0.05, width, 0.15), (0, 0, tall - 0.08))]
        rails += [box((0.03, 0.06, tall), (0, y, tall / 2)) for y in spindles]
    if rng.random() < 0.88:
        pads += [moved(pitched(solid, lean), -0.46, 0, level - 0.08) for solid in rests]
        frame += [moved(pitched(solid, lean), -0.5, 0, level - 0.08) for solid in rails]
        elbow = level + u(0.25, 0.45)
        bolster = ball((1.1, u(0.15, 0.35), elbow - height), (0, half, (elbow + height) / 2), soft)
        bend = [(-0.55, half, elbow), (0.42, half + 0.05, elbow), (0.35, half - rail, height)]
        if padding > 0.2 and rng.random() < 0.7:
            pads.append(paired(bolster))
        else:
            frame += maybe(rng, 0.6, paired(tube(bend, 1.2 * rail)))
    return [part(*pads), part(*frame)]


def table(rng: Generator) -> list[Part]:
    """With a headboard and a mattress, it is a bed."""
    u, width = rng.uniform, rng.uniform(1, 2.2)
    height, roundness = u(0.3, 1.2), rng.choice([SQUARE, SQUARE, 0.3, ROUND])
    width = 1 if roundness == ROUND and rng.random() < 0.8 else width
    inset = 1 - 0.3 * roundness
    legs = [_legs(rng, inset, inset * width, height)]
    legs += maybe(rng, 0.3, box((0.9 * inset, 0.9 * inset * width, 0.03), (0, 0, height * 0.3)))
    top = [block((1, width, u(0.03, 0.12)), (0, 0, height), roundness)]
    if height < 0.55 and roundness < ROUND:
        legs.append(box((1, 0.06, 0.6), (0, width / 2, height + 0.25)))
        top.append(ball((1, width, 0.25), (0, 0, height + 0.15), 0.2))
        top.append(ball((0.6, 0.3, 0.14), (0, width / 2 - 0.25, height + 0.3), 0.6))
    return [part(*top), part(*legs)]


def cabinet(rng: Generator) -> list[Part]:
    """Drawers, shelves, an open crate or an appliance."""
    u, (depth, height) = rng.uniform, np.exp(rng.uniform([-1.1, -0.9], [0.1, 0.8]))
    rows, columns, wall = int(rng.integers(1, 5)), int(rng.integers(1, 4)), u(0.02, 0.05)
    cell = np.array([0, 1 / columns, height / rows])
    cells = (np.indices((1, columns, rows)).reshape(3, -1).T + 0.5) * cell + [depth / 2, -0.5, 0]
    sides, middle = paired(box((depth, wall, height), (0, 0.5, height / 2))), (0, 0, height / 2)
    rear, style = box((wall, 1, height), (-depth / 2, 0, height / 2)), rng.random()
    if style < 0.15:
        walls = [sides, rear, moved(rear, depth), box((depth, 1, wall), (0, 0, 0))]
        return [part(*walls)]
    if style < 0.35:
        boards = [box((depth, 1, wall), (0, 0, z)) for z in np.linspace(0, height, rows + 1)]
        books = [box(cell * u(0.3, 0.9, 3) + [0.7 * depth, 0, 0], at * [0, 1, 1]) for at in cells]
        return [part(sides, *maybe(rng, 0.7, rear), *boards), part(*books[:: rng.integers(1, 4)])]
    rounded = ball((depth, 1, height), middle, 0.2)
    body = maybe(rng, 0.3, rounded) or [box((depth, 1, height), middle)]
    fronts = [box(cell * u(0.8, 0.95) + [wall, 0, 0], at) for at in cells if rng.random() < 0.85]
    knob = rng.choice([0.05, 0.5 / columns]), rng.choice([0.03, 0.05])
    trim = [box((0.1, *knob), at) for at in cells]
    trim += maybe(rng, 0.4, box((depth + 0.06, 1.06, wall), (0, 0, height)))
    trim += maybe(rng, 0.4, moved(_legs(rng, depth, 1, 0.15), z=-0.15))
    dial = pitched(disc(min(0.35, 0.35 * height), 0.06), -np.pi / 2)
    trim += maybe(rng, 0.2, moved(dial, depth / 2, 0, height / 2))
    return [part(*body), part(*fronts or trim), part(*trim)]


def cup(rng: Generator) -> list[Part]:
    """A cup or a mug, perhaps filled, and perhaps on its saucer."""
    u, rise = rng.uniform, np.linspace(0, 1, 9) ** 1.5
    height, foot = u(1, 2.5), rng.choice([u(0.35, 0.7), u(0.7, 1.05)])
    radii = foot + (1 - foot) * (1 - (1 - rise) ** u(1, 4)) + u(-0.05, 0.1) * rise**6
    heights, inner = height * rise, radii - u(0.04, 0.1)
    outside = lathe(np.r_[radii, inner[-1]], np.r_[heights, height])[:-80]  # Without its lid.
    inside = [lathe(inner, heights.clip(0.08))[:-80]]
    reach, grip = u(0.45, 0.8), height * np.array([0.85, u(0.85, 1.05), u(0.4, 0.6), 0.25])
    out = np.interp(grip, heights, radii) + reach * np.array([-0.05, 1, 1, -0.05])
    body = [outside, *maybe(rng, 0.85, tube(np.column_stack([out, 0 * out, grip]), u(0.06, 0.12)))]
    dish = u(1.4, 1.9) * np.array([0.4, 0.75, 1, 0.98, 0.7, 0.4])
    body += maybe(rng, 0.35, lathe(dish, [-0.1, 0, 0.22, 0.25, 0.07, 0]))
    filling = maybe(rng, 0.15, disc(inner[-2], 0.01, (0, 0, heights[-2])))
    glaze = [u(0.85, 0.95)] * 3 if rng.random() < 0.35 else None
    return [part(*body), part(*inside, color=glaze), *map(part, filling)]


def pot(rng: Generator) -> list[Part]:
    """Anything turned: a vase, a goblet, a kettle, a chess piece or a hydrant."""
    u, knots = rng.uniform, rng.uniform(0.15, 1, rng.integers(3, 9))
    rise, height = np.linspace(0, 1, 24), u(1, 4)
    radii = np.interp(rise, np.linspace(0, 1, len(knots)), knots)
    radii = np.convolve(np.pad(radii, 2, "edge"), np.ones(5) / 5, "valid")
    radii += u(0, 0.1) * (rng.random(24) < 0.15)
    heights, lip = height * rise, radii[-1]
    body = lathe(
        np.r_[radii, 0.85 * lip, 0.7 * lip], np.r_[heights, height, 0.8 * height], sides=28
    )
    lid = lathe(lip * np.array([1.05, 0.8, 0.15, 0.25, 0.1]), height + np.arange(5) / 10, sides=20)
    low, high = (radii[6], 0, heights[6]), (radii[19], 0, heights[19])
    handle = tube([low, (1.4, 0, heights[9]), (1.5, 0, heights[21]), high], u(0.05, 0.1))
    spout = tube([low, (1.3, 0, heights[8]), (1.55, 0, height * 0.9)], [0.25, 0.14, 0.08])
    bail = moved(pitched(arc(lip, 0.05, np.pi)[..., [0, 2, 1]], np.pi / 2), z=height)
    extras = maybe(rng, 0.35, handle) + maybe(rng, 0.2, spout * [-1, 1, 1]) + maybe(rng, 0.15, bail)
    return [part(body, *extras), *map(part, maybe(rng, 0.4, lid))]


def stand(rng: Generator) -> list[Part]:
    """Something on a thin pole: a lamp, a fan, a parasol or a music stand."""
    u, height, pole = rng.uniform, rng.uniform(0.6, 2), rng.uniform(0.015, 0.045)
    tripod = around(tube([(0, 0, u(0.1, 0.5)), (u(0.3, 0.5), 0, 0)], pole), rng.integers(3, 6))
    base = maybe(rng, 0.5, tripod) or [disc(u(0.2, 0.4), u(0.03, 0.1))]
    top, radius = np.array([rng.choice([0, u(0, 0.6)]), 0, height]), u(0.2, 0.55)
    heads = [
        lathe([radius, radius * u(0.3, 0.9)], [0, u(0.25, 0.6)], sides=24),
        lathe([radius, 0.05], [0, u(0.02, 0.15)], sides=24),
        disc(radius, u(0.05, 0.5)),
        lump([1.4 * radius] * 3),
        box(radius * u(0.3, 2, 3), (0, 0, 0)),
    ]
    head = pitched(heads[rng.integers(len(heads))], 2 * top[0] * rng.random()) + top
    return [
        part(head),
        part(*base, tube([(0, 0, 0), (0, 0, 0.7 * height), top], pole, smooth=False)),
    ]


def _legs(rng: Generator, depth: float, width: float, height: float) -> np.ndarray:
    """Square, turned, curved or splayed ones, or a pedestal."""
    u, style, thick = rng.uniform, rng.random(), rng.uniform(0.025, 0.06)
    x, y = depth / 2 - thick, width / 2 - thick
    if style < 0.15 and width < 1.4:
        star = around(tube([(0, 0, 0.12), (0.5, 0, 0.03)], thick), rng.integers(3, 6))
        foot = maybe(rng, 0.6, star) or [disc(0.35, 0.04)]
        return np.concatenate([*foot, disc(1.3 * thick, height)])
    if style < 0.45:
        leg = box((2 * thick, 2 * thick, height), (x, y, height / 2))
    elif style < 0.6:
        leg = moved(lathe(thick * u(0.6, 1.7, 8), np.linspace(0, height, 8), sides=8), x, y)
    else:
        bows = rng.choice([0, 0.06]) * np.array([0, 1, -1, 0.5]) + u(0, 0.04) * np.arange(4)
        path = np.column_stack([x + bows, y + bows, np.linspace(height, 0, 4)])
        leg = tube(path, thick * np.linspace(1.3, u(0.5, 1.2), 4))
    level = height * u(0.2, 0.5)
    bars = [box((depth, thick, thick), (0, y, level)), box((thick, width, thick), (x, 0, level))]
    corner = np.concatenate([leg, *maybe(rng, 0.3, *bars)])
    return np.concatenate([corner * [*signs, 1] for signs in CORNERS])
