"""G-Objaverse as it is downloaded: `GROUP/OBJECT/campos_512_v4/VIEW/VIEW.png`, and `VIEW.json`.

It has ten million views, so opening it lists folders and reads almost no file.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.columns import Columns, LazyColumn
from etude.data.episode import Column, Dataset, Episode, spread
from etude.data.files.images import image_size
from etude.data.files.metadata import read_json
from etude.data.files.paths import entries, fingerprint_files
from etude.data.formats.folders.columns import FolderStore, Place
from etude.data.formats.folders.layout import DEFAULT_CAMERA, Track
from etude.data.formats.views.poses import (
    ELEVATION,
    UNUSED_NOTE,
    UNUSED_VIEWS,
    decode_elevation,
    is_pose,
)
from etude.data.read_config import ReadConfig
from etude.errors import BadSampleError, DataError
from etude.storage.checksums import digest

_VIEW = re.compile(r"\d{5}/")
_DEPTH = 4
_GLANCES = 64
"""Folders that are looked into before a data set is taken to be something else."""
_SAMPLED_OBJECTS = 256


@dataclass(frozen=True)
class _Store:
    """A place is an object's folder, and the numbers of its views."""

    pictures: FolderStore

    def names(self, place: Any) -> Sequence[str]:
        return [DEFAULT_CAMERA, ELEVATION]

    def column(self, place: tuple[str, np.ndarray], key: str) -> Column:
        if key == ELEVATION:
            return _Elevations([self.pictures.root / file for file in _files(*place, "json")])
        track = Track.of("", _files(*place, "png"))
        return self.pictures.column(Place({key: track}, len(track), {}), key)


class _Elevations(LazyColumn):
    def __init__(self, paths: list[Path]) -> None:
        self.paths, self.shape, self.dtype = paths, (len(paths),), np.dtype(np.float32)

    def read(self, start: int, stop: int) -> np.ndarray:
        paths = self.paths[start:stop]
        try:
            return np.array([decode_elevation(p.read_bytes(), str(p)) for p in paths], self.dtype)
        except OSError as error:
            cause = f"Cannot read {error.filename}: {error.strerror}."
            raise BadSampleError(f"{cause} Copy it again.") from error


def detect(source: str) -> bool:
    root = Path(source)
    for folder, views in islice(_folders(root, ""), _GLANCES) if root.is_dir() else ():
        for file in _files(folder, views[:3], "json"):
            try:
                if is_pose(read_json(root / file)):
                    return True
            except DataError:
                continue
    return False


def read(source: str, options: ReadConfig) -> Dataset:
    root = Path(source)
    places = [place for place in _folders(root, "") if len(place[1])]
    sampled = [places[index] for index in spread(len(places), _SAMPLED_OBJECTS)]
    pictures, poses = (
        [root / file for place in sampled for file in _files(*place, suffix)]
        for suffix in ("png", "json")
    )
    store = _Store(FolderStore(root, stills=True, sizes={DEFAULT_CAMERA: _size(pictures)}))
    episodes = []
    for folder, views in places:
        name = re.sub(r"(^|/)campos[^/]*$", "", folder) or "object"
        # By its own id, an object keeps its side of the split whichever folder above is named.
        columns, group = Columns(store, (folder, views)), name.rpartition("/")[2]
        episodes.append(Episode(name, len(views), columns, group=group))
    return Dataset(
        source=source,
        format="g-objaverse",
        episodes=episodes,
        cameras=[DEFAULT_CAMERA],
        state_keys=[],
        action_key=None,
        fps=None,
        fingerprint=digest(
            [(folder, views.tobytes().hex()) for folder, views in places],
            fingerprint_files(root, pictures + poses),
        ),
        stills=True,
        notes=[UNUSED_NOTE],
    )


def _folders(root: Path, folder: str, depth: int = _DEPTH) -> Iterator[tuple[str, np.ndarray]]:
    """Each folder down to the objects', with the numbers of the views in it that are used."""
    within = [name for name in entries(root / folder) if name.endswith("/")]
    views = [name[:-1] for name in within if _VIEW.fullmatch(name)]
    # Objects' ids can have five digits too.
    if not any((root / folder / view / f"{view}.png").is_file() for view in views[:40]):
        views = []
    yield folder, np.array([int(view) for view in views if view not in UNUSED_VIEWS], np.int32)
    for name in within if depth and not views else ():
        yield from _folders(root, f"{folder}/{name}".strip("/"), depth - 1)


def _files(folder: str, views: np.ndarray, suffix: str) -> list[str]:
    return [f"{folder}/{view:05d}/{view:05d}.{suffix}".lstrip("/") for view in views.tolist()]


def _size(pictures: list[Path]) -> tuple[int, int]:
    for path in pictures:
        try:
            return image_size(path, str(path))
        except BadSampleError:
            continue
    raise DataError(f"Neither {pictures[0]} nor the views after it can be read. Copy them again.")
