"""Things that have grown, and toys that are modelled on them."""

import numpy as np
from numpy.random import Generator

from etude.families.elevation.rendering.mesh import Part, unit
from etude.families.elevation.rendering.shapes.solids import (
    DARK,
    ROUND,
    ball,
    box,
    disc,
    lathe,
    loft,
    lump,
    maybe,
    moved,
    paired,
    part,
    pitched,
    spun,
    tube,
    warped,
)

_PEEL = [(0.7, 0.85, 0.5), (0.1, 0.65, 0.65), (0.08, 0.2, 0.18)]
"""Red, green and blue, as a fruit goes from red through yellow to green."""


def animal(rng: Generator) -> list[Part]:
    """On four legs: anything from a piglet to a horse."""
    u = rng.uniform
    girth, leg, shin = u(0.17, 0.3), u(0.2, 0.7), u(0.03, 0.075)
    back, wide = leg + 0.8 * girth, u(0.7, 1)
    swell = girth * np.array([0.3, 0.75, 1, u(0.8, 1), u(0.8, 1.2), u(1, 1.2), 0.85, 0.4])
    along = [-0.62, -0.56, -0.42, -0.18, 0.05, 0.3, 0.48, 0.57]
    body = [loft(along, 2 * wide * swell, back - swell, back + np.minimum(swell, girth), 0.9)]
    feet, stride = [], u(0, 0.16)
    for x, knee in ((0.36, 0.02), (-0.42, -u(0.03, 0.14))):
        for y in (-0.55 * girth * wide, 0.55 * girth * wide):
            step = rng.normal(0, stride)
            foot = (x + step + knee / 2, 1.1 * y, 0)
            joints = [(x, 0.8 * y, back), (x, y, leg), (x + step / 2 + knee, y, leg / 2), foot]
            body.append(tube(joints, [0.6 * girth, 0.3 * girth + shin / 2, shin, shin]))
            feet.append(box((2.5 * shin, 2 * shin, 1.4 * shin), foot))

    rise, neck, skull = u(-0.4, 1.2), u(0.2, 0.6), u(0.17, 0.3) * rng.choice([1, 1, 1, 1.7])
    top = np.array([0.45 + neck * np.cos(rise), rng.normal(0, 0.06), back + neck * np.sin(rise)])
    body.append(tube([(0.33, 0, back), top], [0.85 * girth, 0.42 * skull]))
    face, ears, eyes = (
        spun(pitched(skull * solid, -0.4 - 0.5 * neck), 4 * top[1]) + top for solid in _head(rng)
    )
    tip = (-u(0.65, 1), 0, back * u(0.3, 1.5))
    tail = tube([(-0.55, 0, back + girth / 2), (-0.72, 0, back + girth / 2), tip], u(0.01, 0.06, 3))
    mane = maybe(rng, 0.3, moved(tube([(0.3, 0, back), top], 0.05), -0.08, 0, 0.75 * girth))
    return [part(*body, face, ears), part(tail, *feet, *mane), part(eyes, color=DARK)]


def figure(rng: Generator) -> list[Part]:
    """A person, a doll, a robot or a teddy bear, that stands or sits."""
    u, plump, sits = rng.uniform, rng.random() ** 1.5, rng.random() < 0.3
    width, limb, skull = 0.32 + 0.3 * plump, 0.05 + 0.06 * plump, 0.22 + u(0.2, 0.5) * plump
    hip, roundness = limb if sits else 0.85 - 0.6 * plump, rng.choice([0.2, 0.7, 0.8, ROUND])
    neck = hip + 0.58
    trunk = [ball((width * u(0.6, 1), width, 0.7), (0, 0, hip + 0.27), roundness)]
    legs, bare = [], []
    for side in (-1, 1):
        y, swing = side * width / 4, rng.normal(0, 0.1)
        foot = np.array([0.75 - 0.3 * plump, y * u(1, 3), limb] if sits else [swing, 1.3 * y, 0])
        knee = (foot + np.array([0.1, y, hip])) / 2
        legs.append(tube([(0, y, hip + 0.05), knee, foot], limb * np.array([1.6, 1.2, 0.9])))
        legs.append(ball((0.24, 2.1 * limb, 1.8 * limb), moved(foot, 0.05)))
        shoulder = np.array([0, 1.7 * y, neck - 0.1])
        elbow = shoulder + 0.3 * unit(rng.normal((0, 0.4 * side, -0.7), 0.3))
        hand = elbow + (0.3 - 0.15 * plump) * unit(rng.normal((0.4, 0, -0.4), 0.5))
        trunk.append(tube([shoulder, elbow, hand], limb * np.array([1.2, 1, 0.8])))
        bare.append(ball(2.2 * limb, hand))
    face, ears, eyes = (moved(skull * s, z=neck + 0.45 * skull) for s in _head(rng, snout=0.35))
    hat = lathe(skull * u([0.5, 0.3, 0], [0.9, 0.5, 0.4]), skull * np.array([0, 0.08, 0.5]))
    skirt = lathe([width * u(0.6, 1.1), 0.4 * width], [hip * u(0, 0.6), hip + 0.2], sides=20)
    legs += maybe(rng, 0.2, moved(hat, z=neck + 0.75 * skull)) + maybe(rng, 0.2, skirt)
    bare += [face, *maybe(rng, 1.5 * plump, ears)]
    return [part(*trunk), part(*legs), part(*bare), part(eyes, color=DARK)]


