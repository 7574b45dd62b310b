"""Finding a data set's files, telling whether they are whole, and fingerprinting them."""

import hashlib
import os
import re
import stat
import struct
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from etude.data.files.contents import watch
from etude.errors import BadSampleError, DataError, EtudeError

LFS_POINTER = b"version https://git-lfs"
LFS_FAULT = "is a Git LFS pointer, not the data. Run `git lfs pull` to fetch it."

_AGAIN = "Copy or download it again."
_NUMBER = re.compile(r"0*([0-9]+)")
_JUNK = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__"}
_MP4_FIRST_BOXES = {b"ftyp", b"moov", b"mdat", b"wide", b"free"}
_SAMPLE_BYTES = 4096
_MOST_SAMPLED_FILES = 4096
_FINGERPRINT_BUDGET = 32 * 2**20


def natural_key(name: str) -> str:
    """Sorts `frame_2` before `frame_10`. It is one string, since a folder may hold millions."""
    return _NUMBER.sub(lambda digits: f"\1{chr(len(digits[1]))}{digits[1]}", name.casefold())


def entries(folder: Path, dotted: Collection[str] = ()) -> list[str]:
    """The names in a folder, in natural order, without junk or hidden files but for `dotted`.

    The names of folders end in a slash.
    """
    try:
        with os.scandir(folder) as found:
            kept = (e for e in found if e.name in dotted or not _is_junk(e.name))
            kept = (entry for entry in kept if not _is_run(entry))
            names = sorted(f"{entry.name}/" if _is_folder(entry) else entry.name for entry in kept)
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from None
    names.sort(key=lambda name: natural_key(name.removesuffix("/")))
    return names


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in _JUNK


def _is_run(entry: os.DirEntry[str]) -> bool:
    """With --out inside the data, a run's own images would otherwise become data."""
    return _is_folder(entry) and b'"fingerprints"' in first_bytes(Path(entry, "run.json"), 200)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False


def walk(root: Path, dotted: Collection[str] = ()) -> Iterator[Path]:
    """The files under a folder, or a file itself. Follows links, entering each folder once."""
    if not root.is_dir():
        yield root
        return
    real_root = root.resolve()
    # A link to a folder above would pull in everything that lies beside the data set.
    seen, pending = {real_root, *real_root.parents}, [(root, iter(entries(root, dotted)))]
    while pending:
        folder, names = pending[-1]
        if (name := next(names, None)) is None:
            pending.pop()
        elif not name.endswith("/"):
            yield folder / name
        elif (real := (folder / name).resolve()) not in seen:
            seen.add(real)
            pending.append((folder / name, iter(entries(folder / name, dotted))))


def inside(root: Path, relative: str, origin: str) -> Path:
    """Join a path found in metadata to its data set's folder, refusing one that leaves it.

    Links are not resolved: download caches fill a data set's folder with links to elsewhere.
    """
    path = PurePosixPath(relative.replace("\\", "/"))
    if "\0" in relative:
        raise DataError(f"{origin} names {relative!r:.200}, which holds a NUL byte. Remove it.")
    if path.is_absolute() or ".." in path.parts or re.search(r"^[A-Za-z]:|://", relative):
        raise DataError(
            f"{origin} names {relative!r:.200}, which leads outside the data set. "
            "Use a path within its folder."
        )
    return root / path


def first_bytes(path: Path, count: int = 16) -> bytes:
    try:
        if not path.is_file():  # Opening a pipe would block.
            return b""
        with path.open("rb") as file:
            return file.read(count)
    except OSError:
        return b""


def file_fault(path: Path) -> str | None:
    """What is wrong with a file and the remedy, as far as a few bytes at its ends can tell."""
    try:
        if not path.is_file():
            return f"{path} is {'a broken link' if path.is_symlink() else 'missing'}. {_AGAIN}"
        with path.open("rb") as file:
            head, size = file.read(32), file.seek(0, os.SEEK_END)
            fault = _incompleteness(file, head, size)
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}. Check its name and permissions."
    if head.startswith(LFS_POINTER):
        return f"{path} {LFS_FAULT}"
    return f"{path} {fault}. {_AGAIN}" if fault else None


def require_whole(path: Path) -> None:
    if fault := file_fault(path):
        raise DataError(fault)


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Blame a file for whatever its library raises, since each codec has errors of its own."""
    try:
        yield
    except (EtudeError, MemoryError):
        raise
    except Exception as error:
        cause = str(getattr(error, "strerror", None) or error).strip().partition("\n")[0]
        raise BadSampleError(f"{name} cannot be read ({cause:.100}). {_AGAIN}") from error


def read_sample(path: Path) -> bytes:
    with decoding(path):
        return path.read_bytes()


def _incompleteness(file: BinaryIO, head: bytes, size: int) -> str | None:
    if size == 0:
        return "is empty"
    if head.startswith(b"PAR1"):
        file.seek(-4, os.SEEK_END)
        if size < 12 or file.read() != b"PAR1":
            return "is truncated: it has no parquet footer"
    if head.startswith(b"PK\3\4") and not zipfile.is_zipfile(file):
        return "is truncated"
    if head[4:8] in _MP4_FIRST_BOXES and not _is_whole_mp4(file, size):
        return "is truncated"
    return None


def _is_whole_mp4(file: BinaryIO, size: int) -> bool:
    """Whether the top-level boxes fit in the file and include the index."""
    position, has_index = 0, False
    while position + 8 <= size:
        file.seek(position)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        length = {0: size - position, 1: long_length}.get(length, length)
        if length < 8 or position + length > size:
            # Some cameras append bytes of their own after the last box.
            return has_index and kind not in (b"mdat", b"moov", b"moof")
        has_index |= kind == b"moov"
        position += length
    return has_index


def fingerprint_files(root: Path, paths: Iterable[Path], count: int | None = None) -> str:
    """A digest of names, sizes and content: all of small files, and samples of large ones.

    It also `watch`es each file, for the cache's key and for a checksum of the whole.

    Args:
        count: How many paths there are, to spare making a list of a great many.
    """
    if count is None:
        paths = list(paths)
        count = len(paths)
    every = max(-(-count // _MOST_SAMPLED_FILES), 1)
    samples = min(max(_FINGERPRINT_BUDGET // _SAMPLE_BYTES // max(count, 1), 2), 256)
    digest = hashlib.sha256()
    for index, path in enumerate(paths):
        digest.update(os.fsencode("/".join(path.parts[len(root.parts) :])))
        try:
            status = path.stat()
            digest.update(f":{status.st_size}:".encode())
            if stat.S_ISREG(status.st_mode):
                watch(path, status)
                digest.update(b"" if index % every else _sample(path, status.st_size, samples))
        except OSError:
            digest.update(b"unreadable")
    return digest.hexdigest()[:20]


def _sample(path: Path, size: int, samples: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        if size <= samples * _SAMPLE_BYTES:
            return file.read()
        pieces = []
        for sample in range(samples):
            file.seek((size - _SAMPLE_BYTES) * sample // (samples - 1))
            pieces.append(file.read(_SAMPLE_BYTES))
        return b"".join(pieces)
