"""Files that can always be made again, kept within a size bound.

An entry appears whole or not at all, never changes, and ends in a checksum. Readers hold no lock:
an entry that is evicted, deleted or damaged is made again, so no result depends on the cache.
"""

import errno
import io
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import platformdirs
from filelock import FileLock

from etude.errors import ConfigError
from etude.storage.atomic import PARTIAL, staged
from etude.storage.checksums import quick_checksum
from etude.storage.home import expanded

log = logging.getLogger(__name__)

FOLDER = "etude-cache-v2"
"""Carries the format version, and keeps entries apart from whatever else the root holds."""
DEFAULT_BOUND = "50GB"

_OWN_FILE = re.compile(rf"({re.escape(PARTIAL)}[0-9a-f]{{8}}-)?[0-9a-f]{{20}}[0-9a-f-]*\.entry")
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_EVICT_TO = 0.8
_SMALL = 1000
_TOUCH_SECONDS = 60
_ABANDONED_SECONDS = 3600
_CHECKSUM_BYTES = 8
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_MOST_VERIFIED = 2**20

_verified: set[int] = set()
"""A hash of the name and `_stamp` of each entry that this process has verified."""


class Entry(NamedTuple):
    used: float
    size: int
    kind: str
    path: str


class Content(io.RawIOBase):
    """An open entry, without its checksum."""

    def __init__(self, descriptor: int, status: os.stat_result) -> None:
        self.descriptor, self.stamp, self.position = descriptor, _stamp(status), 0
        self.size = status.st_size - _CHECKSUM_BYTES

    def has_changed(self) -> bool:
        return _stamp(os.fstat(self.descriptor)) != self.stamp

    def readinto(self, buffer: Any) -> int:
        part = memoryview(buffer)[: max(self.size - self.position, 0)]
        self.position += (count := _read_at(self.descriptor, part, self.position))
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readable(self) -> bool:
        return True

    seekable = readable

    def close(self) -> None:
        if not self.closed:
            os.close(self.descriptor)
        super().close()


def root() -> Path:
    return Path(_root(os.environ.get("ETUDE_CACHE")))


def bound() -> int:
    """The most bytes that the cache may hold, from ETUDE_CACHE_SIZE."""
    text = os.environ.get("ETUDE_CACHE_SIZE") or DEFAULT_BOUND
    size = re.fullmatch(r"(\d*\.?\d+) ?([kmgt]?)(i?)b?", text.strip().lower())
    if not size:
        raise ConfigError(f"ETUDE_CACHE_SIZE is {text!r}. Write a size such as 500MB or 2TB.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** _UNITS[size[2]])


def find(kind: str, name: str) -> io.BufferedReader | None:
    """Open an entry, if it is there and undamaged.

    Args:
        kind: What the entry holds, such as `frames`.
        name: A `digest`, followed by any hexadecimal digits and dashes.
    """
    found = _open(kind, name)
    return io.BufferedReader(Content(*found)) if found else None


def read_into(kind: str, name: str, into: memoryview, offset: int) -> bool:
    """Like `find` and then one read, but quicker. False unless `into` was filled."""
    if not (found := _open(kind, name)):
        return False
    try:
        return _read_at(found[0], into, offset) == into.nbytes
    except OSError:
        return False
    finally:
        os.close(found[0])


def store(kind: str, name: str, size: int, write: Callable[[BinaryIO], object]) -> bool:
    """Make an entry of `size` bytes. False if it does not fit, or the disk refuses it."""
    if size + _CHECKSUM_BYTES > bound():
        return False
    try:
        _reserve(size + _CHECKSUM_BYTES)
        with staged(Path(_path(kind, name)), durable=False) as draft:
            with draft.open("w+b") as file:
                write(file)
                file.seek(0)
                file.write(quick_checksum(file, name))
            # Backdated, so that a write shows even within the same tick of the disk's clock.
            os.utime(draft, (time.time(), time.time() - 2))
    except OSError as error:
        cleared_meanwhile = error.errno == errno.ENOENT
        if not cleared_meanwhile:
            _warn_unwritable(root(), error.strerror)
        return cleared_meanwhile
    return True


def scratch_file() -> BinaryIO:
    """A nameless file on the cache's disk, which vanishes when closed or when the process dies."""
    (root() / FOLDER).mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=root() / FOLDER)


