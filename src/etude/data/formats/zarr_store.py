"""Diffusion-policy replay buffers: zarr v2 or v3, as a folder or a zip file."""

import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.choices import View
from etude.data.columns import Columns, LazyColumn, read_blocks
from etude.data.episode import Dataset, Episode
from etude.data.files.handles import Recent, size_in_bytes
from etude.data.files.metadata import as_number, decode_json, read_json
from etude.data.files.paths import (
    decoding,
    file_fault,
    fingerprint_files,
    first_bytes,
    natural_key,
    walk,
)
from etude.data.formats.cutting import Bundle
from etude.data.formats.spans import spans_from_ends
from etude.data.keys import Selection, find_action, find_cameras, find_state
from etude.data.limits import MAX_METADATA_BYTES, MAX_STEPS, check_unpacked_size
from etude.data.problems import Problem, counted
from etude.data.read_config import ReadConfig
from etude.errors import BadSampleError, DataError

_ARRAY_METADATA = (".zarray", "zarr.json")
_DOT_FILES = (".zarray", ".zattrs", ".zgroup")
_ENDS = "meta/episode_ends"
# Some of zarr's codecs unpickle, so only those that are known to be harmless are let through.
_CODECS = {
    *("blosc", "zstd", "lz4", "zlib", "gzip", "bz2", "lzma"),
    *("delta", "shuffle", "quantize", "bitround", "packbits", "fixedscaleoffset", "astype"),
    *("crc32", "crc32c", "adler32", "fletcher32"),
    *("vlen-utf8", "vlen-bytes", "bytes", "transpose", "sharding_indexed"),
}
_SMALLEST_BLOCK_BYTES = 2**18


def detect(source: str) -> bool:
    path = Path(source)
    if path.is_dir():
        return any((path / name).exists() for name in (".zgroup", "zarr.json", _ENDS))
    if not first_bytes(path).startswith(b"PK") or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(_ARRAY_METADATA) for name in archive.namelist())


def read(source: str, options: ReadConfig) -> Dataset:
    store = _Store(Path(source))
    names = store.list_files()
    if not any(f"{_ENDS}/{mark}" in names for mark in _ARRAY_METADATA):
        raise DataError(
            f"{source} is a zarr store without the array {_ENDS}, which says where episodes end. "
            "If the store was copied, check that its dot files (.zarray) came along."
        )
    problems: list[Problem] = []
    arrays = dict(_open_arrays(store, names, problems))
    ends = _Array(store, _ENDS, _description(store, _ENDS, names))
    if len(ends) > MAX_STEPS:
        raise DataError(f"{ends.name} lists over {MAX_STEPS:,} episodes. Mend it.")
    stored_rows = max(map(len, arrays.values()), default=0)
    spans = spans_from_ends(ends[:], stored_rows, ends.name, problems)
    rows = sum(spans[-1])
    for key, array in list(arrays.items()):
        if len(array) < rows:
            del arrays[key]
            message = (
                f"{array.name} has {counted(len(array), 'row')}, not {rows:,}, and is left out."
            )
            problems.append(Problem("warning", message, "Record or convert it again.", key))
        else:
            problems += _check_chunks(key, array, names, rows)

    whole = Bundle(arrays)
    fingerprinted = [store.path] if store.is_zip else [store.path / name for name in sorted(names)]
    dataset = Dataset(
        source=source,
        format="zarr",
        episodes=[
            Episode(str(i), span[1], Columns(whole, (i, *span)))
            for i, span in enumerate(spans)
            if span[1]
        ],
        cameras=find_cameras(arrays),
        state_keys=find_state(arrays),
        action_key=find_action(arrays),
        fps=store.fps(names),
        fingerprint=fingerprint_files(store.path, fingerprinted),
        problems=problems,
    )
    return _without_block_pose(dataset, arrays, options)


