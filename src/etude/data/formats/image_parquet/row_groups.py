"""Random access to the cells of a parquet row group.

Parquet unpacks a column of a row group only as a whole. Each is unpacked once into the cache, so
that shuffling many row groups together takes no memory.
"""

import io
import json
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etude.data.files.paths import inside
from etude.data.formats.shard_lists import ShardFile
from etude.data.limits import check_unpacked_size
from etude.data.shards import Shard
from etude.errors import BadSampleError
from etude.storage.checksums import digest
from etude.storage.pinned import PinnedEntry

# The first byte of a cached cell.
_VALUE, _PATH = b"v", b"p"


@dataclass
class Table:
    """What all the files of a data set are read as."""

    columns: Mapping[str, Sequence[str]]
    """For each key, its column, or with `views` its column in each view."""
    cameras: Sequence[str]
    root: str | None
    """The local folder that holds the images which rows only name."""
    views: bool = False
    """Whether a row is an object, with a sample for each view that it has."""
    posed: bool = False
    """Whether those views are read with their elevations. A file may then lack some columns."""
    needed: list[str] = field(init=False)
    tags: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.needed = [name for key in self.cameras for name in self.columns[key]]
        self.tags = {key: digest(names, self.needed) for key, names in self.columns.items()}


class RowGroup(Shard):
    def __init__(self, file: ShardFile, number: int, table: Table, starts: Any, count: int) -> None:
        self.file, self.number, self.table = file, number, table
        self.name, self.starts, self.count = f"{file.name}#{number}", starts, count

    def cell(self, key: str, row: int) -> bytes:
        entry = self._entry(key)
        start, stop = struct.unpack("2q", entry.read(8 * row, 16))
        raw = entry.read(start, stop - start)
        if not raw:
            raise BadSampleError(f"{self.label(key, row)} is null.")
        return raw[1:] if raw.startswith(_VALUE) else self._named(raw[1:].decode(), key, row)

    def label(self, key: str, row: int) -> str:
        return f"The {key} of sample {row} in row group {self.number} of {self.file}"

    def costly(self) -> list[PinnedEntry]:
        return [self._entry(key) for key in self.table.cameras]

    def _entry(self, key: str) -> PinnedEntry:
        name = f"{self.file.key}-{self.table.tags[key]}-{self.number}"
        return PinnedEntry("rows", name, partial(self._unpack, key))

    def _unpack(self, key: str, into: BinaryIO) -> None:
        """Write the edges of all cells as int64, and then the cells."""
        with opened(self.file) as parquet:
            present = presence(parquet, self.number, self.table)
            rows = _read(parquet, self.number, self.table.columns[key])
        names = self.table.columns[key]
        columns = {name: rows[name] for name in rows.column_names}
        edges = [into.seek(8 * (self.count + 1))]
        for row, view in np.argwhere(present).tolist():
            value = columns[names[view]][row].as_py() if names[view] in columns else None
            edges.append(edges[-1] + into.write(_encoded(value, is_json=self.table.views)))
        into.seek(0)
        into.write(np.array(edges, np.int64).tobytes())

    def _named(self, name: str, key: str, row: int) -> bytes:
        if self.table.root is None:
            raise BadSampleError(f"{self.label(key, row)} is only a path. Download the data set.")
        root = Path(self.table.root)
        relative = name.removeprefix(f"{root}{os.sep}")
        for folder in (Path(self.file.location).parent, root):
            if (path := inside(folder, relative, str(self.file))).is_file():
                return path.read_bytes()
        raise BadSampleError(f"{self.label(key, row)} is {name}, which is missing. Put it back.")


def presence(parquet: pq.ParquetFile, group: int, table: Table) -> np.ndarray:
    """Which samples have their images: bool (rows, views), or (rows, 1).

    Raises KeyError if a camera has no column. Of posed views, any may be absent.
    """
    stored = parquet.metadata.row_group(group)
    chunks = {
        chunk.path_in_schema: chunk for chunk in map(stored.column, range(stored.num_columns))
    }
    present = np.ones((stored.num_rows, len(table.needed)), bool)
    for index, name in enumerate(table.needed):
        chunk = chunks.get(f"{name}.bytes") or chunks.get(name)
        if chunk is None:
            if not table.posed:
                raise KeyError(name)
            present[:, index] = False
        elif not chunk.statistics or chunk.statistics.null_count != 0:
            values = _read(parquet, group, [name])[name]
            if pa.types.is_struct(values.type):
                present[:, index] = np.any([part.is_valid() for part in values.flatten()], axis=0)
            else:
                present[:, index] = values.is_valid()
    return present if table.views else np.logical_and.reduce(present, axis=1, keepdims=True)


@contextmanager
def opened(file: ShardFile) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(_Ranges(file), pre_buffer=False) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        # A failure to read the bytes at all is a DataError or a RemoteError, and passes.
        cause = str(error).strip().partition("\n")[0]
        raise BadSampleError(f"{file} is damaged ({cause}). Copy or download it again.") from error


def _read(parquet: pq.ParquetFile, group: int, names: Sequence[str]) -> pa.Table:
    stored = parquet.metadata.row_group(group)
    size = sum(
        chunk.total_uncompressed_size
        for chunk in map(stored.column, range(stored.num_columns))
        if chunk.path_in_schema.removesuffix(".bytes") in names
    )
    check_unpacked_size(size, f"Row group {group} of {names[0]}")
    return parquet.read_row_group(group, columns=names, use_threads=False)


def _encoded(value: Any, *, is_json: bool) -> bytes:
    if isinstance(value, dict) and "bytes" in value:
        if value["bytes"] is None and value.get("path"):
            return _PATH + value["path"].encode()
        value = value["bytes"]
    if value is None:
        return b""
    if isinstance(value, bytes):
        return _VALUE + value
    return _VALUE + (value if is_json and isinstance(value, str) else json.dumps(value)).encode()


class _Ranges(io.RawIOBase):
    """Lets pyarrow fetch only the footer and the columns that it needs."""

    def __init__(self, file: ShardFile) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.file.size)[whence]
        return self.position

    def read(self, size: int = -1) -> bytes:
        raw = self.file.read(self.position, self.file.size if size < 0 else size)
        self.position += len(raw)
        return raw