@contextmanager
def exclusively(kind: str, name: str) -> Iterator[None]:
    """Keep other threads and processes from making the same costly entry at the same time."""
    with ExitStack() as held:
        # Without the lock, work is at worst done twice.
        with suppress(OSError):
            held.enter_context(_lock(f"{kind}-{name[:2]}"))
        yield


def entries() -> Iterator[Entry]:
    """Every file that a version of the cache wrote, and no other. Links are never followed."""
    for folder in root().glob("etude-cache-v[0-9]*/*/*"):
        if any(path.is_symlink() for path in (folder, folder.parent, folder.parent.parent)):
            continue
        with suppress(OSError), os.scandir(folder) as files:
            for file in files:
                if _OWN_FILE.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        status = file.stat()
                        yield Entry(status.st_atime, status.st_size, folder.parent.name, file.path)


def clear() -> int:
    """Delete every entry, and return the bytes freed. Safe while runs are reading."""
    freed = 0
    for entry in entries():
        Path(entry.path).unlink(missing_ok=True)
        freed += entry.size
    (root() / FOLDER / "usage").unlink(missing_ok=True)
    return freed


@cache
def _root(chosen: str | None) -> str:
    return str(expanded(chosen or platformdirs.user_cache_dir("etude")).absolute())


def _path(kind: str, name: str) -> str:
    # Plain strings, because this runs for every example.
    return f"{_root(os.environ.get('ETUDE_CACHE'))}/{FOLDER}/{kind}/{name[:2]}/{name}.entry"


def _open(kind: str, name: str) -> tuple[int, os.stat_result] | None:
    path = _path(kind, name)
    try:
        descriptor = os.open(path, _READING)
    except OSError:
        return None
    status = os.fstat(descriptor)
    if hash((name, _stamp(status))) not in _verified and not _verify(descriptor, status, name):
        os.close(descriptor)
        return None
    if time.time() - status.st_atime > _TOUCH_SECONDS:  # Most disks do not keep this up to date.
        with suppress(OSError):
            os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
    return descriptor, status


def _verify(descriptor: int, status: os.stat_result, name: str) -> bool:
    """Reads the whole entry, so a process does it once, and again only if the file is written."""
    stored = bytearray(_CHECKSUM_BYTES)
    with suppress(OSError), Content(os.dup(descriptor), status) as content:
        _read_at(descriptor, memoryview(stored), max(content.size, 0))
        if quick_checksum(content, name) == stored:
            if len(_verified) > _MOST_VERIFIED:
                _verified.clear()
            _verified.add(hash((name, _stamp(status))))
            return True
    return False


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _read_at(descriptor: int, into: memoryview, offset: int) -> int:
    if hasattr(os, "preadv"):
        return os.preadv(descriptor, [into], offset)
    with io.FileIO(descriptor, closefd=False) as file:
        file.seek(offset)
        return file.readinto(into)


def _lock(name: str) -> FileLock:
    folder = root() / FOLDER / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / name)


def _reserve(size: int) -> None:
    """Count bytes before they are written, so that a killed writer can only leave too many."""
    tally = root() / FOLDER / "usage"
    with _lock("usage"), os.fdopen(os.open(tally, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
        stored = file.read()
        used = int(stored) if stored.isdigit() else None
        if used is None:
            used = _evict(bound() - size)
        elif used + size > bound():
            used = _evict(int(bound() * _EVICT_TO) - size)
        file.seek(0)
        file.write(b"%020d" % (used + size))


def _evict(room: int) -> int:
    """Delete the least recently used entries until the rest fit in `room`. Returns their size."""
    newest_first = sorted(entries(), reverse=True)
    used = sum(entry.size for entry in newest_first)
    # A small entry may stand for the scan of a whole shard, so up to a point those go last.
    small = [entry for entry in newest_first if entry.size < _SMALL]
    totals, reserve = accumulate(entry.size for entry in small), bound() // 10
    spared = {entry for entry, total in zip(small, totals, strict=True) if total <= reserve}
    for entry in sorted(newest_first, key=lambda entry: (entry in spared, entry)):
        abandoned = PARTIAL in entry.path and time.time() - entry.used > _ABANDONED_SECONDS
        if used > room or abandoned:
            with suppress(PermissionError):  # Windows keeps a file that is open.
                Path(entry.path).unlink(missing_ok=True)
                used -= entry.size
    return used


@cache
def _warn_unwritable(folder: Path, cause: str | None) -> None:
    log.warning(
        f"Cannot write to the cache in {folder}: {cause}. Reading goes on without it, more "
        "slowly. Set ETUDE_CACHE to a folder with room."
    )
