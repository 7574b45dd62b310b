"""Drawing MuJoCo's cameras, also on a machine without a screen."""

import os
import sys
from ctypes.util import find_library
from pathlib import Path
from typing import Any

import numpy as np

from etude.errors import ConfigError

NO_GRAPHICS = "Install OSMesa or EGL, as with `apt install libosmesa6`, or set MUJOCO_GL."


def choose_graphics() -> bool:
    """Set MUJOCO_GL, which counts only before mujoco is imported. False if nothing can draw."""
    if "MUJOCO_GL" not in os.environ and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        libraries = ["EGL", "OSMesa"] if Path("/dev/nvidiactl").exists() else ["OSMesa", "EGL"]
        os.environ["MUJOCO_GL"] = next(filter(find_library, libraries), "disable").lower()
    # There is a worker for each core already, and OSMesa's threads would not survive a fork.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    return os.environ.get("MUJOCO_GL") != "disable"


class Renderers:
    """One for each size of image."""

    def __init__(self, model: Any, data: Any, simulator: str) -> None:
        self.model, self.data, self.simulator = model, data, simulator
        self.can_draw = choose_graphics()
        self.by_size: dict[tuple[int, int], Any] = {}

    def camera(self, key: str) -> str:
        """The scene's camera that a key such as `obs/corner2_rgb` names."""
        if not self.can_draw:
            raise ConfigError(f"{self.simulator} cannot draw {key} on this machine. {NO_GRAPHICS}")
        names = [self.model.camera(number).name for number in range(self.model.ncam)]
        words = f"_{key}_".replace(".", "_").replace("/", "_")
        if len(named := [name for name in names if f"_{name}_" in words]) != 1:
            raise ConfigError(
                f"{self.simulator} has no camera {key!r}. It has {', '.join(names)}. If a policy "
                f"means one of them, give --env-rename CAMERA {key}."
            )
        return named[0]

    def draw(self, camera: str, size: tuple[int, int]) -> np.ndarray:
        import mujoco

        if size not in self.by_size:
            limits = self.model.vis.global_
            limits.offheight, limits.offwidth = size
            self.by_size[size] = mujoco.Renderer(self.model, *size)
        self.by_size[size].update_scene(self.data, camera)
        return self.by_size[size].render()

    def close(self) -> None:
        while self.by_size:
            self.by_size.popitem()[1].close()