def bird(rng: Generator) -> list[Part]:
    """With a long tail it is a dinosaur, and without legs a duck."""
    u, legs = rng.uniform, rng.uniform(-0.2, 0.6)
    tail = tube([(-0.2, 0, 0), (-0.55, 0, 0.05), (-u(0.6, 1.3), 0, u(0, 0.4))], [0.24, 0.14, 0.02])
    wings = paired(ball((0.65, 0.14, 0.36), (-0.08, 0.28, 0.04)))
    trunk = pitched(np.concatenate([ball((1, 0.65, u(0.5, 0.75))), tail, wings]), u(0, 0.8))
    top, skull = np.array([u(0.25, 0.55), 0, u(0.4, 0.8)]), u(0.25, 0.55)
    neck = tube([(0.2, 0, 0.1), top], [0.22, 0.3 * skull])
    beak = tube([top, moved(top, skull * u(0.7, 1.2), 0, -0.04)], [0.3 * skull, 0.02])
    foot = ball((0.28, 0.14, 0.05), (0.06, 0.14, -0.3 - legs))
    shank = tube([(0, 0.14, -0.1), (0, 0.14, -0.3 - legs)], [0.07, 0.025])
    eyes = paired(ball(0.14 * skull, (0.28, 0.34, 0.14) * np.array(skull))) + top
    bare = [beak, paired(shank, foot)] if legs > 0 else [beak]
    return [part(trunk, neck, ball(skull, top)), part(*bare), part(eyes, color=DARK)]


def produce(rng: Generator) -> list[Part]:
    """An apple, a pear, a tomato, a pepper or a pumpkin, with its stalk."""
    u, polar = rng.uniform, np.pi * np.linspace(1, 0, 22)[:-1] ** 1.25
    is_pear = rng.random() < 0.3
    height, dimple = (u(1.15, 1.7), u(0, 0.06)) if is_pear else (u(0.7, 1.1), u(0.05, 0.4))
    narrowing = u(0.35, 0.62) if is_pear else u(-0.2, 0.05)
    radii = np.sin(polar) * (1 - narrowing / (1 + np.exp(-u(4, 7) * (np.cos(polar) - 0.1))))
    heights = height * np.cos(polar) - dimple * np.exp(-((polar / u(0.25, 0.45)) ** 2))
    body = lathe(radii, heights + 0.15 * np.exp(-(((np.pi - polar) / 0.4) ** 2)))
    ribs = np.abs(np.sin(np.arctan2(body[..., 1], body[..., 0]) * rng.integers(3, 12) / 2))
    body[..., :2] *= 1 + rng.choice([0, 0, 0.03, 0.12]) * ribs[..., None]

    top, length = np.array([0, 0, heights[-1]]), dimple + u(-0.05, 0.45)
    bend = rng.normal(0, 0.2, 3) * [length, length, 0]
    stem = [top, moved(top, z=length / 2), moved(top + bend, z=length)]
    stalk = [tube(stem, u(0.025, 0.06)), ball(0.14, (0, 0, 0.15 - height))]
    for angle in np.arange(5) * 1.26 if not is_pear and rng.random() < 0.4 else ():
        sepal = pitched(ball((u(0.3, 0.55), 0.11, 0.04), (0.2, 0, 0)), dimple + u(0, 0.4))
        stalk.append(moved(spun(sepal, angle + u(-0.3, 0.3)), z=top[2] + 0.04))
    whole = warped(np.concatenate([body, *stalk]), rng, u(0.005, 0.03), 1.2)
    whole = pitched(whole, rng.normal(0, 0.06))
    color = np.array([u(0.15, 0.35), u(0.15, 0.35), 0.08])
    peel = part(whole[: len(body)])
    if rng.random() < 0.5:  # From red to green, with a blush.
        ripeness = u(-0.3, 1) + (warped(body, rng, u(0, 0.15), 2) - body)[..., 0]
        shades = [np.interp(ripeness, [0, 0.5, 1], channel) for channel in _PEEL]
        peel = Part(peel.corners, np.stack(shades, axis=-1))
    return [peel, part(whole[len(body) :], color=color)]


