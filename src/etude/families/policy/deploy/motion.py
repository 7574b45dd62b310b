"""From chunks that arrive late to one bounded action at each tick."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from etude.families.policy.interface import Interface, short_way

_CATCH_UP = np.array([[0.15], [0.85]])
"""The shares of a missed distance that the next ticks make up. Spreading it further loses."""


class ActionQueue:
    """The actions from the present tick on."""

    def __init__(self, interface: Interface) -> None:
        self.actions = np.zeros((0, 0), np.float32)
        self._wraps = interface.action_wraps
        self._is_rate = ~np.array(interface.is_position or True)
        self._blends = np.array(True)
        if interface.largest_step:  # A gripper that is open or shut is never half of each.
            is_gradual = np.array(interface.largest_step) < 0.99 * np.ptp(interface.action_range, 1)
            self._blends = is_gradual | self._is_rate

    def __len__(self) -> int:
        return len(self.actions)

    def add(self, chunk: np.ndarray, sent: Sequence[np.ndarray]) -> None:
        """Join a chunk, in place of whose first actions those in `sent` have run."""
        late = len(sent)
        old, new = self.actions, np.array(chunk[late:], np.float32)
        if count := min(len(old), len(new)):
            # With a short fade, successive late chunks each continue another's motion, and swing.
            fade = np.where(self._is_rate, 1, 2 * late + 1)
            kept = (1 - np.arange(1, count + 1)[:, None] / (fade + 1)).clip(0) * self._blends
            new[:count] += kept * short_way(old[:count] - new[:count], self._wraps)
            # Velocities lead where the chunk meant to go only from where it expected to be.
            missed = chunk[: late + 1].sum(axis=0) - np.sum([*sent, new[0]], axis=0)
            new[:2] += (_CATCH_UP * missed * self._is_rate)[: len(new)]
        self.actions = new

    def pop(self) -> np.ndarray:
        first, self.actions = self.actions[0], self.actions[1:]
        return first


class Limiter:
    """Keeps commands within the demonstrated range, and positions within the largest step."""

    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self.clamps = Counter[str]()
        self.is_position = np.array(interface.is_position, bool)
        self._range = tuple(np.array(interface.action_range).T)
        self._step = None
        if interface.largest_step and interface.is_position:
            self._step = np.where(self.is_position, interface.largest_step, np.inf)
        self._last: np.ndarray | None = None

    def start(self, state: np.ndarray) -> None:
        """The first command starts from where the joints are, so that a far one is ramped to."""
        if follows := self.interface.follows:
            self._last = np.append(state, np.nan)[list(follows)]

    def __call__(self, action: np.ndarray) -> np.ndarray:
        if self._range:
            action = self._clamped("range", self._wrapped(action), *self._range)
        if self._step is not None and self._last is not None:
            last = action - short_way(action - self._last, self.interface.action_wraps)
            action = self._wrapped(
                self._clamped("step", action, last - self._step, last + self._step)
            )
        self._last = action
        return action.astype(np.float32)

    def hold(self) -> np.ndarray | None:
        """The last positions, and no velocity. None if which is which is unknown."""
        if self._last is None or not self.is_position.size:
            return None
        held = np.where(self.is_position, self._last, 0).astype(np.float32)
        return held if np.isfinite(held).all() else None

    def _wrapped(self, action: np.ndarray) -> np.ndarray:
        action = action.copy()
        for wrap in self.interface.action_wraps:
            action[wrap.index] = wrap.start + (action[wrap.index] - wrap.start) % wrap.turn
        return action

    def _clamped(
        self, why: str, action: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        clamped = np.fmin(np.fmax(action, low), high)  # A bound of NaN is none.
        if not np.allclose(clamped, action, rtol=1e-5, atol=0):
            self.clamps[why] += 1
        return clamped
