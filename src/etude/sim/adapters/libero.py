"""LIBERO (Liu et al. 2023), observed as its HDF5 files store it: images upside down."""

import contextlib
import re
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from etude.errors import ConfigError, suggest
from etude.sim.adapters.graphics import NO_GRAPHICS, choose_graphics
from etude.sim.tasks import Cameras, Observation, Task

_SUITES = ("spatial", "object", "goal", "10", "90")
_STEP_LIMIT = 600
_SETTLING_STEPS = 5
"""The initial states leave objects slightly above the table."""
_STATES = {
    "obs/joint_states": "robot0_joint_pos",
    "obs/ee_pos": "robot0_eef_pos",
    "obs/gripper_states": "robot0_gripper_qpos",
}
_CAMERAS = {"agentview": "agentview", "eye_in_hand": "robot0_eye_in_hand"}


def tasks(name: str) -> list[Task]:
    """`libero/SUITE`, or `libero/SUITE/N` for one task, counted from 0."""
    match = re.fullmatch(r"libero/(?:libero_)?(\w+)(?:/(\d+))?", name.lower())
    short = match and {"long": "10"}.get(match[1], match[1])
    if not match or short not in _SUITES:
        hint = suggest(name, [f"libero/{suite}" for suite in _SUITES])
        raise ConfigError(f"There is no environment {name!r}. {hint}")
    suite = _suite(f"libero_{short}")
    if match[2] and int(match[2]) >= suite.n_tasks:
        raise ConfigError(f"There is no task {name}. They run from 0 to {suite.n_tasks - 1}.")
    return [
        Task(
            suite.get_task(number).name,
            suite.get_task(number).language,
            adapter=partial(Libero, f"libero_{short}", number),
        )
        for number in ([int(match[2])] if match[2] else range(suite.n_tasks))
    ]


def _library(module: str) -> Any:
    if not choose_graphics():
        raise ConfigError(f"LIBERO cannot draw on this machine. {NO_GRAPHICS}")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"This needs LIBERO ({error}). Its requirements clash with other simulators', so "
            "install it with etude in an environment of their own."
        ) from error


def _suite(name: str) -> Any:
    with contextlib.redirect_stdout(sys.stderr):
        return _library("libero.libero.benchmark").get_benchmark_dict()[name]()


class Libero(gymnasium.Env[Any, np.ndarray]):
    """Starts from the benchmark's initial state `options["episode"]`, or else a random one."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, suite: str, number: int, cameras: Cameras) -> None:
        self.cameras = {key: _camera(key) for key in cameras}
        benchmark = _suite(suite)
        task, self.starts = benchmark.get_task(number), benchmark.get_task_init_states(number)
        problems = Path(_library("libero.libero").get_libero_path("bddl_files"))
        sizes = {"agentview": (128, 128)} | {self.cameras[key]: to for key, to in cameras.items()}
        self.inner = _library("libero.libero.envs").OffScreenRenderEnv(
            bddl_file_name=str(problems / task.problem_folder / task.bddl_file),
            camera_names=list(sizes),
            camera_heights=[height for height, _ in sizes.values()],
            camera_widths=[width for _, width in sizes.values()],
            hard_reset=False,
        )
        self.action_space = gymnasium.spaces.Box(-1, 1, (7,), np.float32)
        self.steps = 0
        self.latest: dict[str, np.ndarray] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if seed is not None:
            self.inner.seed(seed % 2**32)
        self.inner.reset()
        if options and "episode" in options:
            if options["episode"] >= len(self.starts):
                raise ConfigError(f"LIBERO has {len(self.starts)} initial states. Lower --count.")
            self.inner.set_init_state(self.starts[options["episode"]])
        for _ in range(_SETTLING_STEPS):
            self.latest, *_ = self.inner.step(np.zeros(7))
        self.steps = 0
        return self._observe(), {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.latest, reward, _, _ = self.inner.step(action)
        self.steps += 1
        success = bool(self.inner.check_success())
        return self._observe(), reward, success, self.steps >= _STEP_LIMIT, {"success": success}

    def render(self) -> Any:
        return self.latest["agentview_image"][::-1].copy()

    def close(self) -> None:
        self.inner.close()

    def _observe(self) -> Observation:
        images = {key: self.latest[f"{camera}_image"] for key, camera in self.cameras.items()}
        return images | {key: self.latest[its].astype(np.float32) for key, its in _STATES.items()}


def _camera(key: str) -> str:
    for word, camera in _CAMERAS.items():
        if word in key:
            return camera
    raise ConfigError(f"LIBERO has no camera {key!r}. It has {' and '.join(_CAMERAS)}.")
