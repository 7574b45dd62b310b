"""G-Objaverse as it is downloaded: `GROUP/OBJECT/campos_512_v4/VIEW/VIEW.png`, and `VIEW.json`.

It has ten million views, so opening it lists folders and reads almost no file.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.columns import Columns, LazyColumn
from etude.data.episode import Column, Dataset, Episode, spread
from etude.data.files.images import first_size
from etude.data.files.metadata import read_json
from etude.data.files.paths import entries, fingerprint_files, read_sample
from etude.data.formats.folders.columns import EpisodeRef, FolderStore
from etude.data.formats.folders.layout import DEFAULT_CAMERA, Track
from etude.data.formats.views.poses import (
    ELEVATION,
    UNUSED_NOTE,
    UNUSED_VIEWS,
    decode_elevation,
    is_pose,
)
from etude.data.read_config import ReadConfig
from etude.errors import DataError
from etude.storage.checksums import digest

_VIEW = re.compile(r"\d{5}/")
_DEPTH = 4
_FOLDERS_PROBED = 64
"""Folders that are looked into before a data set is taken to be something else."""
_SAMPLED_OBJECTS = 256


@dataclass(frozen=True)
class _Store:
    """A ref is an object's folder, and the numbers of its views."""

    images: FolderStore

    def names(self, ref: Any) -> Sequence[str]:
        return [DEFAULT_CAMERA, ELEVATION]

    def column(self, ref: tuple[str, np.ndarray], key: str) -> Column:
        if key == ELEVATION:
            return _Elevations([self.images.root / file for file in _files(*ref, "json")])
        track = Track.of("", _files(*ref, "png"))
        return self.images.column(EpisodeRef({key: track}, len(track), {}), key)


class _Elevations(LazyColumn):
    def __init__(self, paths: list[Path]) -> None:
        self.paths, self.shape, self.dtype = paths, (len(paths),), np.dtype(np.float32)

    def read(self, start: int, stop: int) -> np.ndarray:
        paths = self.paths[start:stop]
        return np.array([decode_elevation(read_sample(p), str(p)) for p in paths], self.dtype)


def detect(source: str) -> bool:
    root = Path(source)
    for folder, views in islice(_folders(root, ""), _FOLDERS_PROBED) if root.is_dir() else ():
        for file in _files(folder, views[:3], "json"):
            with suppress(DataError):
                if is_pose(read_json(root / file)):
                    return True
    return False


def read(source: str, options: ReadConfig) -> Dataset:
    root = Path(source)
    refs = [ref for ref in _folders(root, "") if len(ref[1])]
    sampled = [refs[index] for index in spread(len(refs), _SAMPLED_OBJECTS)]
    images, poses = (
        [root / file for ref in sampled for file in _files(*ref, suffix)]
        for suffix in ("png", "json")
    )
    store = _Store(FolderStore(root, stills=True, sizes={DEFAULT_CAMERA: first_size(images)}))
    episodes = []
    for folder, views in refs:
        name = re.sub(r"(^|/)campos[^/]*$", "", folder) or "object"
        # By its own id, an object keeps its side of the split whichever folder above is named.
        columns, group = Columns(store, (folder, views)), name.rpartition("/")[2]
        episodes.append(Episode(name, len(views), columns, group=group))
    return Dataset(
        source=source,
        format="g-objaverse",
        episodes=episodes,
        cameras=[DEFAULT_CAMERA],
        fingerprint=digest(
            [(folder, views.tobytes().hex()) for folder, views in refs],
            fingerprint_files(root, images + poses),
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
