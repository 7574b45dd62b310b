"""Whether a data set's files have changed, which the samples in its fingerprint may miss."""

import logging
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from xxhash import xxh3_128

from etude.storage.checksums import quick_checksum
from etude.storage.pinned import PinnedEntry

log = logging.getLogger(__name__)

MAX_CHECKSUMMED_BYTES = 50 * 10**9
"""More would keep a run from starting for many minutes."""

_listener: ContextVar[Callable[[Path, os.stat_result], None]] = ContextVar("listener")


@dataclass
class Files:
    """The local files that a data set is read from."""

    stamp: str = ""
    """Changes whenever one of them is written, and also when they are copied."""
    size: int = 0
    _packed: bytes = zlib.compress(b"")

    def paths(self) -> list[bytes]:
        return zlib.decompress(self._packed).split(b"\0")[:-1]

    def checksum(self) -> str | None:
        """Of every byte, unless there are too many. The cache keeps it while the stamp holds."""
        if not 0 < self.size <= MAX_CHECKSUMMED_BYTES:
            return None
        with PinnedEntry("checksums", self.stamp, self._write_checksum).open() as entry:
            return entry.read().decode()

    def _write_checksum(self, into: BinaryIO) -> None:
        if self.size > 10**9:
            log.info(f"Checksumming {self.size / 1e9:,.1f} GB of data")
        total = xxh3_128()
        for path in map(Path, map(os.fsdecode, self.paths())):
            with suppress(OSError), path.open("rb", buffering=0) as file:
                total.update(quick_checksum(file))
        into.write(total.hexdigest().encode())


@contextmanager
def watching() -> Iterator[Files]:
    """Gather the files that a reader `watch`es. The result is complete once the block ends."""
    files, stamp, packer, packed = Files(), xxh3_128(), zlib.compressobj(1), bytearray()

    def add(path: Path, status: os.stat_result) -> None:
        marks = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        stamp.update(b"%d %d %d %d;" % marks)
        packed.extend(packer.compress(os.fsencode(path.absolute()) + b"\0"))
        files.size += status.st_size

    token = _listener.set(add)
    try:
        yield files
    finally:
        _listener.reset(token)
    files.stamp, files._packed = stamp.hexdigest(), bytes(packed) + packer.flush()


def watch(path: Path, status: os.stat_result) -> None:
    """Count a regular file among those of the data set that is being opened."""
    if add := _listener.get(None):
        add(path, status)
