"""Angles that wrap and quaternions that change sign, which are not jumps of the robot."""

from collections.abc import Sequence

import numpy as np


def make_continuous(episodes: Sequence[np.ndarray]) -> None:
    """In place, within each episode, (time, width), and from one to the next."""
    for first in quaternions(episodes):
        reference = episodes[0][:1, first : first + 4].copy()
        for part in (values[:, first : first + 4] for values in episodes):
            agreement = (part * np.concatenate([reference, part[:-1]])).sum(1)
            part *= np.where(agreement < 0, -1, 1).cumprod()[:, None]
    ranges = np.array([np.ptp(values, axis=0) for values in episodes])
    jumps = np.array([np.abs(np.diff(values, axis=0)).max(0, initial=0) for values in episodes])
    for turn in (2 * np.pi, 360):
        for at in np.flatnonzero(((jumps > 0.96 * turn) & (ranges <= 1.001 * turn)).any(0)):
            curves = [np.unwrap(values[:, at], period=turn) for values in episodes]
            middles = np.array([curve.mean() for curve in curves]) / turn
            centre = np.angle(np.exp(2j * np.pi * middles).mean()) / (2 * np.pi)
            for values, curve, middle in zip(episodes, curves, middles, strict=True):
                values[:, at] = curve - turn * round(middle - centre)


def quaternions(episodes: Sequence[np.ndarray]) -> list[int]:
    """The first of each four dimensions that have unit length in nearly all steps."""
    squares = np.square(np.concatenate([values[:100] for values in episodes[:20]]))
    firsts: list[int] = []
    for first in range(squares.shape[1] - 3):
        is_free = not firsts or first >= firsts[-1] + 4
        if is_free and np.mean(np.abs(squares[:, first : first + 4].sum(1) - 1) < 1e-3) > 0.7:
            firsts.append(first)
    return firsts
