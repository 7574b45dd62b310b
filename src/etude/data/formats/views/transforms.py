"""NeRF's and nerfstudio's `transforms*.json`. A folder that holds some is one object.

Each of the `frames` has a `file_path` and a camera-to-world `transform_matrix`. The camera looks
along its own −z, with its y upwards, and the world's z is up.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.episode import Dataset
from etude.data.files.images import first_size
from etude.data.files.metadata import read_json
from etude.data.files.paths import entries, fingerprint_files, first_bytes, inside
from etude.data.formats.folders.columns import FolderStore
from etude.data.formats.folders.layout import DEFAULT_CAMERA
from etude.data.formats.views.poses import ELEVATION
from etude.data.formats.views.table import View, episode_of
from etude.data.problems import Problem, a_few, counted
from etude.data.read_config import ReadConfig
from etude.errors import DataError
from etude.storage.checksums import digest

_DEPTH, _FOLDERS_PROBED, _HEAD_BYTES = 3, 32, 65536
_SUFFIXES = ("", ".png", ".jpg", ".jpeg")
"""NeRF's own sets leave it out."""
_MOST_ROLL = 5
"""Degrees. If most cameras lean more, it is the world that leans."""


def detect(source: str) -> bool:
    return any(islice(_listings(Path(source)), _FOLDERS_PROBED))


def read(source: str, options: ReadConfig) -> Dataset:
    root = Path(source) if Path(source).is_dir() else Path(source).parent
    problems: list[Problem] = []
    objects = [_views(paths, root, problems) for paths in _listings(Path(source)) if paths]
    if not (objects := [views for views in objects if views]):
        raise DataError(f"{source} lists no image that is there. {a_few(problems, 1)}".strip())
    files = [root / view.file for views in objects for view in views]
    store = FolderStore(root, stills=True, sizes={DEFAULT_CAMERA: first_size(files)})
    return Dataset(
        source=source,
        format="views",
        episodes=[episode_of(views[0].object, views, store) for views in objects],
        cameras=[DEFAULT_CAMERA],
        fingerprint=digest(objects, fingerprint_files(root, files)),
        stills=True,
        problems=problems,
        notes=["Elevations come from the cameras in transforms*.json, with the world's z as up."],
    )


def _listings(path: Path, depth: int = _DEPTH) -> Iterator[list[Path]]:
    """The JSON files of each folder, down to the objects'."""
    if not path.is_dir():
        yield [path] * _lists_cameras(path)
        return
    names = entries(path)
    named = (path / name for name in names if name.lower().startswith("transforms"))
    yield (found := [*filter(_lists_cameras, named)])
    for name in names if depth and not found else ():
        if name.endswith("/"):
            yield from _listings(path / name, depth - 1)


def _lists_cameras(path: Path) -> bool:
    is_json = path.suffix.lower() == ".json"
    return is_json and b"transform_matrix" in first_bytes(path, _HEAD_BYTES).replace(b"\0", b"")


def _views(paths: list[Path], root: Path, problems: list[Problem]) -> list[View]:
    folder, views = paths[0].parent, {}
    name = folder.resolve().name if folder == root else folder.relative_to(root).as_posix()
    for path in paths:
        content, missing = read_json(path), []
        frames = content.get("frames") if isinstance(content, dict) else None
        if not frames or not isinstance(frames, list):
            raise DataError(f"{path} has no list of `frames`. Export it again.")
        axes = np.stack([_axes(frame, path, number) for number, frame in enumerate(frames)])
        angles = np.degrees(np.arcsin(axes[:, 2].clip(-1, 1)))
        problems += _doubts_about_up(angles, frames, path)
        for frame, degrees in zip(frames, angles[:, 2].tolist(), strict=True):
            stem = inside(folder, frame["file_path"], str(path))
            if file := next(filter(Path.is_file, (Path(f"{stem}{s}") for s in _SUFFIXES)), None):
                views[file] = View(file.relative_to(root).as_posix(), round(degrees, 3), name, "")
            else:
                missing.append(frame["file_path"])
        if missing:
            message = f"Left out {counted(len(missing), 'frame')} of {path} with no image"
            problems.append(Problem("warning", f"{message}: {a_few(missing)}.", "Copy them again."))
    return list(views.values())


def _axes(frame: Any, path: Path, number: int) -> np.ndarray:
    """The camera's right, up and backward as unit columns, (3, 3)."""
    try:
        matrix = np.array(frame["transform_matrix"], float)
        is_whole = matrix.shape in ((3, 4), (4, 4)) and isinstance(frame["file_path"], str)
    except (KeyError, TypeError, ValueError):
        is_whole = False
    if not (is_whole and np.isfinite(matrix).all() and matrix[:3, :3].any(axis=0).all()):
        raise DataError(
            f"Frame {number} of {path} needs a `file_path`, and a `transform_matrix` of 4×4 "
            "numbers. Mend or remove it."
        )
    return matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0)


def _doubts_about_up(angles: np.ndarray, frames: list[Any], path: Path) -> list[Problem]:
    """`angles` are those of each camera's three axes above the horizontal."""
    remedy = "Turn the poses so that the world's z points up."
    if np.median(np.abs(angles[:, 0])) > _MOST_ROLL or np.median(angles[:, 1]) < 0:
        message = f"Most cameras in {path} lean or are upside down, so its z cannot be up."
        return [Problem("error", message, remedy, ELEVATION)]
    if "colmap_im_id" in frames[0]:
        message = f"The poses in {path} come from COLMAP, which does not know where up is."
        return [Problem("warning", message, remedy, ELEVATION)]
    return []