def _without_block_pose(dataset: Dataset, arrays: dict[str, Any], options: ReadConfig) -> Dataset:
    """PushT's state also holds the block's pose, which a policy should have to see for itself."""
    shapes = {key: array.shape[1:] for key, array in arrays.items()}
    fits = dataset.cameras and shapes.get("state") == (5,) and shapes.get("action") == (2,)
    if not fits or not _in_pusht_units(arrays["state"], arrays["action"]):
        return dataset
    note = (
        "This looks like PushT, so the state is agent_pos, the first two dimensions of `state`. "
        "The other three give away the block's pose; --read.state state uses all five."
    )
    view = View({"agent_pos": Selection.parse("state[0:2]", arrays)})
    return view.over(dataset, state_keys=["agent_pos"], notes=[] if options.state else [note])


def _in_pusht_units(state: "_Array", action: "_Array") -> bool:
    """Pixels of a 512-pixel table, but for the block's angle."""
    try:
        states, targets = state[:4096], action[:4096]
    except BadSampleError:  # The survey reports it.
        return False
    rows = np.isfinite(states).all(axis=1) & np.isfinite(targets).all(axis=1)
    pixels, angles = np.hstack([states[rows, :4], targets[rows]]), states[rows, 4]
    on_table = rows.any() and (np.abs(pixels - 256) < 320).all() and (pixels.mean(0) > 32).all()
    return bool(on_table and (np.abs(angles) < 6.3).all())


@dataclass
class _Store:
    path: Path
    prefix: str = ""
    """The root's folder within a zip file."""
    handle: Recent[Any] = field(default_factory=lambda: Recent(1))

    @property
    def is_zip(self) -> bool:
        return self.path.is_file()

    def list_files(self) -> set[str]:
        """Paths from the root, without junk. Finds the root within a zip file."""
        if self.is_zip:
            with zipfile.ZipFile(self.path) as archive:
                for member in archive.infolist():
                    check_unpacked_size(member.file_size, f"{member.filename} in {self.path}")
                names = [name for name in archive.namelist() if not name.endswith("/")]
            roots = [n.partition(_ENDS)[0] for n in names if _ENDS in n and "__MACOSX" not in n]
            self.prefix = min(roots, key=len, default="")
            names = [n.removeprefix(self.prefix) for n in names if n.startswith(self.prefix)]
        else:
            names = [p.relative_to(self.path).as_posix() for p in walk(self.path, _DOT_FILES)]
        return {n for n in names if n.rpartition("/")[2] in _DOT_FILES or "/." not in f"/{n}"}

    def document(self, name: str) -> dict[str, Any]:
        if self.is_zip:
            with zipfile.ZipFile(self.path) as archive, archive.open(self.prefix + name) as file:
                value = decode_json(file.read(MAX_METADATA_BYTES), f"{self.path}/{name}")
        else:
            value = read_json(self.path / name)
        if not isinstance(value, dict):
            raise DataError(f"{self.path}/{name} is not zarr metadata. Copy it again.")
        return value

    def fps(self, names: set[str]) -> float | None:
        for name in sorted(names & {".zattrs", "meta/.zattrs", "zarr.json", "meta/zarr.json"}):
            document = self.document(name)
            inner = document.get("attributes")
            attributes = inner if isinstance(inner, dict) else document
            if (fps := as_number(attributes.get("fps", attributes.get("frequency")))) and fps > 0:
                return fps
        return None

    def open_array(self, name: str) -> Any:
        import zarr

        def connect() -> Any:
            if self.is_zip:
                return zarr.storage.ZipStore(self.path, mode="r")
            return zarr.storage.LocalStore(self.path, read_only=True)

        with warnings.catch_warnings(action="ignore"):
            return zarr.open_array(self.handle.get(0, connect), path=self.prefix + name, mode="r")


