"""PushT (Florence et al. 2021; Chi et al. 2023), as gym-pusht simulates it."""

import os
from typing import Any

import gymnasium
import numpy as np

from etude.data.frames import resize
from etude.errors import ConfigError, import_extra
from etude.sim.tasks import Cameras, Observation, Task

_ID = "gym_pusht/PushT-v0"
_KEYPOINTS = np.array(
    [
        *(9.27 + 90.04j, -60.98 - 1.19j, 60.91 - 1.39j, -0.27 + 25.54j, -14.06 + 122.82j),
        *(39.0 + 32.86j, -39.97 + 32.73j, -16.82 + 62.86j, 23.54 - 1.7j),
    ]
)
"""Diffusion Policy's points in the block's own frame, as x + iy, measured from its data set."""
_ALIASES = {
    "agent_pos": "state[0:2]",
    "observation.state": "state[0:2]",
    "observation.environment_state": "corners",
}
_METRICS = {"score": "Score", "coverage": "Best coverage"}


def tasks(name: str) -> list[Task]:
    if name != "pusht":
        raise ConfigError(f"There is no environment {name!r}. Did you mean pusht?")
    instruction = "Push the T-shaped block onto the T-shaped target."
    return [Task(_ID, instruction, adapter=PushT, aliases=_ALIASES, metrics=_METRICS)]


class PushT(gymnasium.Wrapper[Any, Any, Any, Any]):
    """`coverage` is the share of the target that the block covers. Above 0.95 succeeds.

    The published `score` is min(coverage / 0.95, 1), which gym-pusht gives as its reward.
    """

    def __init__(self, cameras: Cameras) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # It would spoil --json.
        import_extra("gym_pusht.envs", "pusht")
        super().__init__(gymnasium.make(_ID, obs_type="state", disable_env_checker=True))
        self.cameras = cameras
        self.inner: Any = self.unwrapped

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        state, _ = self.env.reset(seed=seed)
        return self._observe(state), {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, Any, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = self.env.step(action.astype(np.float64))
        info = {"success": info["is_success"], "coverage": info["coverage"], "score": reward}
        return self._observe(state), reward, bool(terminated), truncated, info

    def render(self) -> Any:
        # Its public `render` marks the last action, which the recorded frames do not show.
        return self.inner._render()

    def images(self) -> Observation:
        return {key: resize(self.render(), size) for key, size in self.cameras.items()}

    def _observe(self, state: np.ndarray) -> Observation:
        points = complex(*state[2:4]) + _KEYPOINTS * np.exp(1j * state[4])
        values = {
            "state": state,
            "keypoint": np.stack([points.real, points.imag], axis=1),
            "corners": self.inner.get_keypoints(self.inner._block_shapes).flatten(),
        }
        return {key: value.astype(np.float32) for key, value in values.items()}
