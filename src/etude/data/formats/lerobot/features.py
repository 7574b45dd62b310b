"""The true shapes and types of a LeRobot data set's features, read off its files."""

import math

import numpy as np
import pyarrow as pa

from etude.data.episode import Problem
from etude.data.files.images import image_size
from etude.data.files.metadata import as_count
from etude.data.files.parquet import leaf_type
from etude.data.files.paths import file_fault
from etude.data.files.video import video_size
from etude.data.formats.lerobot.columns import Feature, LeRobotStore, Place
from etude.data.formats.lerobot.meta import Meta
from etude.data.keys import is_depth
from etude.data.pixels import spread
from etude.data.survey import DROP_REMEDY
from etude.errors import DataError

_INDEX_KEYS = ("frame_index", "episode_index", "index", "task_index")
_BYTES = np.dtype(np.uint8)


def describe_videos(meta: Meta, store: LeRobotStore, places: list[Place]) -> dict[str, Feature]:
    """The cameras that have a readable video. Notes each faulty file in the store."""
    features = {}
    for slot, key in enumerate(store.video_keys):
        files = list({place.clips[slot].file: None for place in places})
        if not any(
            (meta.root / file).exists() or (meta.root / file).is_symlink() for file in files
        ):
            message = f"The camera {key} is declared, but has no files such as {files[0]}."
            remedy = "It is left out. Download its videos, or remove it from meta/info.json."
            meta.problems.append(Problem("warning", message, remedy, key))
            continue
        size = None
        for file in files:
            if fault := file_fault(meta.root / file):
                store.faults.setdefault(file, f"{meta.root / file} {fault[0]}. {fault[1]}")
            elif size is None:
                try:
                    size = video_size(meta.root / file)
                except DataError as error:
                    store.faults[file] = str(error)
        for place in places:
            if reason := store.faults.get(place.clips[slot].file):
                meta.problems.append(Problem("error", reason, DROP_REMEDY, key, str(place.number)))
        features[key] = Feature("video", (*_checked_size(meta, key, size), 3), _BYTES)
    return features


def describe_columns(meta: Meta, store: LeRobotStore, places: list[Place]) -> dict[str, Feature]:
    schema = store.tables.file(meta.root / places[0].file).schema
    features = {}
    for column in schema:
        if column.name in store.video_keys or column.name.startswith("__index_level"):
            continue
        faults = []
        # One damaged file must not hide a key from the whole data set.
        for index in spread(len(places), 4):
            try:
                if feature := _describe(meta, store, places[index], column):
                    features[column.name] = feature
                break
            except DataError as error:
                faults.append(str(error))
        else:
            needed = column.name == "action" or "image" in _declared_type(meta, column.name)
            message = f"{column.name} is left out. {faults[0]}"
            meta.problems.append(Problem("error" if needed else "warning", message))
    for key in meta.features:
        if key not in {*schema.names, *_INDEX_KEYS} and _declared_type(meta, key) != "video":
            message = f"{key} is declared, but {places[0].file} has no such column."
            meta.problems.append(Problem("warning", message, "Remove it from meta/info.json.", key))
    derived = Feature("derived", (), np.dtype(np.int64))
    return features | {key: derived for key in _INDEX_KEYS if key not in features}


def _describe(meta: Meta, store: LeRobotStore, place: Place, column: pa.Field) -> Feature | None:
    key, kind, declared = column.name, leaf_type(column.type), _declared_type(meta, column.name)
    path, rows = meta.root / place.file, (place.first_row, place.first_row + 1)
    is_text = kind in (pa.string(), pa.large_string())
    is_encoded = kind in (pa.binary(), pa.large_binary()) or (
        pa.types.is_struct(kind) and {"bytes", "path"} <= {part.name for part in kind}
    )
    if is_encoded or (is_text and declared == "image"):
        raw = store.tables.pictures(path, key, *rows, meta.root)[0]
        size = _checked_size(meta, key, image_size(raw, f"{key} in {path}"))
        if meta.is_depth(key) or is_depth(key):
            return Feature("depth", size, np.dtype(np.float32))
        return Feature("image", (*size, 3), _BYTES)
    if pa.types.is_nested(kind) or pa.types.is_null(kind):
        return None
    row = store.tables.values(path, key, *rows)
    shape, dtype = row.shape[1:], row.dtype
    if declared in ("float32", "float64") and dtype.kind in "iuf":
        dtype = np.dtype(declared)
    stated = _declared_shape(meta, key)
    if stated and math.prod(stated) != math.prod(shape) and not is_text:
        message = f"{key} is declared with shape {stated}, but its rows have shape {shape}."
        meta.problems.append(Problem("warning", message, "Correct meta/info.json.", key))
    elif len(stated) > max(len(shape), 1):
        shape = stated
    return Feature("values", () if key in (*_INDEX_KEYS, "timestamp") else shape, dtype)


def _checked_size(meta: Meta, key: str, size: tuple[int, int] | None) -> tuple[int, int]:
    """The size found in the files, or else the declared one."""
    shape = _declared_shape(meta, key)
    stated = shape[1:] if len(shape) == 3 and shape[0] in (1, 3, 4) else shape[:2]
    if size is None:
        return (stated[0], stated[1]) if len(stated) == 2 else (1, 1)
    if len(stated) == 2 and stated != size:
        message = f"{key} is declared as {stated[0]}×{stated[1]}, but is {size[0]}×{size[1]}."
        meta.problems.append(Problem("warning", message, "Correct meta/info.json.", key))
    return size


def _declared_type(meta: Meta, key: str) -> str:
    return str(meta.features.get(key, {}).get("dtype"))


def _declared_shape(meta: Meta, key: str) -> tuple[int, ...]:
    shape = meta.features.get(key, {}).get("shape")
    return tuple(as_count(side) or 0 for side in shape) if isinstance(shape, list) else ()
