"""Which of a fitted arm's spheres are checked against each other."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from etude.errors import ConfigError
from etude.families.planner.geometry.chain import Chain
from etude.families.planner.scenes.spec import Joint, Robot, Sphere

_POSES = 256
_SLIDING = 0.25
"""The share of poses in which two links graze, above which they slide past each other. Links that
swing into each other graze only on the way in."""


def with_pairs(robot: Robot, disabled: set[frozenset[str]]) -> Robot:
    """List the default pairs, less the disabled ones and the housings that slide past each other.

    Links on either side of a short one, such as a UR5's base and upper arm, pass within millimetres
    by design, and fitted spheres would forbid most of their poses. Those that graze the other link,
    but never by more than their excess explains, move to a link of their own that is not paired
    with it. The rest still keep the two from swinging into each other.
    """
    lower, upper = zip(*((joint.lower, joint.upper) for joint in robot.moving), strict=True)
    chain = Chain(robot, None, lower, upper)
    positions = np.random.default_rng(0).uniform(lower, upper, (_POSES, len(lower)))
    centers, frames, pairs = chain.centers(positions), chain.links["frame"], []
    beside: dict[tuple[str, int], list[str]] = defaultdict(list)
    defaults = {(a, b) for a, b, _ in chain.pairs}
    for a, b in combinations(range(len(frames)), 2):
        first, second, checked = chain.names[a], chain.names[b], (a, b) in defaults
        if frozenset((first, second)) in disabled:
            continue
        if robot.excess and frames[b] - frames[a] == 2:
            gaps = _gaps(chain, centers, a, b)
            grazing = _grazing(gaps, 2 * robot.excess)
            # A pair that always touched may do so no longer.
            checked = checked or (gaps[:, ~grazing] > 0).all(axis=1).mean() > 0.5
            for number in np.flatnonzero(grazing & checked).tolist():
                beside[second, number].append(first)
        if checked:
            pairs.append((first, second))

    spheres: dict[str, list[Sphere]] = defaultdict(list)
    parts: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for link, own in robot.spheres.items():
        for number, sphere in enumerate(own):
            others = beside.get((link, number), [])
            part = f"{link} (beside {' and '.join(others)})" if others else link
            spheres[part].append(sphere)
            parts[link][part] = others
    mounts = [
        Joint(name=part, type="fixed", parent=link, child=part)
        for link in parts
        for part in parts[link]
        if part != link
    ]
    tip = None
    with suppress(ConfigError):  # If it is ambiguous, only a pose goal needs it named.
        tip = robot.tip_link if mounts else robot.tip
    return replace(
        robot,
        tip=tip,
        joints=(*robot.joints, *mounts),
        spheres={part: tuple(own) for part, own in spheres.items()},
        self_collision=tuple(
            (one, other)
            for first, second in pairs
            for one in parts[first]
            for other, exempt in parts[second].items()
            if first not in exempt
        ),
    )


def _gaps(chain: Chain, centers: np.ndarray, a: int, b: int) -> np.ndarray:
    """From each sphere of link `b` to link `a`, (poses, spheres)."""
    first, second = chain.spheres_of(a), chain.spheres_of(b)
    squares = (centers * centers).sum(axis=2)
    products = centers[:, first] @ centers[:, second].mT
    apart = np.sqrt(abs(squares[:, first, None] + squares[:, None, second] - 2 * products))
    return (apart - chain.radii[first, None]).min(axis=1) - chain.radii[second]


def _grazing(gaps: np.ndarray, depth: float) -> np.ndarray:
    """Which spheres slide past the other link, overlapping it by no more than a depth."""
    least, deepest = gaps.min(axis=1), gaps.min(axis=0)
    slides = ((least < 0) & (least > -depth)).mean() > _SLIDING
    return slides & (deepest < 0) & (deepest > -depth)
