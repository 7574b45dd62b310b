"""LIBERO (Liu et al. 2023), observed as its data sets store it.

Its own HDF5 files have images upside down. LeRobot's and openpi's conversions turn those by 180°.
"""

import contextlib
import os
import pickle
import re
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np

from etude.data.pixels import FLIPPED_AXES
from etude.errors import ConfigError, DataError, suggest
from etude.sim.adapters.graphics import NO_GRAPHICS, choose_graphics
from etude.sim.tasks import Cameras, Observation, Task

_SUITES = ("spatial", "object", "goal", "10", "90")
_STEP_LIMIT = 600
_SETTLING_STEPS = 5
"""The initial states leave objects slightly above the table."""
_CAMERAS = {"agentview": "agentview", "eye_in_hand": "robot0_eye_in_hand"}
"""By a word in the keys of LIBERO's own files."""
_TURNED = {"image": "agentview"} | dict.fromkeys(("image2", "wrist_image"), "robot0_eye_in_hand")
"""By the last part of LeRobot's and openpi's keys."""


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
        # Its first import asks whether data sets are to go elsewhere than usual.
        with contextlib.redirect_stdout(sys.stderr), patch("builtins.input", return_value="n"):
            return import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"This needs LIBERO ({error}). Its requirements clash with other simulators', so "
            "install it with etude in an environment of their own."
        ) from error


def _suite(name: str) -> Any:
    with contextlib.redirect_stdout(sys.stderr):
        return _library("libero.libero.benchmark").get_benchmark_dict()[name]()


def _initial_states(benchmark: Any, number: int) -> np.ndarray:
    """LIBERO's `torch.load` refuses arrays, and that of its forks allows any code."""
    import torch

    rebuild = np.zeros(0).__reduce__()[0]
    names = [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    arrays: list[Any] = [*names, np.ndarray, np.dtype, np.dtypes.Float64DType]
    try:
        with (
            torch.serialization.safe_globals(arrays),
            patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"),
        ):
            return benchmark.get_task_init_states(number)
    except pickle.UnpicklingError:
        raise DataError(
            "LIBERO's initial states hold more than arrays. Install it again."
        ) from None


class Libero(gymnasium.Env[Any, np.ndarray]):
    """Starts from the benchmark's initial state `options["episode"]`, or else a random one."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, suite: str, number: int, cameras: Cameras) -> None:
        self.cameras = {key: _camera(key) for key in cameras}
        benchmark = _suite(suite)
        task, self.starts = benchmark.get_task(number), _initial_states(benchmark, number)
        problems = Path(_library("libero.libero").get_libero_path("bddl_files"))
        sizes = {"agentview": (128, 128)} | {self.cameras[k][0]: to for k, to in cameras.items()}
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
        # A soft reset would leave the fingers commanded to where the last episode had them.
        gripper = self.inner.robots[0].gripper
        gripper.current_action = np.zeros(gripper.dof)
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
        joints, position, quaternion, fingers = (
            self.latest[f"robot0_{name}"]
            for name in ("joint_pos", "eef_pos", "eef_quat", "gripper_qpos")
        )
        # robosuite's axis and angle, which runs up to 2π where SciPy's would change its sign.
        rotation = 2 * quaternion[:3] / np.sinc(np.arccos(quaternion[3].clip(-1, 1)) / np.pi)
        state = {
            "obs/joint_states": joints,
            "obs/ee_pos": position,
            "obs/ee_ori": rotation,
            "obs/ee_states": [*position, *rotation],
            "obs/gripper_states": fingers,
            "observation.state": [*position, *rotation, *fingers],
        }
        images = {
            key: np.flip(self.latest[f"{camera}_image"], FLIPPED_AXES[flip])
            for key, (camera, flip) in self.cameras.items()
        }
        return images | {key: np.array(value, np.float32) for key, value in state.items()}


def _camera(key: str) -> tuple[str, str]:
    """The scene's camera, and how its image is flipped."""
    for word, camera in _CAMERAS.items():
        if word in key:
            return camera, "none"
    if (last := re.split(r"[./]", key)[-1]) in _TURNED:
        return _TURNED[last], "both"
    raise ConfigError(
        f"LIBERO has no camera {key!r}. It has {', '.join([*_CAMERAS, *_TURNED])}. If a policy "
        f"means one of them, give --env-rename CAMERA {key}."
    )
