"""Random furniture around an arm, so that one model learns to reach into all sorts of it.

A goal in a shelf would take inverse kinematics. Instead the configuration is drawn first, and a
shelf, a bin or a table is built around its hand.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from etude.errors import ConfigError
from etude.families.planner.geometry.checker import Checker
from etude.families.planner.scenes.poses import about
from etude.families.planner.scenes.spec import Box

_DRAWS, _TRIES = 192, 200
_SIDEWAYS, _DOWNWARDS = 0.35, -0.8
"""The sines of the hand's elevation within which it reaches into a shelf, and below which a bin."""

Corners = tuple[tuple[float, float, float], tuple[float, float, float]]
"""Of a box, with x along the hand's heading, z up, and the origin at the fingertips."""


def draw_cluttered(plain: Checker, rng: np.random.Generator) -> tuple[Checker, np.ndarray]:
    """A scene with furniture added, and a start and a goal in it, (2, dof)."""
    scene, clearance = plain.scene, plain.scene.aimed_clearance / 2
    lower, upper = np.array([scene.lower, scene.upper])
    for _ in range(_TRIES):
        for goal, boxes in _furnished(plain, rng.uniform(lower, upper, (_DRAWS, scene.dof)), rng):
            checker = Checker(replace(scene, boxes=scene.boxes + boxes))
            # Arms mostly set out from near the middle of their range.
            spreads = rng.uniform(0.2, 1) * rng.uniform(-0.5, 0.5, (7, scene.dof))
            ends = np.array([goal, *((lower + upper) / 2 + spreads * (upper - lower))], np.float32)
            clear = checker.keeps(ends, clearance)
            if not clear[0]:
                continue
            # Little is learned where the straight line is free.
            for start in ends[1:][clear[1:]]:
                if not checker.is_free([[start, ends[0]]])[0]:
                    return checker, np.stack([start, ends[0]])
    raise ConfigError(f"No furniture fits around the arm of {scene.name}. Leave out --clutter.")


def _furnished(
    checker: Checker, goals: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, tuple[Box, ...]]]:
    """Those configurations whose hand points outwards or down, each with its furniture."""
    chain = checker.chain
    goals = goals[checker.clearance(goals, 2 * checker.touch) > checker.touch]
    frames = chain.frames(goals)
    # The hand is what the last joint turns, and it points along that joint's axis.
    hand = chain.spheres[
        chain.solid[chain.links["frame"][chain.link_of[chain.solid]] == len(chain.slides)]
    ]
    sign = math.copysign(1, hand[:, 2].sum())
    approaches = sign * frames[:, -1, :, 2]
    tips = frames[:, -1, :, 3] + (sign * hand[:, 2] + hand[:, 3]).max(initial=0) * approaches
    outwards = tips - frames[:, 1, :, 3]
    # Sizes are for an arm that reaches a metre.
    unit = float(chain.spheres[:, 4:].max(axis=0)[~chain.slides].max(initial=0.1)) / 1.25
    for goal, tip, approach, outward in zip(goals, tips, approaches, outwards, strict=True):
        if np.hypot(*outward[:2]) < 0.35 * unit:
            continue
        if approach[2] < _DOWNWARDS:
            corners, heading = _bin(rng) if rng.random() < 0.6 else _table(rng), outward
        elif abs(approach[2]) < _SIDEWAYS and approach @ outward > 0.4 * np.linalg.norm(outward):
            corners, heading = _shelf(rng) if rng.random() < 0.7 else _table(rng), approach
        else:
            continue
        yaw = math.atan2(heading[1], heading[0]) + rng.normal(0, 0.2)
        low, high = unit * np.array(corners).transpose(1, 0, 2)
        centers = tip + (low + high) / 2 @ about(2, yaw)[:3, :3].T
        turn = (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))
        rows = zip(centers.tolist(), (high - low).tolist(), strict=True)
        yield goal, tuple(Box(center=tuple(c), size=tuple(s), quaternion=turn) for c, s in rows)


def _shelf(rng: np.random.Generator) -> list[Corners]:
    """Boards below and above the hand, perhaps with sides, and perhaps with a lip at the front."""
    front, back, board = -rng.uniform(0.05, 0.45), rng.uniform(0.05, 0.4), rng.uniform(0.01, 0.04)
    left, right = rng.uniform(0.15, 0.6, 2) * [-1, 1]
    floor, ceiling = -rng.uniform(0.05, 0.2), rng.uniform(0.1, 0.35)
    levels = [floor - board + n * (ceiling - floor + board) for n in range(-rng.integers(2), 3)]
    levels = levels[: len(levels) - rng.integers(2)]
    boxes = [((front, left, z), (back, right, z + board)) for z in levels]
    if rng.random() < 0.7:
        boxes += [((front, y, levels[0]), (back, y + board, levels[-1])) for y in (left, right)]
    if rng.random() < 0.3:
        boxes.append(((front - board, left, floor), (front, right, floor + rng.uniform(0.02, 0.1))))
    return boxes + _items(rng, (front, left), (back, right), floor)


def _bin(rng: np.random.Generator) -> list[Corners]:
    """Four walls and a floor. With a roof above its rim, it is entered from the side."""
    x, y = rng.uniform(0.15, 0.4, (2, 2)) * [-1, 1]
    floor, rim, board = -rng.uniform(0.02, 0.15), rng.uniform(0.05, 0.4), rng.uniform(0.01, 0.04)
    boxes = [((x[0], y[0], floor - board), (x[1], y[1], floor))]
    boxes += [((at, y[0], floor), (at + board, y[1], rim)) for at in x]
    boxes += [((x[0], at, floor), (x[1], at + board, rim)) for at in y]
    if rng.random() < 0.3:
        roof = rim + rng.uniform(0.25, 0.5)
        boxes.append(((x[0], y[0], roof), (x[1], y[1], roof + board)))
    return boxes


def _table(rng: np.random.Generator) -> list[Corners]:
    front, back, top = -rng.uniform(0.05, 0.4), rng.uniform(0.2, 0.6), -rng.uniform(0.02, 0.15)
    left, right = rng.uniform(0.2, 0.9, 2) * [-1, 1]
    board = ((front, left, top - 0.04), (back, right, top))
    return [
        board,
        *_items(rng, (front, -0.4), (0.3, 0.4), top),
        *_items(rng, (front, left), (back, right), top),
    ]


def _items(
    rng: np.random.Generator, low: tuple[float, float], high: tuple[float, float], floor: float
) -> list[Corners]:
    """Things that stand on a surface, but not where the hand is."""
    drawn = rng.uniform((*low, 0.02, 0.05), (*high, 0.06, 0.3), (rng.integers(4), 4))
    return [
        ((x - half, y - half, floor), (x + half, y + half, floor + height))
        for x, y, half, height in drawn
        if abs(y) > 0.1 + half or x > half
    ]
