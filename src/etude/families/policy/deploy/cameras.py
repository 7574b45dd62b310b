"""Noticing a camera that has stopped."""

import numpy as np

from etude.errors import DataError
from etude.families.policy.interface import Interface

_SECONDS = 0.5
"""A slower camera repeats frames, but not for so long."""
_MOTION = 0.05
"""Of a joint's range. A simulator at rest draws the same frame, and is not at fault."""


class CameraWatch:
    def __init__(self, interface: Interface, fps: float) -> None:
        self.patience = max(round(_SECONDS * fps), 5)
        self.travel = _MOTION * np.ptp(interface.state_range or np.zeros((0, 2)), axis=1)
        self.newest: dict[str, tuple[np.ndarray, np.ndarray, int]] = {}

    def check(self, frames: dict[str, np.ndarray], state: np.ndarray, tick: int) -> None:
        for key, frame in frames.items():
            if key not in self.newest or not np.array_equal(frame, self.newest[key][0]):
                self.newest[key] = (frame, state, tick)
            _, then, since = self.newest[key]
            if tick - since >= self.patience and self._has_moved(state, then):
                raise DataError(
                    f"The camera {key} has given the same frame for {tick - since} ticks, while "
                    "the robot moved. Check its cable, and the thread that reads it."
                )

    def _has_moved(self, state: np.ndarray, then: np.ndarray) -> bool:
        travel = self.travel if self.travel.size else _MOTION * (np.abs(then) + 1)
        return bool((np.abs(state - then) > travel)[travel > 0].any())
