"""CSV, JSON and array files that carry the actions and labels of images and videos."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.files.delimited import parse_delimited, plain_name
from etude.data.files.metadata import as_number, json_values, read_metadata
from etude.data.files.npy import ARRAY_SUFFIXES, loaded_arrays, open_arrays, pickle_refusal
from etude.data.files.parquet import ParquetFile
from etude.data.files.paths import natural_key, require_whole
from etude.data.keys import TASK_KEYS
from etude.errors import DataError

SIDECAR_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", *ARRAY_SUFFIXES}
FILE_KEYS = (
    *("file_name", "filename", "file", "file_path", "image_path", "video_path"),
    *("path", "image", "video"),
)
EPISODE_KEYS = ("episode", "episode_index", "episode_id", "episode_idx")
TIME_KEYS = ("timestamp", "timestamps", "time", "t", "time_s")
FRAME_KEYS = ("frame", "frame_index", "frame_idx", "frame_id", "step", "step_index")

OBJECT_KEYS = (
    "object",
    "object_id",
    "object_name",
    "obj",
    "obj_id",
    "uid",
    "mesh",
    "model",
    "group",
)
MOST_SPARSE_KEYS = 64
"""Keys that get blanks where most rows lack them. With all, memory would grow quadratically."""

_VECTOR_NAMES = ("action", "actions", "act", "state", "states", "qpos", "joints", "proprio")
_NUMBERED = re.compile(r"(.+?)[_.\[]?(\d+)\]?")
_PART_OF_VECTOR = re.compile(rf"({'|'.join(_VECTOR_NAMES)})_(.+)")
# pandas writes both for columns without names, and for a row of NaN.
_ROW_OR_NOT = re.compile(r'\A0([,;\t]1\b.*)?$|^[,;\t"]+$(?=\n.*\d)', re.MULTILINE)


@dataclass
class Sidecar:
    rows: dict[str, np.ndarray] = field(default_factory=dict)
    """Values over steps, or over files. Text has dtype object, and an absent number is NaN."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Single values, such as the task."""
    parts: dict[str, list[str]] = field(default_factory=dict)
    """For each vector that was joined from several columns, their names."""
    doubt: str = ""
    """Names a line that may or may not be a row. Rows must then equal the frames in number."""

    def first_of(self, keys: Iterable[str]) -> str | None:
        return next((key for key in keys if key in self.rows), None)


def read_sidecar(path: Path, key: str = "action") -> Sidecar:
    """`key` names the values where the file itself does not, as with a bare list of vectors."""
    suffix = path.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        return _from_arrays(path, key)
    if suffix == ".parquet":
        require_whole(path)
        file = ParquetFile(path)
        return from_records(file.whole(file.schema.names).to_pylist(), str(path))
    text = read_metadata(path)
    if suffix in (".csv", ".tsv"):
        columns = parse_delimited(text, str(path), FILE_KEYS + OBJECT_KEYS + TASK_KEYS[:-1])
        sidecar = from_columns(columns, str(path), unnamed=key)
        if unclear := _ROW_OR_NOT.search(text):
            line = text.count("\n", 0, unclear.start()) + 1
            sidecar.doubt = f"Line {line} of {path} may or may not be a row. "
    else:
        values = list(json_values(text, str(path)))
        is_document = len(values) == 1 and (suffix == ".json" or isinstance(values[0], list))
        sidecar = _from_json(values[0] if is_document else values, key, str(path))
    # A file called actions.csv says by its name what its x, y and z are.
    named = any(name.startswith(_VECTOR_NAMES) for name in sidecar.rows)
    if path.stem.lower().endswith(_VECTOR_NAMES) and not named:
        _join_all(sidecar, key, str(path))
    return sidecar


def _join_all(sidecar: Sidecar, vector: str, name: str) -> None:
    skipped = (*TIME_KEYS, *FRAME_KEYS, *EPISODE_KEYS, *FILE_KEYS, *TASK_KEYS)
    rows = {k: v for k, v in sidecar.rows.items() if k not in (*skipped, "index", "reward", "done")}
    for key, values in rows.items():
        if values.dtype.kind == "O":
            _refuse_stray_value(key, [None if value == "" else value for value in values], name)
    parts = {key: values for key, values in rows.items() if values.dtype.kind in "bif"}
    for key in filter(lambda key: key.startswith("(column"), parts):
        raise DataError(f"{name} has numbers without a heading {key}. Name or remove them.")
    if len({len(part) for part in parts.values()}) == 1:
        sidecar.rows[vector] = np.column_stack(list(parts.values()))
        if all(part.ndim == 1 for part in parts.values()):
            sidecar.parts[vector] = list(parts)


