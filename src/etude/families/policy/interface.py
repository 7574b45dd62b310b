"""What a policy takes and gives, and what it knows of its robot. Nothing here imports torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from etude.families.policy.config import Ranges, RobotSpec
from etude.families.skills.config import Wrap
from etude.sim.keys import KeyMap

Observation = Mapping[str, Any]
"""One step's values, under the keys of the training data, and perhaps a `prompt`."""


@dataclass(frozen=True, kw_only=True)
class Interface(RobotSpec):
    """A server's greeting, and an ONNX file's metadata. Other programs' policies say less."""

    cameras: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    state: dict[str, int] = field(default_factory=dict)
    rename: dict[str, str] = field(default_factory=dict)
    history: int = 1
    tasks: tuple[str, ...] = ()
    action_horizon: int | None = None
    action_width: int | None = None
    execute: int | None = None
    fps: float | None = None
    state_range: Ranges = ()
    action_range: Ranges = ()
    action_wraps: tuple[Wrap, ...] = ()

    @property
    def keys(self) -> KeyMap:
        return KeyMap(self.cameras, self.state, self.rename)

    @property
    def joints(self) -> list[str]:
        """A name for each dimension of the state."""
        return [
            name
            for key, width in self.state.items()
            for name in self.state_names.get(key) or [f"{key}[{n}]" for n in range(width)]
        ]


def short_way(changes: np.ndarray, wraps: Sequence[Wrap]) -> np.ndarray:
    """Changes of an action, (..., width), without the whole turns of an angle that wraps."""
    changes = changes.copy()
    for wrap in wraps:
        changes[..., wrap.index] -= wrap.turn * np.round(changes[..., wrap.index] / wrap.turn)
    return changes


class Prediction(NamedTuple):
    actions: np.ndarray
    """(horizon, width). The first belongs to the step of the latest observation."""
    novelty: float | None = None
    """Above 1, the observation is less familiar than the held-out episodes were."""


class ChunkPolicy(Protocol):
    """etude's own policy, one behind a server, or LeRobot's."""

    @property
    def interface(self) -> Interface: ...

    def infer(
        self, steps: Sequence[Observation], prompt: str | None, rng: np.random.Generator
    ) -> Prediction:
        """From an episode's latest observations, the oldest first."""
