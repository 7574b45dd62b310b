"""The true shapes and types of a LeRobot data set's features, read off its files."""

import math
import os
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from etude.data.episode import spread
from etude.data.files.images import image_size
from etude.data.files.metadata import as_count
from etude.data.files.parquet import leaf_type
from etude.data.files.paths import file_fault
from etude.data.files.video import video_size
from etude.data.formats.lerobot.columns import Clip, EpisodeRef, Feature, LeRobotStore
from etude.data.formats.lerobot.meta import Meta
from etude.data.keys import is_depth
from etude.data.problems import DROP_REMEDY, Problem
from etude.errors import DataError

_INDEX_KEYS = ("frame_index", "episode_index", "index", "task_index")
_BYTES = np.dtype(np.uint8)


def describe_videos(
    meta: Meta,
    store: LeRobotStore,
    refs: list[EpisodeRef],
    columns: Collection[str],
    recorded: Collection[str],
) -> dict[str, Feature]:
    """The cameras that have videos. Notes each faulty file in the store.

    Args:
        columns: The keys that the rows hold, and so need no video.
        recorded: The cameras that are known to have had videos.
    """
    features, absent = {}, {}
    for slot, key in enumerate(store.video_keys):
        files = list({ref.clips[slot].file: None for ref in refs})
        if key in columns:
            continue
        if not any(os.path.lexists(meta.root / file) for file in files):
            absent[key] = files[0].partition("#")[0]
            continue
        size = None
        for file in files:
            if fault := file_fault(meta.root / file):
                store.faults.setdefault(file, fault)
            elif size is None:
                try:
                    size = video_size(meta.root / file, str(meta.root / file))
                except DataError as error:
                    store.faults[file] = str(error)
        _find_offsets(store, [ref.clips[slot] for ref in refs])
        for ref in refs:
            if reason := store.faults.get(ref.clips[slot].file):
                meta.problems.append(Problem("error", reason, DROP_REMEDY, key, str(ref.number)))
        features[key] = Feature("video", (*_checked_size(meta, key, size), 3), _BYTES)
    for key, file in absent.items():
        is_lost = key in recorded or len(absent) == len(store.video_keys)
        message = f"The camera {key} is declared, but has no files such as {meta.root / file}."
        remedy = "It is left out. Download its videos, or remove it from meta/info.json."
        meta.problems.append(Problem("error" if is_lost else "warning", message, remedy, key))
    return features


def _find_offsets(store: LeRobotStore, clips: list[Clip]) -> None:
    """Tools that merge data sets have let a video's times run on from those of the one before."""
    starts = {clip.file: clip.start for clip in sorted(clips, key=lambda clip: -clip.start)}
    for file in (file for file, start in starts.items() if start and file not in store.faults):
        try:
            timeline = store.videos.timeline(store.root / file)
        except DataError as error:
            store.faults[file] = str(error)
            continue
        fps, start, end = timeline.fps or store.fps or 1, starts[file], store.video_ends[file]
        if abs((end - start) * fps - len(timeline)) < 0.5:
            store.video_offsets[file], store.video_ends[file] = start, end - start
        elif end * fps > len(timeline) + 2:
            store.faults[file] = (
                f"The episode table gives {store.root / file} the times {start:g} to {end:g} s, "
                f"but it lasts {len(timeline) / fps:g} s. Merge or download the data set again."
            )


def describe_columns(meta: Meta, store: LeRobotStore, refs: list[EpisodeRef]) -> dict[str, Feature]:
    schema = store.tables.file(meta.root / refs[0].file).schema
    features = {}
    for column in schema:
        is_video = meta.declared_type(column.name) == "video" and not _is_encoded(column.type)
        if is_video or column.name.startswith("__index_level"):
            continue
        faults = []
        # One damaged file must not hide a key from the whole data set.
        for index in spread(len(refs), 4):
            try:
                if feature := _describe(meta, store, refs[index], column):
                    features[column.name] = feature
                break
            except DataError as error:
                faults.append(str(error))
        else:
            needed = column.name == "action" or column.name in store.video_keys
            message = f"{column.name} is left out. {faults[0]}"
            meta.problems.append(
                Problem("error" if needed else "warning", message, key=column.name)
            )
    for key in meta.features:
        if key not in {*schema.names, *_INDEX_KEYS, *store.video_keys} and not meta.is_depth(key):
            message = f"{key} is declared, but {refs[0].file} has no such column."
            meta.problems.append(Problem("warning", message, "Remove it from meta/info.json.", key))
    derived = dict.fromkeys(_INDEX_KEYS, Feature("derived", (), np.dtype(np.int64)))
    if store.tasks:
        derived["task"] = Feature("derived", (), np.dtype(object))
    return features | {key: feature for key, feature in derived.items() if key not in features}


def _is_encoded(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind := leaf_type(kind)):
        return {"bytes", "path"} <= {part.name for part in kind}
    return kind in (pa.binary(), pa.large_binary())


def _describe(meta: Meta, store: LeRobotStore, ref: EpisodeRef, column: pa.Field) -> Feature | None:
    key, kind, declared = column.name, leaf_type(column.type), meta.declared_type(column.name)
    path, rows = meta.root / ref.file, (ref.first_row, ref.first_row + 1)
    is_text = kind in (pa.string(), pa.large_string())
    if _is_encoded(kind) or (is_text and declared == "image"):
        raw = store.tables.images(path, key, *rows, meta.root)[0]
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
        return (stated[0], stated[1]) if len(stated) == 2 else (2, 2)
    if len(stated) == 2 and stated != size:
        message = f"{key} is declared as {stated[0]}×{stated[1]}, but is {size[0]}×{size[1]}."
        meta.problems.append(Problem("warning", message, "Correct meta/info.json.", key))
    return size


def _declared_shape(meta: Meta, key: str) -> tuple[int, ...]:
    shape = meta.features.get(key, {}).get("shape")
    return tuple(as_count(side) or 0 for side in shape) if isinstance(shape, list) else ()
