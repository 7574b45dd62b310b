"""Arrays in .npy and .npz files: mapped into memory where possible, and never unpickled."""

import io
import math
import struct
import zipfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from etude.data.columns import LazyColumn
from etude.data.files.handles import Recent
from etude.data.files.paths import decoding, first_bytes, require_whole
from etude.data.limits import check_unpacked_size
from etude.errors import BadSampleError

NPY_MAGIC = b"\x93NUMPY"
ARRAY_SUFFIXES = (".npy", ".npz")


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


def loaded_arrays() -> Recent[np.ndarray]:
    """Where the arrays of one data set are kept between reads."""
    return Recent(64 * 2**20, _weight)


def _weight(array: np.ndarray) -> int:
    # A mapped array costs no memory, but it does hold a file descriptor.
    return 2**20 if isinstance(array, np.memmap) else max(array.nbytes, 2**16)


@dataclass(eq=False, repr=False)
class StoredArray(LazyColumn):
    path: Path
    member: str | None
    offset: int | None
    """Where the values start in the file, unless they are compressed."""
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    loaded: Recent[np.ndarray]

    @property
    def name(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)

    def take(self, index: Any) -> np.ndarray:
        return np.array(self.loaded.get((self.path, self.member), self._load)[index])

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.take(slice(start, stop))

    def _load(self) -> np.ndarray:
        with decoding(self.name):
            if self.offset is not None and self.shape and 0 not in self.shape:
                order = "F" if self.fortran else "C"
                return np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)  # type: ignore[call-overload]
            if self.member is None:
                return np.load(self.path, allow_pickle=False)
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)


def open_arrays(path: Path, loaded: Recent[np.ndarray]) -> dict[str, StoredArray]:
    """The arrays of a .npz file by name, or the one of a .npy file as "". Reads only headers."""
    require_whole(path)
    stored = partial(StoredArray, path, loaded=loaded)
    with decoding(path), path.open("rb") as raw:
        if not first_bytes(path).startswith(b"PK"):
            header = _read_header(raw, path.stat().st_size, str(path))
            return {"": stored(None, raw.tell(), *header)}
        arrays = {}
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if not member.filename.endswith(".npy") or "__MACOSX" in member.filename:
                    continue
                name = f"{member.filename} in {path}"
                with archive.open(member) as file:
                    header, offset = _read_header(file, member.file_size, name), None
                    if member.compress_type == zipfile.ZIP_STORED:
                        offset = _data_offset(raw, member) + file.tell()
                    else:
                        check_unpacked_size(member.file_size, name)
                arrays[member.filename[:-4]] = stored(member.filename, offset, *header)
        return arrays


def decode_array(raw: bytes, name: str) -> np.ndarray:
    with decoding(name):
        # Numpy would allocate whatever the header claims, before it reads a value.
        _, _, dtype = _read_header(io.BytesIO(raw), len(raw), name)
        if dtype.hasobject:
            raise BadSampleError(pickle_refusal(name))
        return np.load(io.BytesIO(raw), allow_pickle=False)


def pickle_refusal(name: str) -> str:
    return (
        f"{name} holds Python objects, which are never unpickled since they can run code. "
        "Save plain arrays of numbers, with a file for each episode if lengths differ."
    )


def _read_header(file: IO[bytes], size: int, name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    layout = np.lib.format
    read = layout.read_array_header_1_0 if is_first_version else layout.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if not dtype.hasobject and not 0 <= math.prod(shape) * dtype.itemsize <= size - file.tell():
        raise BadSampleError(f"{name} is truncated. Copy or download it again.")
    return shape, fortran, dtype


def _data_offset(archive: IO[bytes], member: zipfile.ZipInfo) -> int:
    """Past the member's local header: 30 bytes that end with the lengths of two more fields."""
    archive.seek(member.header_offset + 26)
    return member.header_offset + 30 + sum(struct.unpack("<HH", archive.read(4)))
