"""The vertices of meshes and point clouds: from files, and as text within a stored scene."""

import base64
import logging
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.files.paths import file_fault
from etude.errors import ConfigError

MAX_POINTS = 1_000_000
MAX_TRIANGLES = 500_000

_MAX_FILE_BYTES = 250_000_000


def packed(vertices: np.ndarray) -> str:
    """Base64 of little-endian float32, so that a scene stays a value that needs no other file."""
    return base64.b64encode(vertices.astype("<f4").tobytes()).decode()


def unpacked(text: str) -> np.ndarray:
    """(n, 3)."""
    return np.frombuffer(base64.b64decode(text, validate=True), "<f4").reshape(-1, 3)


def read_triangles(path: Path) -> list[np.ndarray]:
    """Each part of a mesh file, (triangles, 3, 3)."""
    parts = [part.triangles for part in _parts(path) if len(getattr(part, "faces", ()))]
    if not parts:
        raise ConfigError(f"{path} holds no triangles. List a point cloud under `points`.")
    if (count := sum(map(len, parts))) > MAX_TRIANGLES:
        raise ConfigError(
            f"{path} has {count:,} triangles, and the limit is {MAX_TRIANGLES:,}. Decimate it."
        )
    if not all(np.isfinite(part).all() for part in parts):
        raise ConfigError(f"{path} has vertices at NaN or infinity. Export it again.")
    return parts


def read_points(path: Path) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        return np.concatenate([np.empty((0, 3)), *(part.vertices for part in _parts(path))])
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise ConfigError(file_fault(path) or f"{path} is no array of numbers: {error}") from None


def given(values: Any, key: str) -> np.ndarray:
    """From a stored scene's text, or from any array."""
    try:
        return unpacked(values) if isinstance(values, str) else np.asarray(values, np.float32)
    except (ValueError, TypeError, RuntimeError):
        raise ConfigError(f"{key} must name a file, or hold rows of x, y and z.") from None


def checked_points(points: np.ndarray, origin: object) -> np.ndarray:
    """(n, 3), from (..., 3). A depth camera marks the pixels that it could not measure by NaN."""
    if points.dtype.kind not in "fiu" or points.ndim < 2 or points.shape[-1] != 3:
        raise ConfigError(f"{origin} must hold rows of 3 numbers: x, y and z.")
    if points.size > 3 * MAX_POINTS:
        raise ConfigError(
            f"{origin} has {points.size // 3:,} points, and the limit is {MAX_POINTS:,}. "
            "Downsample it, and raise its radius to match."
        )
    points = points.reshape(-1, 3)
    if not (measured := np.isfinite(points).all(axis=1)).any():
        raise ConfigError(f"{origin} holds no finite point.")
    return points[measured]


def _parts(path: Path) -> list[Any]:
    import trimesh

    logging.getLogger("trimesh").setLevel(logging.ERROR)  # Its warnings come with tracebacks.
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ConfigError(
            f"{path} is larger than {_MAX_FILE_BYTES:,} bytes, the limit. Decimate it."
        )
    if fault := file_fault(path):
        raise ConfigError(fault)
    try:
        scene = trimesh.load_scene(path, process=False, skip_materials=True)
        # COLLADA files state their unit.
        return list((scene.convert_units("m") if scene.units else scene).dump())
    except Exception as error:  # Its parsers fail in any way.
        raise ConfigError(
            f"{path} cannot be read ({error!r:.80}). Export it as STL or PLY."
        ) from None
