"""ALOHA's cube transfer (Zhao et al. 2023), with gym-aloha's scene, start and reward.

gym-aloha's own `step` draws three large images, which takes nearly all of its time.
"""

from typing import Any

import gymnasium
import numpy as np

from etude.errors import ConfigError, import_extra
from etude.sim.adapters.aloha_expert import CUBE, STATE, TransferExpert, scene
from etude.sim.adapters.graphics import Renderers, choose_graphics
from etude.sim.tasks import Cameras, Observation, Task

NAME = "aloha/transfer-cube"
_STEPS = 400
_SUBSTEPS = 10
_TRANSFERRED = 4
"""The reward for a cube that is off the table and touches the left gripper."""
_USUAL_SIZE = (480, 640)
"""That of the public data sets, whose images have shadows."""


def tasks(name: str) -> list[Task]:
    if name != NAME:
        raise ConfigError(f"There is no environment {name!r}. Did you mean {NAME}?")
    task = Task(
        NAME,
        "Pick up the cube with the right arm and transfer it to the left arm.",
        TransferExpert,
        TransferCube,
        aliases={"agent_pos": STATE, "qpos": STATE},
        metrics={"held": "Held at the end"},
        noise=0.0,
        cameras=("top",),
        image_size=(120, 160),
    )
    return [task]


class TransferCube(gymnasium.Env[Any, np.ndarray]):
    """Actions and the state are each arm's six joint angles and its gripper, from 0 to 1 (open).

    A touch of the lifted cube counts as success, so an episode always runs to its last step, where
    `info["held"]` says whether the left gripper alone has the cube.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, cameras: Cameras) -> None:
        choose_graphics()
        self.library = import_extra("gym_aloha.tasks.sim", "aloha")
        self.physics = import_extra("dm_control.mujoco", "aloha").Physics.from_xml_path(scene())
        self.task, model = self.library.TransferCubeTask(), self.physics.model.ptr
        self.renderers = Renderers(model, self.physics.data.ptr, "ALOHA")
        self.cameras = {key: (self.renderers.camera(key), size) for key, size in cameras.items()}
        if _USUAL_SIZE not in cameras.values():
            model.light_castshadow[:] = 0
        low, high = np.tile([*model.actuator_ctrlrange[:6], (0, 1)], (2, 1)).T.astype(np.float32)
        self.action_space = gymnasium.spaces.Box(low, high)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        sample = import_extra("gym_aloha.utils", "aloha").sample_box_pose
        self.library.BOX_POSE[0] = sample(self.np_random.integers(2**32))
        self.task.initialize_episode(self.physics)
        self.steps = 0
        return self._observe(), {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.task.before_step(action, self.physics)
        self.physics.step(_SUBSTEPS)
        self.steps += 1
        reward, is_last = self.task.get_reward(self.physics), self.steps >= _STEPS
        info = {"success": reward == _TRANSFERRED, "held": is_last and self._is_held()}
        return self._observe(), reward, False, is_last, info

    def render(self) -> Any:
        return self.renderers.draw("angle", (120, 160)) if self.renderers.can_draw else None

    def close(self) -> None:
        self.renderers.close()

    def images(self) -> Observation:
        return {key: self.renderers.draw(*view) for key, view in self.cameras.items()}

    def _observe(self) -> Observation:
        values = {STATE: self.task.get_qpos, CUBE: self.task.get_env_state}
        return {key: read(self.physics).astype(np.float32) for key, read in values.items()}

    def _is_held(self) -> bool:
        model = self.physics.model.ptr
        pairs = [{model.geom(n).name for n in pair} for pair in self.physics.data.contact.geom]
        touching = {name for pair in pairs if "red_box" in pair for name in pair} - {"red_box"}
        return bool(touching) and all(name.startswith("vx300s_left") for name in touching)