class _Array(LazyColumn):
    """Decodes whole chunks and keeps the latest, since one chunk serves many reads."""

    def __init__(self, store: _Store, path: str, description: dict[str, Any]) -> None:
        self.store, self.path, self.name = store, path, f"{store.path}/{path}"
        if unknown := sorted(set(_codecs(description)) - _CODECS):
            raise DataError(
                f"{self.name} needs the codec {unknown[0]}, which is not supported. "
                "Save it again with Blosc or zstd."
            )
        self.handle: Recent[Any] = Recent(1)
        self.blocks: Recent[np.ndarray] = Recent(4 * 2**20, size_in_bytes)
        array = self.opened()
        self.shape, self.dtype = array.shape or (0,), array.dtype
        row_bytes = max(math.prod(self.shape[1:]) * self.dtype.itemsize, 1)
        chunk_rows = max((*array.chunks, 1)[0], 1)
        for size in (chunk_rows * row_bytes, math.prod(array.chunks) * self.dtype.itemsize):
            check_unpacked_size(size, f"A chunk of {self.name}")
        self.block_rows = chunk_rows * max(_SMALLEST_BLOCK_BYTES // (chunk_rows * row_bytes), 1)

    def opened(self) -> Any:
        with decoding(self.name):
            return self.handle.get(0, lambda: self.store.open_array(self.path))

    def _block(self, first: int) -> np.ndarray:
        with decoding(f"The chunk at row {first:,} of {self.name}"):
            return self.opened()[first : first + self.block_rows]

    def read(self, start: int, stop: int) -> np.ndarray:
        starts = np.arange(start - start % self.block_rows, stop, self.block_rows)

        def block(index: int) -> np.ndarray:
            first = int(starts[index])
            return self.blocks.get(first, lambda: self._block(first))

        return read_blocks(block, starts, start, stop)


def _open_arrays(
    store: _Store, names: set[str], problems: list[Problem]
) -> Iterator[tuple[str, _Array]]:
    marked = (name.rpartition("/") for name in names if name.startswith("data/"))
    paths = {path for path, _, mark in marked if mark in _ARRAY_METADATA}
    for path in sorted(paths, key=natural_key):
        key = path.removeprefix("data/")
        try:
            description = _description(store, path, names)
            if description.get("node_type") != "group":
                yield key, _Array(store, path, description)
        except DataError as error:
            problems.append(Problem("error", str(error), key=key))


def _description(store: _Store, path: str, names: set[str]) -> dict[str, Any]:
    files = (f"{path}/{mark}" for mark in _ARRAY_METADATA)
    both = [store.document(file) for file in files if file in names]
    if len(both) > 1:
        raise DataError(
            f"{store.path}/{path} has both .zarray and zarr.json. Remove the stale one."
        )
    return both[0]


def _codecs(value: Any, named: bool = False) -> Iterator[str]:
    """The name of every codec in an array's metadata, including those within shards."""
    if isinstance(value, list):
        for item in value:
            yield from _codecs(item, named)
    elif isinstance(value, dict):
        if named:
            yield str(value.get("id", value.get("name"))).removeprefix("numcodecs.")
        for key, item in value.items():
            if key != "attributes":
                yield from _codecs(item, key in ("compressor", "filters", "codecs", "index_codecs"))
    elif named and isinstance(value, str):
        yield value


def _check_chunks(key: str, array: _Array, names: set[str], rows: int) -> Iterator[Problem]:
    """An absent chunk is legal and reads as the fill value, which hides an incomplete copy."""
    stored = array.opened()
    sides = stored.shards or stored.chunks
    expected = math.prod(
        -(-n // max(side, 1)) for n, side in zip((rows, *array.shape[1:]), sides, strict=True)
    )
    pattern = re.compile(re.escape(array.path) + r"/(c[./])?\d+([./]\d+)*")
    chunks = sorted(filter(pattern.fullmatch, names), key=natural_key)
    if len(chunks) < expected:
        yield Problem(
            "warning",
            f"{array.name} lacks {expected - len(chunks):,} of its "
            f"{counted(expected, 'chunk')}. What is missing reads as {stored.fill_value or 0}.",
            "Unless those values are true, copy or download it again.",
            key,
        )
    if not array.store.is_zip:
        for fault in filter(None, (file_fault(array.store.path / name) for name in chunks)):
            yield Problem("error", fault, key=key)
            break
