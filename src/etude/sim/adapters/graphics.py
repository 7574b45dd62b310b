"""Letting MuJoCo draw on a machine without a screen."""

import os
import sys
from ctypes.util import find_library
from pathlib import Path

NO_GRAPHICS = "Install OSMesa or EGL, as with `apt install libosmesa6`, or set MUJOCO_GL."


def choose_graphics() -> bool:
    """Set MUJOCO_GL, which counts only before mujoco is imported. False if nothing can draw."""
    if "MUJOCO_GL" not in os.environ and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        libraries = ["EGL", "OSMesa"] if Path("/dev/nvidiactl").exists() else ["OSMesa", "EGL"]
        os.environ["MUJOCO_GL"] = next(filter(find_library, libraries), "disable").lower()
    # There is a worker for each core already, and OSMesa's threads would not survive a fork.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    return os.environ.get("MUJOCO_GL") != "disable"
