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
from urllib.parse import urlsplit
from urllib.request import url2pathname

from etude.data.choices import apply_choices
from etude.data.episode import Dataset
from etude.data.files.handles import release_all
from etude.data.files.paths import entries, file_fault, is_folder, walk
from etude.data.read_config import ReadConfig
from etude.data.survey import survey
from etude.errors import DataError
from etude.storage import hub
from etude.storage.checksums import digest
from etude.storage.remote import is_url, shown
from etude.storage.settings import to_plain

# These have a root folder of their own, which may lie a few levels beneath the one given.
STORES = {"lerobot.reader": "LeRobot", "zarr_store": "zarr"}
# These are loose files, tried in this order.
COLLECTIONS = {
    "hdf5.reader": "robomimic, LIBERO and ALOHA HDF5",
    "webdataset.reader": "WebDataset",
    "image_parquet.reader": "image parquet",
    "arrays": ".npy and .npz arrays",
    "folders.reader": "folders of images or videos",
}
# These also take URLs and patterns.
_PATTERNED = ("webdataset.reader", "image_parquet.reader")
_HINTS = {
    ".tfrecord": "Convert TFRecord (RLDS) files to LeRobot first.",
    ".pkl": "Pickles can run code, so they are never opened. Save the arrays as .npz.",
    ".zip": "Unpack the zip file first.",
    ".parquet": "A LeRobot data set is named by the folder that holds meta/info.json.",
}
_SEARCH_DEPTH = 3


def open_dataset(source: str | Path, read: ReadConfig = ReadConfig()) -> Dataset:  # noqa: B008
    """Open a folder, file, shard pattern or URL as a sequence of episodes.

    Nothing is written beside the data. Faults that leave something to read are listed in
    `dataset.problems`, and what was chosen in `dataset.notes`.
    """
    try:
        name, location = recognise(str(source))
        dataset = survey(apply_choices(_module(name).read(location, read), read))
    finally:
        release_all()
    # Only changed options count, so that a new option leaves existing fingerprints as they are.
    defaults = to_plain(ReadConfig())
    changed = {name: value for name, value in to_plain(read).items() if value != defaults[name]}
    return replace(
        dataset, source=shown(str(source)), fingerprint=digest(dataset.fingerprint, changed)
    )


def recognise(source: str) -> tuple[str, str]:
    """The format's name in the tables above, and where the data set really starts."""
    if not source.strip():
        raise DataError("The data set's path is empty. Name a folder or a file.")
    location = str(hub.local_folder(source, "dataset") or os.path.expanduser(source))  # noqa: PTH111
    if location.startswith("file://"):
        location = url2pathname(urlsplit(location).path)
    is_local = not is_url(location) and os.path.exists(location)  # noqa: PTH110
    if is_local and (stores := _find_stores(Path(location))):
        if len(stores) > 1:
            names = ", ".join(found for _, found in stores[:3]) + ", ..." * (len(stores) > 3)
            raise DataError(
                f"{source} holds {len(stores)} data sets: {names}\n"
                "Name one. To train on a mixture, list each after --data."
            )
        return stores[0]
    for name in COLLECTIONS if is_local else _PATTERNED:
        if _module(name).detect(location):
            return name, location
    raise DataError(_why_unknown(Path(location)) if is_local else _why_absent(location))


def _why_absent(location: str) -> str:
    if is_url(location):
        return (
            f"There are no shards or parquet files at {shown(location)}. Check the URL. "
            "Other formats must be downloaded first."
        )
    path = Path(location)
    if os.path.islink(path):  # noqa: PTH114
        return f"{location} is a broken link. Check what it points to."
    beside = [entry.name for entry in entries(path.parent)] if path.parent.is_dir() else []
    if close := get_close_matches(path.name, beside, n=1, cutoff=0.75):
        return f"There is no file or folder {location}. Did you mean {path.parent / close[0]}?"
    return f"There is no file or folder {location}. {hub.hint(location) or 'Check the path.'}"


def _why_unknown(path: Path) -> str:
    files = list(islice(walk(path), 200))
    if not files:
        return f"{path} holds no files. Check the path."
    for file in files:
        if (fault := file_fault(file)) and (file == path or fault[0] != "is empty"):
            return f"{file} {fault[0]}. {fault[1]}"
    hint = next(
        (_HINTS[mark] for file in files for mark in _HINTS if mark in file.name.lower()), ""
    )
    names = ", ".join(file.name for file in files[:3]) + ", ..." * (len(files) > 3)
    return (
        f"{path} is not a data set that etude recognises{f' (it holds {names})' * path.is_dir()}. "
        f"{hint}\nThe formats are: {', '.join([*STORES.values(), *COLLECTIONS.values()])}."
    )


def _find_stores(path: Path) -> list[tuple[str, str]]:
    """The stores that lie least deep beneath a path."""
    level, seen = [path], {path.resolve(), *path.resolve().parents}
    for _ in range(_SEARCH_DEPTH + 1):
        if found := [
            (name, str(p)) for p in level for name in STORES if _module(name).detect(str(p))
        ]:
            return found
        beneath = {
            Path(entry.path).resolve(): Path(entry.path)
            for folder in level
            if folder.is_dir()
            for entry in entries(folder)
            if is_folder(entry) or entry.name.lower().endswith(".zip")
        }
        level = [given for real, given in beneath.items() if real not in seen]
        seen.update(beneath)
    return []


def _module(name: str) -> ModuleType:
    # Imported on use, since each format's library takes a while to load.
    return import_module(f"{__name__}.{name}")