def plant(rng: Generator) -> list[Part]:
    """Blades, or a crown of leaves on a stem, and most often a pot."""
    u, rim = rng.uniform, rng.uniform(0.2, 0.45)
    pot = lathe(rim * np.array([u(0.6, 1), 1, 0.9, 0.9]), [-u(0.3, 0.6), 0, 0, -0.06], sides=24)
    stem, crown = rng.choice([0, 0, u(0.3, 1.2)]), u(0.25, 0.6)
    stems, leaves = [tube([(0, 0, -0.06), (0.02, 0, stem)], 0.04)], []
    if rng.random() < 0.5:
        blade = loft(np.linspace(0, 1, 5), [0.02, 0.8, 1, 0.7, 0.02], 0, 0.01, ROUND)
        blade *= [u(0.5, 1.1), u(0.06, 0.3), 1]
        blade[..., 2] -= u(0, 0.6) * blade[..., 0] ** 2
        angles = u([0.3, 0], [1.6, 7], (rng.integers(6, 16), 2))
        leaves = [moved(spun(pitched(blade, up), turn), z=stem) for up, turn in angles]
    else:
        centres = crown * unit(rng.normal(0, 1, (7, 3))) * u(0.4, 1) + [0, 0, stem + crown]
        stems += [tube([(0.02, 0, stem), centre], [0.025, 0.008]) for centre in centres]
        spots = centres.repeat(rng.integers(8, 80), axis=0)
        spots += rng.normal(0, 0.25 * crown, spots.shape)
        leaves = [spots[:, None] + rng.normal(0, u(0.03, 0.07), (len(spots), 3, 3)) * [1, 1, 0.6]]
    green = np.array([u(0.1, 0.4), u(0.35, 0.6), u(0.05, 0.25)])
    base = maybe(rng, 0.85, pot) or [disc(0.08, 0.05, (0, 0, -0.08))]
    return [part(*base), part(*stems), part(*leaves, color=green if rng.random() < 0.7 else None)]


def shoe(rng: Generator) -> list[Part]:
    """One, or a pair. Some are boots, and some are loaves or stones."""
    u, along = rng.uniform, np.array([-0.5, -0.46, -0.3, -0.1, 0.1, 0.3, 0.44, 0.5])
    if rng.random() < 0.3:
        stone = lump(u(0.5, 1.2, 3), roundness=u(0.4, 1))
        return [part(warped(warped(stone, rng, 0.03, 2.5), rng, u(0, 0.008), 12))]
    widths = u(0.3, 0.45) * np.array([0.3, 0.7, 0.85, 0.8, 1, 1, 0.7, 0.25])
    tops = u(0.25, 0.4) * np.array([0.7, 0.95, 0.9, 1, 0.75, 0.55, 0.45, 0.3])
    shaft = lathe([0.17, 0.17, 0.14, 0.14], u(0.33, 0.8) * np.array([0.2, 1, 1, 0.6]), sides=16)
    upper = [loft(along, widths, 0, tops, 0.7), moved(shaft * [1.2, 0.8, 1], -0.26)]
    laces = [box((0.025, 0.16, 0.02), (x, 0, np.interp(x, along, tops))) for x in (0, 0.08, 0.16)]
    sole = [loft(1.03 * along, 1.08 * widths, -0.03, u(0.03, 0.08), 0.2), *laces]
    if rng.random() < 0.4:
        return [part(paired(*(moved(s, y=0.25) for s in each))) for each in (upper, sole)]
    return [part(*upper), part(*sole)]


def _head(rng: Generator, snout: float = 1) -> tuple[np.ndarray, ...]:
    """A skull of width 1 with its muzzle, its ears or horns, and its eyes and nose."""
    u, reach = rng.uniform, snout * rng.uniform(0.5, 1.2)
    muzzle = ball((1.3 * reach, *[u(0.45, 0.7)] * 2), (0.2 + 0.35 * reach, 0, -0.12), 0.8)
    ear = ball((0.16, u(0.2, 0.45), u(0.35, 0.7)), (-0.15, u(0.25, 0.5), u(0.1, 0.55)))
    horn = tube([(0, 0.25, 0.3), (0, 0.7, 0.5), (0.1, u(0.4, 0.9), u(0.7, 1.4))], [0.1, 0.08, 0.01])
    nose = box(0.14, (0.17 + reach, 0, -0.08))
    eyes = np.concatenate([paired(ball(0.14, (0.36, 0.27, 0.15))), nose])
    return np.concatenate([ball(1), muzzle]), paired(ear, *maybe(rng, 0.3 * snout, horn)), eyes
