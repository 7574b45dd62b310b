"""Recognising a data set by its content, and opening it in place.

A format is a module with `detect(source) -> bool` and `read(source, options) -> Dataset`. It
presents what the files hold, and collects their faults. The user's choices are applied here.
"""

import os
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from etude.data.choices import apply_choices
from etude.data.episode import Dataset
from etude.data.files.contents import watching
from etude.data.files.handles import release_all
from etude.data.files.paths import entries, file_fault, first_bytes, walk
from etude.data.formats.shard_lists import expand
from etude.data.problems import a_few
from etude.data.read_config import ReadConfig
from etude.data.survey import survey
from etude.errors import DataError
from etude.storage import hub
from etude.storage.checksums import digest
from etude.storage.remote import is_url, shown
from etude.storage.settings import to_plain


class Format(NamedTuple):
    name: str
    title: str
    module: str

    def reader(self) -> ModuleType:
        # Imported on use, since each format's library takes a while to load.
        return import_module(f"{__name__}.{self.module}")


_RLDS = Format("rlds", "RLDS", "rlds.reader")
# These have a root folder of their own, which may lie a few levels beneath the one given.
STORES = [
    Format("lerobot", "LeRobot", "lerobot.reader"),
    Format("zarr", "zarr", "zarr_store"),
    _RLDS,
]
# These also take URLs and patterns.
SHARDS = [
    Format("webdataset", "WebDataset", "webdataset.reader"),
    Format("image-parquet", "image parquet", "image_parquet.reader"),
]
_G_OBJAVERSE = Format("g-objaverse", "G-Objaverse", "views.gobjaverse")
_TRANSFORMS = Format("views", "NeRF's transforms.json", "views.transforms")
# These are loose files, tried in this order. The first spares the others a walk of millions.
COLLECTIONS = [
    _G_OBJAVERSE,
    Format("trajectories", "planned trajectories", "trajectories"),
    Format("hdf5", "robomimic, LIBERO and ALOHA HDF5", "hdf5.reader"),
    *SHARDS,
    Format("arrays", ".npy and .npz arrays", "arrays"),
    Format("views", "images with a table of elevations", "views.table"),
    _TRANSFORMS,
    Format("folder", "folders of images or videos", "folders.reader"),
]
_HINTS = {
    ".tfrecord": "RLDS needs features.json and dataset_info.json beside its TFRecord files.",
    ".pkl": "Pickles can run code, so they are never opened. Save the arrays as .npz.",
    ".zip": "Unpack the zip file first.",
    ".parquet": "Parquet needs a column of images. For LeRobot, name the folder above meta/.",
}
_SEARCH_DEPTH = 3


def open_dataset(source: str | Path, read: ReadConfig = ReadConfig()) -> Dataset:  # noqa: B008
    """Open a folder, file, shard pattern or URL as a sequence of episodes.

    Nothing is written beside the data. Faults that leave something to read are listed in
    `dataset.problems`, and what was chosen in `dataset.notes`.
    """
    try:
        kind, location = recognise(str(source), read)
        with watching() as files:
            dataset = survey(apply_choices(kind.reader().read(location, read), read))
        notes = [*dataset.notes, *_unpaired_videos(dataset, Path(location))]
    finally:
        release_all()
    # Only changed options count, so that a new option leaves existing fingerprints as they are.
    # Where `views` or `transforms` matters, the reader's own fingerprint shows it.
    defaults = to_plain(ReadConfig(views=read.views, transforms=read.transforms))
    changed = {name: value for name, value in to_plain(read).items() if value != defaults[name]}
    return replace(
        dataset,
        source=shown(str(source)),
        fingerprint=digest(dataset.fingerprint, changed),
        files=files,
        notes=notes,
    )


def recognise(source: str, read: ReadConfig = ReadConfig()) -> tuple[Format, str]:  # noqa: B008
    """The format, and where the data set really starts."""
    if not source.strip():
        raise DataError("The data set's path is empty. Name a folder or a file.")
    downloaded = hub.local_folder(source, "dataset", expand)
    location = str(downloaded or os.path.expanduser(source))  # noqa: PTH111
    location = location.removesuffix("meta/info.json") or "."
    if location.startswith("file://"):
        location = url2pathname(urlsplit(location).path)
    is_local = not is_url(location) and os.path.exists(location)  # noqa: PTH110
    if is_local and (stores := _find_stores(Path(location))):
        if len(stores) > 1:
            names = a_few([found for _, found in stores])
            raise DataError(
                f"{source} holds {len(stores)} data sets: {names}\n"
                "Name one. To train on a mixture, list each after --data."
            )
        return stores[0]
    wanted = {_G_OBJAVERSE: read.views, _TRANSFORMS: read.views and read.transforms}
    # Any other JSON file is taken for a list of shards.
    loose = [_TRANSFORMS, *COLLECTIONS] if location.lower().endswith(".json") else COLLECTIONS
    for kind in loose if is_local else [*SHARDS, _RLDS]:
        if wanted.get(kind, True) and kind.reader().detect(location):
            return kind, location
    raise DataError(_why_unknown(Path(location)) if is_local else _why_absent(location))


def _unpaired_videos(dataset: Dataset, path: Path) -> list[str]:
    if dataset.cameras or not dataset.episodes or not path.is_dir():
        return []
    videos = [file.name for file in islice(walk(path), 10_000) if file.suffix.lower() == ".mp4"]
    note = f"Nothing ties videos such as {a_few(videos, 1)} to the steps, so they are not read."
    return [note] if videos else []


def _why_absent(location: str) -> str:
    if is_url(location):
        return (
            f"There are no shards, parquet or RLDS files at {shown(location)}. Check the URL. "
            "Other formats must be downloaded first."
        )
    path = Path(location)
    if os.path.islink(path):  # noqa: PTH114
        return f"{location} is a broken link. Check what it points to."
    beside = [name.rstrip("/") for name in entries(path.parent)] if path.parent.is_dir() else []
    if close := get_close_matches(path.name, beside, n=1, cutoff=0.75):
        return f"There is no file or folder {location}. Did you mean {path.parent / close[0]}?"
    return f"There is no file or folder {location}. {hub.hint(location) or 'Check the path.'}"


def _why_unknown(path: Path) -> str:
    files = list(islice(walk(path), 200))
    if not files:
        return f"{path} holds no files. Check the path."
    for file in files:
        if (fault := file_fault(file)) and (file == path or first_bytes(file)):
            return fault
    hint = next(
        (_HINTS[mark] for file in files for mark in _HINTS if mark in file.name.lower()), ""
    )
    holds = f" (it holds {a_few([file.name for file in files])})" if path.is_dir() else ""
    return (
        f"{path} is not a data set that etude recognises{holds}. {hint}\n"
        f"The formats are: {'; '.join(kind.title for kind in STORES + COLLECTIONS)}."
    )


def _find_stores(path: Path) -> list[tuple[Format, str]]:
    """The stores that lie least deep beneath a path."""
    level, seen = [path], {path.resolve(), *path.resolve().parents}
    for _ in range(_SEARCH_DEPTH + 1):
        if found := [
            (kind, str(p)) for p in level for kind in STORES if kind.reader().detect(str(p))
        ]:
            return found
        beneath = {
            (folder / name).resolve(): folder / name
            for folder in level
            if folder.is_dir()
            for name in entries(folder)
            if name.lower().endswith(("/", ".zip"))
        }
        level = [given for real, given in beneath.items() if real not in seen]
        seen.update(beneath)
    return []
