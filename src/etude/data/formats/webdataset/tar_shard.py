"""Random access to the samples of one tar file: local, remote or gzipped."""

import gzip
import io
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from etude.data.formats.shard_lists import ShardFile
from etude.data.formats.webdataset import tar_index
from etude.data.shards import Shard, run_starts
from etude.errors import BadSampleError, DataError
from etude.storage.checksums import digest
from etude.storage.pinned import PinnedEntry

KEY = "__key__"
"""The column of sample keys."""


@dataclass
class Schema:
    """What all the shards of a data set are read as."""

    fields: Mapping[str, Sequence[str]]
    """For each key, the fields that may hold it."""
    required: Sequence[str]
    """Samples that lack one of these keys are left out."""
    tags: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        needed = [self.fields[key] for key in self.required]
        self.tags = {key: digest(self.fields.get(key), needed) for key in (*self.fields, KEY)}

    def count(self, summary: tar_index.Summary) -> int:
        return sum(
            count
            for layout, count in summary.layouts
            if all(any(name in layout for name in self.fields[key]) for key in self.required)
        )


@dataclass(frozen=True, slots=True)
class TarFile:
    file: ShardFile

    def summary(self) -> tar_index.Summary:
        # An entry of its own, small enough to outlast the eviction of the shard and its index.
        def write(into: BinaryIO) -> None:
            with self._index().open() as index:
                into.write(index.readline())

        with PinnedEntry("summaries", self.file.key, write).open() as summary:
            return tar_index.read_summary(summary)

    def table(self) -> tuple[list[str], np.ndarray]:
        with self._index().open() as index:
            return tar_index.read_summary(index).fields, tar_index.read_table(index)

    def is_zipped(self) -> bool:
        with self._open() as file:
            return file.read(2) == tar_index.GZIP

    def download(self) -> PinnedEntry | None:
        remote = self.file.remote
        return PinnedEntry("remote", self.file.key, remote.download) if remote else None

    def unpacked(self) -> PinnedEntry:
        return PinnedEntry("unpacked", self.file.key, self._unpack)

    def _index(self) -> PinnedEntry:
        return PinnedEntry("indexes", self.file.key, self._scan)

    def _scan(self, into: BinaryIO) -> None:
        with self._open() as file:
            tar_index.write_index(file, into)

    def _unpack(self, into: BinaryIO) -> None:
        left = self.summary().end
        with self._open() as file, gzip.GzipFile(fileobj=file, mode="rb") as unzipped:
            while piece := unzipped.read(min(left, 2**20)):
                left -= into.write(piece)

    def _open(self) -> BinaryIO:
        if download := self.download():
            return download.open()
        try:
            return Path(self.file.location).open("rb")
        except OSError as error:
            raise DataError(f"Cannot read {self.file}: {error.strerror}. Put it back.") from error


class TarShard(Shard):
    def __init__(self, tar: TarFile, schema: Schema, count: int) -> None:
        self.tar, self.schema, self.count = tar, schema, count
        self.name, self.starts = tar.file.name, run_starts(count, count)
        self._zipped: bool | None = None

    def cell(self, key: str, row: int) -> bytes:
        name = f"{self.tar.file.key}-{self.schema.tags[key]}"
        extent = PinnedEntry("offsets", name, partial(self._write_offsets, key)).read(16 * row, 16)
        if len(extent) < 16:
            raise BadSampleError(
                f"{self.tar.file} has fewer usable samples than the {self.count:,} that its list "
                "declares. Correct or remove `nsamples`."
            )
        offset, size = struct.unpack("2q", extent)
        if size < 0:
            raise BadSampleError(f"{self.label(KEY, row)} has no {key}.")
        raw = self._read(offset, size)
        if key != KEY:
            return raw
        sample, _ = tar_index.split_name(next(tar_index.members(io.BytesIO(raw))).name) or ("", "")
        return sample.encode()

    def label(self, key: str, row: int) -> str:
        sample = f"sample {self.cell(KEY, row).decode()} in {self.tar.file}"
        return f"The {sample}" if key == KEY else f"The {key} of {sample}"

    def name_of(self, row: int) -> str:
        return f"{self.name}/{self.cell(KEY, row).decode()}"

    def costly(self) -> list[PinnedEntry]:
        if self._zipped or self.name.lower().endswith("gz"):
            return [self.tar.unpacked()]
        return list(filter(None, [self.tar.download()]))

    def _read(self, offset: int, size: int) -> bytes:
        if self._zipped is None:
            self._zipped = self.tar.is_zipped()
        source = self.tar.unpacked() if self._zipped else self.tar.download() or self.tar.file
        return source.read(offset, size)

    def _write_offsets(self, key: str, into: BinaryIO) -> None:
        """For each sample that is kept, the offset and size of one key, or -1 if it has none."""
        names, table = self.tar.table()

        def extents(key: str) -> np.ndarray:
            found = np.full((table[:, 0].max(initial=-1) + 1, 2), -1, np.int64)
            if key == KEY:
                found[table[:, 0]] = np.stack([table[:, 2], table[:, 3] - table[:, 2]], axis=1)
            else:
                numbers = [i for i, name in enumerate(names) if name in self.schema.fields[key]]
                rows = table[np.isin(table[:, 1], numbers)]
                found[rows[:, 0]] = rows[:, 4:]
            return found

        kept = np.all([extents(needed)[:, 1] >= 0 for needed in (KEY, *self.schema.required)], 0)
        into.write(extents(key)[kept].tobytes())
