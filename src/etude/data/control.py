"""Whether actions are positions, differences or velocities, judged by how the state follows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from etude.data.episode import spread
from etude.data.survey import CONSTANT_RANGE

Kind = Literal["position", "difference", "velocity", "unknown"]

_LAGS = range(-2, 13)
_LEAST_FIT = 0.5
_SAMPLED_EPISODES = 64
_SAMPLED_STEPS = 1000


@dataclass(frozen=True)
class Link:
    """One state dimension that follows one action dimension.

    For a position, `state[t + lag] = gain * action[t] + offset`. For the other kinds, the left
    side is `state[t + lag] - state[t + lag - 1]`, and the offset is 0.
    """

    kind: Kind
    action: int
    state: int
    """Among the state keys, side by side."""
    lag: int
    gain: float
    offset: float
    fit: float
    """R², from 0 to 1."""

    def pairs(self, actions: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What an episode's actions command, and what its state does, in the state's units."""
        commands, responses = _aligned(actions, states, self.lag, self.kind == "position")
        return self.gain * commands[:, self.action] + self.offset, responses[:, self.state]


@dataclass(frozen=True)
class Control:
    kind: Kind
    """Of most action dimensions, grippers apart."""
    kinds: list[Kind]
    """Of each. One that no state follows has `kind`, or is a position if it is only on or off."""
    lag: int | None
    """Steps from an action to its effect. At 0 or less, the actions are measurements."""
    links: list[Link]


def fit_control(
    actions: Sequence[np.ndarray], states: Sequence[np.ndarray], fps: float | None
) -> Control:
    """From each episode's actions and states, (time, width). Velocities need `fps` to be told."""
    chosen = spread(len(actions), _SAMPLED_EPISODES)
    actions = [actions[index][:_SAMPLED_STEPS].astype(np.float64) for index in chosen]
    states = [states[index][:_SAMPLED_STEPS].astype(np.float64) for index in chosen]
    positions = _best_links(actions, states, "position", fps)
    changes = _best_links(actions, states, "difference", fps)
    chosen_links = [_likelier(*pair) for pair in zip(positions, changes, strict=True)]
    is_switch = [len(np.unique(column)) <= 2 for column in np.concatenate(actions).T]
    links = [
        link
        for link in chosen_links
        # Anything that changes once in an episode roughly follows a switch.
        if link.fit >= (0.8 if is_switch[link.action] else _LEAST_FIT)
    ]

    voters = [link for link in links if not is_switch[link.action]] or links
    kind = Counter(link.kind for link in voters).most_common(1)[0][0] if voters else "unknown"
    linked = {link.action: link.kind for link in links}
    kinds = [linked.get(i, "position" if switch else kind) for i, switch in enumerate(is_switch)]
    lags = [link.lag for link in voters if link.kind == kind]
    return Control(kind, kinds, round(np.median(lags)) if lags else None, links)


def _likelier(position: Link, change: Link) -> Link:
    # A state that lists joint velocities follows a velocity command as if it were a position.
    handicap = 0 if position.state == position.action else 0.2
    return change if change.fit > max(position.fit - handicap, _LEAST_FIT) else position


def _best_links(
    actions: Sequence[np.ndarray], states: Sequence[np.ndarray], kind: Kind, fps: float | None
) -> list[Link]:
    """For each action dimension, the state dimension and lag with the best least-squares fit."""
    best = [Link(kind, index, 0, 0, 0, 0, 0) for index in range(actions[0].shape[1])]
    is_position = kind == "position"
    longest = int(np.median([len(values) for values in actions])) // 4
    for lag in (lag for lag in _LAGS if states[0].shape[1] and abs(lag) <= max(longest, 1)):
        pairs = [_aligned(*pair, lag, is_position) for pair in zip(actions, states, strict=True)]
        x, y = map(np.concatenate, zip(*pairs, strict=True))
        if len(x) < 4:
            continue
        # Clipped, so that a spike or a wrapped angle does not decide the fit.
        x, y = (v.clip(*np.quantile(v[:: len(v) // 2000 + 1], [0.005, 0.995], 0)) for v in (x, y))
        varies = np.outer(np.ptp(x, axis=0) > CONSTANT_RANGE, np.ptp(y, axis=0) > 0)
        x_mean, y_mean = x.mean(0) * is_position, y.mean(0) * is_position
        x, y = x - x_mean, y - y_mean
        gains = x.T @ y / (np.square(x).sum(0)[:, None] + 1e-30)
        residuals = np.square(y).sum(0) - np.square(gains) * np.square(x).sum(0)[:, None]
        fits = np.where(varies, 1 - residuals / (len(y) * y.var(0) + 1e-30), 0)
        # Fingers of one hand move alike, so a dimension's namesake in the state wins a near tie.
        for i, j in enumerate((fits + 0.03 * np.eye(*fits.shape)).argmax(1).tolist()):
            if fits[i, j] + 0.03 * (i == j) > best[i].fit + 0.03 * (i == best[i].state):
                gain = float(gains[i, j])
                per_second = not is_position and fps and fps > 2 and 0.7 < gain * fps < 1.4
                offset, fit = float(y_mean[j] - gain * x_mean[i]), float(fits[i, j])
                best[i] = Link("velocity" if per_second else kind, i, j, lag, gain, offset, fit)
    return best


def _aligned(
    actions: np.ndarray, states: np.ndarray, lag: int, is_position: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each action beside the state, or the change in state, `lag` steps later."""
    if not is_position:
        states, lag = np.diff(states, axis=0), lag - 1
    actions, states = actions[max(-lag, 0) :], states[max(lag, 0) :]
    length = min(len(actions), len(states))
    return actions[:length], states[:length]
