"""The arrays beneath one HDF5 group, as the columns of an episode."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from etude.data.columns import LazyColumn, Unreadable
from etude.data.episode import Column
from etude.data.files.handles import Recent
from etude.data.files.images import decode_depth, decode_images, image_size, is_image
from etude.data.files.paths import inside, require_whole
from etude.data.keys import is_camera, is_depth
from etude.data.limits import MAX_NESTING, check_unpacked_size
from etude.data.problems import counted
from etude.errors import BadSampleError, DataError

_HEADER_CACHE_BYTES = 2**19


class Source(NamedTuple):
    """A file, and what its attributes imply about its frames."""

    path: Path
    upside_down: bool = False
    bgr: bool = False


class EpisodeRef(NamedTuple):
    source: Source
    group: str
    length: int


class Layout(NamedTuple):
    """One step of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    encoded: bool = False
    rows: int | None = None
    """How many there are, if that does not suit the episode."""


@dataclass
class Hdf5Store:
    files: Recent[h5py.File] = field(default_factory=lambda: Recent(8))
    arrays: Recent[h5py.Dataset] = field(default_factory=lambda: Recent(8))
    layouts: Recent[dict[str, Layout]] = field(default_factory=lambda: Recent(256))

    def file(self, path: Path) -> h5py.File:
        return self.files.get(path, lambda: open_file(path))

    def array(self, ref: EpisodeRef, key: str) -> h5py.Dataset:
        path = ref.source.path
        return self.arrays.get((ref, key), lambda: self.file(path)[ref.group][key])

    def names(self, ref: EpisodeRef) -> Sequence[str]:
        return list(self._layouts(ref))

    def column(self, ref: EpisodeRef, key: str) -> Column:
        layout = self._layouts(ref)[key]
        if layout.rows is None:
            return _Array(self, ref, key, layout)
        reason = (
            f"{_name(ref, key)} has {counted(layout.rows, 'frame')} for "
            f"{counted(ref.length, 'step')}. Record or convert it again."
        )
        return Unreadable((ref.length, *layout.shape), layout.dtype, reason)

    def whole_arrays(self, path: Path) -> dict[str, "_Array"]:
        """Every array of a file at its own length, for files that hold many episodes in each."""
        arrays = {
            key.removeprefix("data/"): _Array(
                self, EpisodeRef(Source(path), "/", len(array)), key, _layout(key, array)
            )
            for key, array in arrays_in(self.file(path))
            if array.shape and len(array)
        }
        return {key: array for key, array in arrays.items() if array.dtype.kind in "buif"}

    def _layouts(self, ref: EpisodeRef) -> dict[str, Layout]:
        return self.layouts.get(ref, lambda: dict(self._describe(ref)))

    def _describe(self, ref: EpisodeRef) -> Iterator[tuple[str, Layout]]:
        with explained(str(ref.source.path)):
            for key, array in arrays_in(self.file(ref.source.path)[ref.group]):
                if not array.shape or not len(array) or key == "compress_len":
                    continue
                layout = _layout(key, array)
                # Some recorders also keep the observation that follows the last action.
                if len(array) - ref.length in (0, 1):
                    yield key, layout
                elif len(array) > 1 and len(layout.shape) == 3 and is_camera(key, *layout[:2]):
                    yield key, layout._replace(rows=len(array))


class _Array(LazyColumn):
    def __init__(self, store: Hdf5Store, ref: EpisodeRef, key: str, layout: Layout) -> None:
        self.store, self.ref, self.key, self.encoded = store, ref, key, layout.encoded
        self.shape, self.dtype = (ref.length, *layout.shape), layout.dtype

    @property
    def name(self) -> str:
        return _name(self.ref, self.key)

    def take(self, index: Any) -> np.ndarray:
        with explained(self.name):
            return self.store.array(self.ref, self.key)[index]

    def read(self, start: int, stop: int) -> np.ndarray:
        source, values = self.ref.source, self.take(slice(start, stop))
        if self.encoded:
            raws = [_to_bytes(row) for row in values]
            names = [f"Step {step} of {self.name}" for step in range(start, stop)]
            if is_depth(self.key):
                return np.stack(list(map(decode_depth, raws, names)))
            values = decode_images(raws, names, (self.shape[1], self.shape[2]))
            values = values[..., ::-1] if source.bgr else values
        is_image_key = is_camera(self.key, self.shape[1:], self.dtype) or is_depth(self.key)
        if source.upside_down and is_image_key and values.ndim == 4:
            values = np.flip(values, 1 if self.shape[-1] <= 4 else 2)
        return np.ascontiguousarray(values)


