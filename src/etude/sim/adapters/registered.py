"""Any environment that Gymnasium can make."""

import ast
from collections.abc import Iterator, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from etude.data.frames import resize
from etude.data.keys import is_camera
from etude.errors import ConfigError, suggest
from etude.sim.tasks import Cameras, Observation, Task

_OWN_NAMES = (
    "push",
    "pusht",
    "metaworld/mt10",
    "metaworld/ml45-train",
    "metaworld/ml45-test",
    "aloha/transfer-cube",
)
_STEP_LIMIT = 1000
"""For environments that register none, and might never end."""


def tasks(name: str) -> list[Task]:
    """`name` is an id, or `MODULE:ID` if that module must be imported to register it."""
    module, _, plain = name.rpartition(":")
    try:
        if module:
            import_module(module)
        spec = gymnasium.spec(plain)
    except (ImportError, TypeError, ValueError) as error:
        raise ConfigError(f"Cannot import {module} for --env {name}: {error}.") from None
    except gymnasium.error.Error:
        hint = suggest(plain, [*_OWN_NAMES, *gymnasium.registry])
        if len(hint) > 100:
            hint = (
                f"Choose {', '.join(_OWN_NAMES)}, metaworld/TASK, libero/SUITE or a Gymnasium id, "
                "as MODULE:ID if a module registers it."
            )
        raise ConfigError(f"There is no environment {name!r}. {hint}") from None
    # Workers get the spec itself, since they have not run the code that registered it.
    return [Task(name, plain, adapter=partial(make, spec), takes_args=True)]


def make(spec: EnvSpec, cameras: Cameras, /, **args: Any) -> gymnasium.Env[Any, Any]:
    args = {name: _typed(value) for name, value in args.items()}
    args["disable_env_checker"] = True  # It breaks after a reset that has failed.
    try:
        env = gymnasium.make(spec, **args)
        if "rgb_array" in env.metadata.get("render_modes", ()) and not env.render_mode:
            env.close()
            args["render_mode"] = "rgb_array"
            env = gymnasium.make(spec, **args)
    except Exception as error:  # Each environment refuses arguments in its own way.
        raise ConfigError(f"Cannot make {spec.id}: {error!r}") from error
    if not isinstance(env.action_space, spaces.Box):
        raise ConfigError(f"The actions of {spec.id} are {env.action_space}. They must be a Box.")
    if not (env.spec and env.spec.max_episode_steps):
        env = gymnasium.wrappers.TimeLimit(env, _STEP_LIMIT)
    return UnderKeys(env, cameras)


def _typed(value: Any) -> Any:
    """A word of the command line as the number, truth value or list that it spells, if any."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError, TypeError):
        return value


class UnderKeys(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives observations as one flat dictionary. A camera that they lack comes from `render`."""

    def __init__(self, env: gymnasium.Env[Any, Any], cameras: Cameras) -> None:
        super().__init__(env)
        self.cameras = cameras

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        try:
            observation, info = self.env.reset(seed=seed)
        except ValueError:  # NumPy's old generator, as in gym-aloha, takes only 32 bits.
            observation, info = self.env.reset(seed=seed and seed % 2**32)
        return self._keyed(observation), info

    def step(self, action: np.ndarray) -> tuple[Observation, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if "is_success" in info:
            info = {"success": info["is_success"]} | info
        return self._keyed(observation), reward, terminated, truncated, info

    def render(self) -> Any:
        try:
            return self.env.render() if self.render_mode else None
        except gymnasium.error.DependencyNotInstalled:
            return None

    def images(self) -> Observation:
        if self.has_camera or len(self.cameras) != 1 or (image := self.render()) is None:
            return {}
        return {key: resize(image, size) for key, size in self.cameras.items()}

    def _keyed(self, observation: Any) -> Observation:
        values = dict(_flattened(observation, ""))
        self.has_camera = any(is_camera(key, v.shape, v.dtype) for key, v in values.items())
        if "" in values:
            return {"observation.image" if self.has_camera else "observation.state": values[""]}
        return values


def _flattened(observation: Any, key: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(observation, Mapping | tuple):
        items = observation.items() if isinstance(observation, Mapping) else enumerate(observation)
        for name, part in items:
            yield from _flattened(part, f"{key}.{name}".lstrip("."))
    elif (value := np.array(observation)).dtype.kind in "biuf":
        yield key, value.astype(np.float32) if value.dtype.kind == "f" else value