def from_records(records: list[dict[str, Any]], name: str) -> Sidecar:
    flat = [_flattened(record) for record in records]
    counts = Counter(key for record in flat for key in record)
    usual = {key for key, _ in counts.most_common(MOST_SPARSE_KEYS)} | {*TASK_KEYS, "success"}
    keys = [
        key
        for key, count in counts.items()
        if count * MOST_SPARSE_KEYS >= len(flat) or key in usual or key.startswith(_VECTOR_NAMES)
    ]
    return from_columns({key: [record.get(key) for record in flat] for key in keys}, name)


def _from_json(value: Any, key: str, name: str) -> Sidecar:
    if isinstance(value, list):
        if all(isinstance(item, dict) for item in value):
            return from_records(value, name)
        return from_columns({key: value}, name)
    if not isinstance(value, dict):
        return Sidecar()
    sidecar, columns = Sidecar(), {}
    for part, item in _flattened(value).items():
        if isinstance(item, list) and item and all(isinstance(row, dict) for row in item):
            rows = from_records(item, name).rows
            # "actions": [{"x": ...}] holds parts of the action; "steps": [...] holds whole steps.
            is_vector = part in _VECTOR_NAMES and not any(k.startswith(_VECTOR_NAMES) for k in rows)
            for inner, values in rows.items():
                is_part = is_vector and inner not in TIME_KEYS + FRAME_KEYS
                sidecar.rows[f"{part}.{inner}" if is_part else inner] = values
        elif isinstance(item, list):
            columns[part] = item
        else:
            sidecar.facts[part] = item
    sidecar.rows |= from_columns(columns, name).rows
    return sidecar


def _from_arrays(path: Path, key: str) -> Sidecar:
    sidecar = Sidecar()
    for member, array in open_arrays(path, loaded_arrays()).items():
        if array.dtype.hasobject:
            raise DataError(pickle_refusal(array.name))
        if not array.shape:
            sidecar.facts[member or key] = array.take(()).item()
        else:
            sidecar.rows[member or key] = array[:]
    return sidecar


def from_columns(columns: Mapping[str, list], name: str, unnamed: str = "") -> Sidecar:
    """Also joins `action_0, action_1` or `action_x, action_y` into one vector."""
    rows = {key: _to_array(key, values, name) for key, values in columns.items() if values}
    vectors, parts = defaultdict(list), {}
    for key, values in rows.items():
        match = _NUMBERED.fullmatch(key) or _PART_OF_VECTOR.fullmatch(key)
        if values.ndim == 1 and values.dtype.kind in "bif" and (match or key.isdigit()):
            vectors[unnamed if key.isdigit() or not match else match[1]].append(key)
    for vector, keys in vectors.items():
        if vector and vector not in rows and len({len(rows[key]) for key in keys}) == 1:
            if all(key[-1] in "0123456789]" for key in keys):
                keys.sort(key=natural_key)
            if len(keys) > 1 or vector in (*_VECTOR_NAMES, unnamed):
                rows[vector] = np.column_stack([rows.pop(key) for key in keys])
                parts[vector] = keys
    return Sidecar(rows, parts=parts)


def _to_array(key: str, values: list, name: str) -> np.ndarray:
    example = next((value for value in values if value is not None), None)
    is_label = key in FILE_KEYS + TASK_KEYS + EPISODE_KEYS
    if example is not None and not (is_label and isinstance(example, str)):
        try:
            gap = np.full(np.shape(example), np.nan)
            array = np.array([gap if value is None else value for value in values])
            numbers = array if array.dtype.kind in "bif" else array.astype(np.float64)
            # As numbers, the names 007 and 7 would be one.
            if key not in OBJECT_KEYS or len(np.unique(numbers)) == len(np.unique(array)):
                return numbers
        except (TypeError, ValueError, OverflowError):
            if key.startswith(_VECTOR_NAMES) or key.isdigit():
                _refuse_stray_value(key, values, name)
    return np.fromiter(("" if value is None else value for value in values), object, len(values))


def _refuse_stray_value(key: str, values: list, name: str) -> None:
    """A typing error among actions must not quietly turn their column into text."""
    holds_episodes = any(isinstance(v, list) and v and isinstance(v[0], list) for v in values)
    if holds_episodes:
        return

    def form(value: Any) -> Any:
        if isinstance(value, list):
            return len(value), all(isinstance(v, list) or as_number(v) is not None for v in value)
        return as_number(str(value).replace(",", ".")) is not None

    given = [(row, value) for row, value in enumerate(values, 1) if value is not None]
    forms = [form(value) for _, value in given]
    counts = Counter(forms)
    usual = max(counts, key=lambda kind: (counts[kind], bool(kind)), default=False)
    if usual and len(counts) > 1:
        row, value = next(pair for pair, own in zip(given, forms, strict=True) if own != usual)
        raise DataError(
            f"{name}, row {row}: {key} is {value!r:.60}, unlike the other rows. "
            "Give every row the same count of numbers."
        )


def _flattened(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{plain_name(key)}.")
        else:
            flat[prefix + plain_name(key)] = value
    return flat
