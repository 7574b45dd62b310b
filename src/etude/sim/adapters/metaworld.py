"""MetaWorld (Yu et al. 2019), with the goal visible and a new layout at every reset.

Its public interface offers only 50 layouts of a task, so this sets private attributes, and the
extra pins the version.
"""

import re
import warnings
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from etude.errors import ConfigError, import_extra, suggest
from etude.sim.adapters.graphics import NO_GRAPHICS, choose_graphics
from etude.sim.tasks import Cameras, Observation, Task

STATE = "observation.state"
HELD_OUT = ("box-close", "disassemble", "hand-insert", "pick-place-wall", "stick-pull")
"""The split of PRISE and QueST, which is not that of MetaWorld's own ML45."""

_ALIASES = {"obs_gt": STATE, "robot_states": f"{STATE}[0:4]+{STATE}[18:22]"}
_VIDEO = ("corner2", (128, 128))


def tasks(name: str) -> list[Task]:
    choose_graphics()
    known = import_extra("metaworld.env_dict", "metaworld")
    every = [task.removesuffix("-v3") for task in known.ALL_V3_ENVIRONMENTS]
    suites = {task: [task] for task in every} | {
        "mt10": [task.removesuffix("-v3") for task in known.MT10_V3],
        "mt50": every,
        "ml45-train": [task for task in every if task not in HELD_OUT],
        "ml45-test": list(HELD_OUT),
    }
    chosen = re.sub(r"-v[23]$", "", name.partition("/")[2].lower())
    if chosen not in suites:
        hint = suggest(name, [f"metaworld/{suite}" for suite in reversed(suites)])
        raise ConfigError(f"There is no environment {name!r}. {hint}")
    return [_task(f"{task}-v3") for task in suites[chosen]]


def _task(name: str) -> Task:
    expert, adapter = partial(_expert, name), partial(MetaWorld, name)
    synonyms = (name.replace("-v3", "-v2"), name.removesuffix("-v3"))
    # The noise is that of QueST's demonstrations.
    return Task(name, name, lambda: expert, adapter, _ALIASES, synonyms, noise=0.2, noise_memory=0)


def _expert(name: str, observation: Observation) -> np.ndarray:
    script = import_extra("metaworld.policies", "metaworld").ENV_POLICY_MAP[name]()
    # Some experts change their input, and all warn that they ask for more than the arm can do.
    with warnings.catch_warnings(action="ignore"):
        return script.get_action(observation[STATE].astype(float)).clip(-1, 1)


class MetaWorld(gymnasium.Env[Any, np.ndarray]):
    """An episode ends at its first success, or after 500 steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 80}  # noqa: RUF012

    def __init__(self, name: str, cameras: Cameras) -> None:
        self.can_draw = choose_graphics()
        known = import_extra("metaworld.env_dict", "metaworld")
        self.inner = inner = known.ALL_V3_ENVIRONMENTS[name]()
        inner._partially_observable = inner._freeze_rand_vec = False
        inner._set_task_called = inner.seeded_rand_vec = True
        # The cached bounds are those of a hidden goal, and `step` would clip it to zero.
        vars(inner).pop("sawyer_observation_space", None)
        # Without shadows, reflections and multisampling, software draws ten times as fast.
        inner.model.light_castshadow[:] = inner.model.mat_reflectance[:] = 0
        inner.model.vis.quality.offsamples = 0
        self.action_space = inner.action_space
        self.cameras = {key: (self._camera(key), size) for key, size in cameras.items()}
        self.renderers: dict[tuple[int, int], Any] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if seed is not None:
            self.inner.seed(seed)  # Its own `reset` ignores the argument.
        return {STATE: self.inner.reset()[0].astype(np.float32)}, {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        state, reward, _, truncated, info = self.inner.step(action)
        success = bool(info["success"])
        return {STATE: state.astype(np.float32)}, reward, success, truncated, {"success": success}

    def render(self) -> Any:
        return self._draw(*_VIDEO) if self.can_draw else None

    def close(self) -> None:
        while self.renderers:
            self.renderers.popitem()[1].close()

    def images(self) -> Observation:
        return {key: self._draw(*camera) for key, camera in self.cameras.items()}

    def _camera(self, key: str) -> str:
        """The scene's camera that a key such as `obs/corner_rgb` names."""
        if not self.can_draw:
            raise ConfigError(f"MetaWorld cannot draw {key} on this machine. {NO_GRAPHICS}")
        model = self.inner.model
        names = [model.camera(number).name for number in range(model.ncam)]
        if not (named := [word for word in re.split(r"[./_]", key) if word in names]):
            raise ConfigError(f"MetaWorld has no camera {key!r}. It has {', '.join(names)}.")
        return named[-1]

    def _draw(self, camera: str, size: tuple[int, int]) -> np.ndarray:
        import mujoco

        if size not in self.renderers:
            limits = self.inner.model.vis.global_
            limits.offheight, limits.offwidth = size
            self.renderers[size] = mujoco.Renderer(self.inner.model, *size)
        self.renderers[size].update_scene(self.inner.data, camera)
        image = self.renderers[size].render()
        # The corner cameras hang upside down.
        return image[::-1, ::-1].copy() if camera.startswith("corner") else image
