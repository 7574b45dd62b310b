"""Opening parquet files: finding their columns of images, and counting their usable rows."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etude.data.episode import Dataset
from etude.data.files.images import IMAGE_SUFFIXES, is_image
from etude.data.files.metadata import decode_json
from etude.data.files.paths import first_bytes
from etude.data.formats import shard_lists
from etude.data.formats.image_parquet.row_groups import RowGroup, Table, opened, presence
from etude.data.formats.shard_lists import ShardFile
from etude.data.formats.views.poses import (
    ELEVATION,
    UNUSED_NOTE,
    UNUSED_VIEWS,
    decode_elevation,
    is_pose,
)
from etude.data.problems import Problem, a_few, counted
from etude.data.read_config import ReadConfig
from etude.data.shards import Codec, Runs, Sharded, chosen_cameras, image_codec, run_starts
from etude.errors import BadSampleError, DataError
from etude.storage.checksums import digest
from etude.storage.pinned import PinnedEntry
from etude.storage.remote import is_url, shown

SUFFIXES = (".parquet", ".parq", ".pq")

_VIEW = re.compile(r"\d+\.(\w+)")
_SPLIT = re.compile(r"(?:^|[/_.-])(train|test|validation|valid|val|dev)(?=[/_.-])")


@dataclass(frozen=True)
class _Counts:
    """What one file holds."""

    rows: int
    groups: list[list[int]]
    """For each row group, its number of usable rows, or for objects the views of each."""


def detect(source: str) -> bool:
    uris = list(shard_lists.locations(source, SUFFIXES))[:8]
    named = [uri for uri in uris if shown(uri).lower().endswith(SUFFIXES)]
    for uri in named or [p for p in uris if first_bytes(Path(p), 4) == b"PAR1"]:
        try:
            if _image_columns(shard_lists.open_files({uri: None})[0][0]):
                return True
        except DataError:
            # Let `read` explain, unless the file may be a mere side-car of another format.
            if not Path(uri).name.startswith("metadata."):
                return True
    return False


def read(source: str, options: ReadConfig) -> Dataset:
    found, notes = _training_split(source, shard_lists.locations(source, SUFFIXES))
    files, problems = shard_lists.open_files(found)
    table, cameras, codecs = _plan(source, files, options)

    shards, usable, left_out = [], [], 0
    count = partial(_counts, table)
    for file, counts in zip(files, shard_lists.in_parallel(count, files, found), strict=True):
        if isinstance(counts, Problem):
            problems.append(counts)
            continue
        usable.append(file)
        for number, sizes in enumerate(counts.groups):
            total = sum(sizes)
            edges = np.cumsum([0, *sizes])[:-1] if table.views else run_starts(total, counts.rows)
            if total:
                shards.append(RowGroup(file, number, table, edges, total))
        left_out += counts.rows - sum(map(len if table.views else sum, counts.groups))
    if not shards:
        raise DataError(f"{shown(source)} holds no images. {problems[0] if problems else ''}")
    if left_out:
        message = f"Left out {counted(left_out, 'row')} for lack of {' or '.join(cameras)}."
        problems.append(Problem("warning", message, "Choose other columns with --read.cameras."))
    if table.views:
        notes.append("Each row is read as an object, and its numbered columns as its views.")
    fingerprint = shard_lists.fingerprint(usable)
    if table.posed:
        notes.append(UNUSED_NOTE)
        fingerprint = digest(fingerprint, table.needed)
    return Sharded(
        source=source,
        format="image-parquet",
        episodes=Runs(
            shards, {key: codec or image_codec(shards, key) for key, codec in codecs.items()}
        ),
        cameras=cameras,
        fingerprint=fingerprint,
        stills=True,
        problems=problems,
        notes=notes,
        shards={shard.name: shard for shard in shards},
        remote=any(file.remote for file in usable),
    )


def _training_split(source: str, found: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """From a folder that holds several splits, only `train`."""
    root = source.rstrip("/")
    within = {uri: uri.removeprefix(root) for uri in found if uri.startswith(f"{root}/")}
    splits = {uri: match[1] for uri, name in within.items() if (match := _SPLIT.search(name))}
    others = [uri for uri, split in splits.items() if split != "train"]
    if not others or "train" not in splits.values():
        return found, []
    note = (
        f"Only the train split is read, not {a_few([*map(shown, others)], 1)}. "
        "To validate on those, name them in --val-data."
    )
    return {uri: found[uri] for uri, split in splits.items() if split == "train"}, [note]


def _plan(
    source: str, files: list[ShardFile], options: ReadConfig
) -> tuple[Table, list[str], dict[str, Codec | None]]:
    """How to read every file, going by the first with images. Their codecs come later."""
    cause = ""
    for file in files:
        try:
            if images := _image_columns(file):
                break
        except BadSampleError as error:
            cause = cause or str(error)
    else:
        raise DataError(cause or f"{shown(source)} has no column of images.")
    with opened(file) as parquet:
        schema = parquet.schema_arrow
    root = None if is_url(source) else str(_root(source, file))

    views = [name for name in images if _VIEW.fullmatch(name)]
    if len(views) > 1:
        kind = Counter(name.partition(".")[2] for name in views).most_common(1)[0][0]
        views = [name for name in views if name.endswith(f".{kind}")]
        return _plan_of_objects(file, views, schema.names, root, options.views)

    cameras = chosen_cameras(dict.fromkeys(images, 1), options)
    codecs = dict.fromkeys(cameras)
    for column in schema:
        if pa.types.is_integer(column.type):
            codecs[column.name] = Codec(decode_json, (), np.int64)
        elif pa.types.is_floating(column.type):
            codecs[column.name] = Codec(decode_json, (), np.float64)
        elif column.type in (pa.string(), pa.large_string(), pa.bool_()):
            codecs[column.name] = Codec(decode_json)
    return Table({key: [key] for key in codecs}, cameras, root), cameras, codecs


def _plan_of_objects(
    file: ShardFile, views: list[str], stored: list[str], root: str | None, posed: bool
) -> tuple[Table, list[str], dict[str, Codec | None]]:
    """For rows of views. G-Objaverse is known by the cameras in their JSON."""

    def beside(view: str) -> str:
        return f"{view.partition('.')[0]}.json"

    codecs: dict[str, Codec | None] = {"image": None}
    described = [name for name in map(beside, views) if name in stored]
    posed = posed and bool(described) and _holds_poses(file, described[:3])
    if posed or len(described) == len(views):
        codecs["json"] = Codec(decode_json)
    if posed:
        codecs[ELEVATION] = Codec(decode_elevation, (), np.float32)
        views = [view for view in views if not view.startswith(UNUSED_VIEWS)]
    columns = {key: views if key == "image" else list(map(beside, views)) for key in codecs}
    return Table(columns, ["image"], root, views=True, posed=posed), ["image"], codecs


def _holds_poses(file: ShardFile, names: list[str]) -> bool:
    with opened(file) as parquet:
        rows = next(parquet.iter_batches(32, columns=names, use_threads=False))
    for cell in (cell for column in rows.columns for cell in column.to_pylist()):
        with suppress(ValueError, RecursionError):
            if is_pose(json.loads(cell) if isinstance(cell, bytes | str) else cell):
                return True
    return False


def _root(source: str, file: ShardFile) -> Path:
    """The folder that paths in the rows must stay within."""
    folder = Path(source if Path(source).is_dir() else Path(file.location).parent).absolute()
    return folder.parent if folder.name == "data" else folder


def _image_columns(file: ShardFile) -> list[str]:
    def write(into: BinaryIO) -> None:
        with opened(file) as parquet:
            names = _find_images(parquet)
        into.write(json.dumps(names).encode())

    with PinnedEntry("summaries", file.key, write).open() as entry:
        return json.load(entry)


def _find_images(parquet: pq.ParquetFile) -> list[str]:
    """Columns of bytes, or of bytes and paths, whose first value is an image."""
    names = []
    for column in parquet.schema_arrow:
        struct = pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0
        if struct or column.type in (pa.binary(), pa.large_binary(), pa.binary_view()):
            names.append(column.name)
    # Beside an object's views lie its albedo, depth and so on, which are most of the bytes.
    views = [
        name for name in names if _VIEW.fullmatch(name) and Path(name).suffix in IMAGE_SUFFIXES
    ]
    names = views if len(views) > 1 else names
    if not names:
        return []
    rows = next(parquet.iter_batches(32, columns=names, use_threads=False), None)
    return [name for name in names if rows and any(map(_is_image_cell, rows[name].to_pylist()))]


def _is_image_cell(value: Any) -> bool:
    if isinstance(value, dict) and value["bytes"] is None:
        return Path(value.get("path") or "").suffix.lower() in IMAGE_SUFFIXES
    raw = value["bytes"] if isinstance(value, dict) else value
    return raw is not None and (is_image(raw[:12]) or raw.startswith(b"BM"))


def _counts(table: Table, file: ShardFile) -> _Counts | Problem:
    def write(into: BinaryIO) -> None:
        with opened(file) as parquet:
            masks = (presence(parquet, group, table) for group in range(parquet.num_row_groups))
            groups = [
                [n for n in mask.sum(1).tolist() if n] if table.views else [int(mask.sum())]
                for mask in masks
            ]
            counts = _Counts(parquet.metadata.num_rows, groups)
        into.write(json.dumps(asdict(counts)).encode())

    key = digest(file.key, table.needed, *["posed"] * table.posed)
    try:
        with PinnedEntry("summaries", key, write).open() as entry:
            return _Counts(**json.load(entry))
    except BadSampleError as error:
        return Problem("error", str(error), episode=file.name)
    except KeyError as error:
        message = f"{file} has no column {error}, unlike the others, and is left out."
        return Problem("warning", message, "Move it elsewhere.")