def _name(ref: EpisodeRef, key: str) -> str:
    return f"{ref.group.rstrip('/')}/{key} in {ref.source.path}"


def _layout(key: str, array: h5py.Dataset) -> Layout:
    name = f"{array.name} in {array.file.filename}"
    check_unpacked_size(math.prod(array.shape[1:]) * array.dtype.itemsize, f"A row of {name}")
    if array.chunks:
        check_unpacked_size(math.prod(array.chunks) * array.dtype.itemsize, f"A chunk of {name}")
    is_padded = array.ndim == 2 and array.dtype == np.uint8 and array.shape[1] > 32
    if is_padded or (array.ndim == 1 and array.dtype.kind in "OSV"):
        # One damaged frame must not hide a camera.
        for row in (0, len(array) // 2, len(array) - 1):
            raw = _to_bytes(array[row])
            with suppress(BadSampleError):
                if is_image(raw[:12]) and is_depth(key):
                    return Layout(image_size(raw, name), np.dtype(np.float32), encoded=True)
                if is_image(raw[:12]):
                    return Layout((*image_size(raw, name), 3), np.dtype(np.uint8), encoded=True)
    return Layout(array.shape[1:], array.dtype)


def _to_bytes(row: Any) -> bytes:
    """Decoders ignore any padding after the image."""
    return row if isinstance(row, bytes) else np.asarray(row).tobytes()


def open_file(path: Path) -> h5py.File:
    require_whole(path)
    with explained(str(path)):
        try:
            file = h5py.File(path, "r")
        except OSError as error:
            if "lock" not in str(error):
                raise
            file = h5py.File(path, "r", locking=False)
        # Left alone, HDF5's cache of headers grows with the file.
        headers = file.id.get_mdc_config()
        headers.set_initial_size = True
        headers.initial_size = headers.min_size = headers.max_size = _HEADER_CACHE_BYTES
        file.id.set_mdc_config(headers)
        return file


def child(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset | None:
    """A member, unless HDF5 would fetch its content from outside the file's folder."""
    path = Path(group.file.filename)
    link = group.get(name, getlink=True)
    if isinstance(link, h5py.ExternalLink):
        require_whole(inside(path.parent, link.filename, f"{name} in {path}"))
    member = group.get(name)
    if isinstance(member, h5py.Dataset):
        if member.external:
            raise DataError(f"{name} in {path} is stored in a raw file outside it. Copy it in.")
        for source in member.virtual_sources() if member.is_virtual else []:
            if source.file_name != ".":
                require_whole(inside(path.parent, source.file_name, f"{name} in {path}"))
    return member if isinstance(member, h5py.Group | h5py.Dataset) else None


def arrays_in(group: h5py.Group) -> Iterator[tuple[str, h5py.Dataset]]:
    """Every array beneath a group, by its path. Links may form loops, so each group counts once."""
    seen, pending = {group}, deque([("", group)])
    while pending:
        prefix, parent = pending.popleft()
        if prefix.count("/") > MAX_NESTING:
            raise DataError(
                f"{group.file.filename} nests groups deeper than the limit of {MAX_NESTING}."
            )
        for name in parent:
            member = child(parent, name)
            if isinstance(member, h5py.Dataset):
                yield prefix + name, member
            elif member is not None and member not in seen:
                seen.add(member)
                pending.append((f"{prefix}{name}/", member))


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        if "truncated" in str(error):
            raise BadSampleError(f"{name} is truncated. Copy or download it again.") from error
        if "plugin" in str(error) or ("filter" in str(error) and "regist" in str(error)):
            raise DataError(
                f"{name} needs a compression filter that h5py lacks. Save it with gzip or lzf."
            ) from error
        raise BadSampleError(
            f"{name} cannot be read ({error!s:.100}). Copy or download it again."
        ) from error
