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

from etude.data.pixels import FLIPPED_AXES
from etude.errors import ConfigError, import_extra, suggest
from etude.sim.adapters.graphics import Renderers, choose_graphics
from etude.sim.tasks import Cameras, Observation, Task

STATE = "observation.state"
HELD_OUT = ("box-close", "disassemble", "hand-insert", "pick-place-wall", "stick-pull")
"""The split of PRISE and QueST, which is not that of MetaWorld's own ML45."""

_ALIASES = {"obs_gt": STATE, "robot_states": f"{STATE}[0:4]+{STATE}[18:22]"}
_VIDEO = ("corner2", "both", (128, 128))
_QUEST_CAMERA = "corner_rgb"
"""Not `corner`: QueST moves `corner2` to the place of `corner4`, and leaves it mirrored."""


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
    return Task(
        name,
        name,
        lambda: expert,
        adapter,
        aliases=_ALIASES,
        synonyms=synonyms,
        noise=0.2,
        noise_memory=0,
    )


def _expert(name: str, observation: Observation) -> np.ndarray:
    script = import_extra("metaworld.policies", "metaworld").ENV_POLICY_MAP[name]()
    # Some experts change their input, and all warn that they ask for more than the arm can do.
    with warnings.catch_warnings(action="ignore"):
        return script.get_action(observation[STATE].astype(float)).clip(-1, 1)


class MetaWorld(gymnasium.Env[Any, np.ndarray]):
    """An episode ends at its first success, or after 500 steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 80}  # noqa: RUF012

    def __init__(self, name: str, cameras: Cameras) -> None:
        choose_graphics()
        known = import_extra("metaworld.env_dict", "metaworld")
        self.inner = inner = known.ALL_V3_ENVIRONMENTS[name]()
        inner._partially_observable = inner._freeze_rand_vec = False
        inner._set_task_called = inner.seeded_rand_vec = True
        # The cached bounds are those of a hidden goal, and `step` would clip it to zero.
        vars(inner).pop("sawyer_observation_space", None)
        self.action_space = inner.action_space
        self.renderers = Renderers(inner.model, inner.data, "MetaWorld")
        self.cameras = {key: (*self._view(key), size) for key, size in cameras.items()}
        # Without shadows, reflections and multisampling, software draws ten times as fast. But
        # QueST's data has them.
        if not any(key.endswith(_QUEST_CAMERA) for key in cameras):
            inner.model.light_castshadow[:] = inner.model.mat_reflectance[:] = 0
            inner.model.vis.quality.offsamples = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if seed is not None:
            self.inner.seed(seed)  # Its own `reset` ignores the argument.
        state = self.inner.reset()[0]
        # It moves the goal's marker last, so the first frame would show it in another place.
        import_extra("mujoco", "metaworld").mj_kinematics(self.inner.model, self.inner.data)
        return {STATE: state.astype(np.float32)}, {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        state, reward, _, truncated, info = self.inner.step(action)
        success = bool(info["success"])
        return {STATE: state.astype(np.float32)}, reward, success, truncated, {"success": success}

    def render(self) -> Any:
        return self._draw(*_VIDEO) if self.renderers.can_draw else None

    def close(self) -> None:
        self.renderers.close()

    def images(self) -> Observation:
        return {key: self._draw(*view) for key, view in self.cameras.items()}

    def _view(self, key: str) -> tuple[str, str]:
        """The scene's camera, and how its image is flipped. The corner cameras hang upside down."""
        camera = self.renderers.camera(key)
        if key.endswith(_QUEST_CAMERA):
            return "corner4", "vertical"
        return camera, "both" if camera.startswith("corner") else "none"

    def _draw(self, camera: str, flip: str, size: tuple[int, int]) -> np.ndarray:
        return np.flip(self.renderers.draw(camera, size), FLIPPED_AXES[flip]).copy()
