"""Parquet columns as arrays, read a row group at a time."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etude.data.columns import read_blocks
from etude.data.files.handles import Recent, size_in_bytes
from etude.data.files.paths import decoding, inside, read_sample
from etude.data.limits import check_unpacked_size
from etude.errors import BadSampleError


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with decoding(self.path):
            self.file = pq.ParquetFile(path, pre_buffer=False)
            self.schema = self.file.schema_arrow
        metadata = self.file.metadata
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        for group in groups:
            check_unpacked_size(group.total_byte_size, f"A row group of {path}")
            # Repeated values take almost no room until they are decoded.
            check_unpacked_size(group.num_rows * 8, f"A row group of {path}")
        self.starts = np.cumsum([0, *(group.num_rows for group in groups)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def group(self, index: int, key: str) -> pa.Array:
        if key not in self.schema.names:
            raise BadSampleError(f"{self.path} has no column {key}. Record or convert it again.")
        with decoding(self.path):
            table = self.file.read_row_group(index, [key], use_threads=False)
            return table[key].combine_chunks()

    def whole(self, keys: list[str]) -> pa.Table:
        with decoding(self.path):
            return self.file.read([k for k in keys if k in self.schema.names], use_threads=False)


class Tables:
    """Reads rows from any of a data set's parquet files, keeping each key's latest row groups."""

    def __init__(self) -> None:
        self._files: Recent[ParquetFile] = Recent(4)
        self._groups: dict[str, Recent[np.ndarray]] = defaultdict(
            partial(Recent, 4 * 2**20, size_in_bytes)
        )
        self._encoded: dict[str, Recent[pa.Array]] = defaultdict(partial(Recent, 1))

    def file(self, path: Path) -> ParquetFile:
        return self._files.get(path, lambda: ParquetFile(path))

    def values(self, path: Path, key: str, start: int, stop: int) -> np.ndarray:
        file = self.file(path)

        def group(index: int) -> np.ndarray:
            return self._groups[key].get(
                (path, index), lambda: to_numpy(file.group(index, key), f"{key} in {path}")
            )

        return read_blocks(group, file.starts, start, stop)

    def images(self, path: Path, key: str, start: int, stop: int, root: Path) -> list[bytes]:
        """Encoded images, from the cells themselves or from the files under `root` they name."""
        file = self.file(path)
        images = []
        for row in range(start, stop):
            index = int(file.starts.searchsorted(row, side="right")) - 1
            group = self._encoded[key].get((path, index), partial(file.group, index, key))
            cell = group[row - int(file.starts[index])].as_py()
            images.append(_image(cell, root, f"Row {row} of {key} in {path}"))
        return images


def _image(cell: Any, root: Path, name: str) -> bytes:
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return cell
    if not isinstance(cell, str):
        raise BadSampleError(f"{name} holds no image. Record or convert it again.")
    return read_sample(inside(root, cell, name))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def leaf_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, beneath any lists."""
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_type(kind.storage_type)
    return leaf_type(kind.value_type) if is_list(kind) or pa.types.is_dictionary(kind) else kind


def to_numpy(array: pa.Array, name: str) -> np.ndarray:
    """Nested lists of any kind as one array, (rows, ...). An absent number becomes NaN."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if not is_list(array.type):
        return array.to_numpy(zero_copy_only=False)
    present = array.drop_null() if array.null_count else array
    if isinstance(array.type, pa.FixedSizeListType):
        widths = np.array([array.type.list_size])
    else:
        widths = np.diff(present.offsets.to_numpy())
    if not len(present) or widths.min() != widths.max():
        raise BadSampleError(f"The rows of {name} are empty or differ in length. Mend them.")
    inner = to_numpy(present.flatten(), name)
    values = inner.reshape(len(present), widths[0], *inner.shape[1:])
    if not array.null_count:
        return values
    padded = np.full((len(array), *values.shape[1:]), np.nan, np.result_type(values, np.float32))
    padded[array.is_valid().to_numpy(zero_copy_only=False)] = values
    return padded
