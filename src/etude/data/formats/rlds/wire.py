"""The bytes of TFRecord files and of the `tf.train.Example` in each record.

Protobuf's own parser does not tell where a feature lies, and one camera must be readable without
the rest of its episode.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import google_crc32c
import numpy as np

from etude.data.formats.shard_lists import ShardFile
from etude.data.limits import MAX_DECOMPRESSED_BYTES

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
_VARINT, _FIXED_SIZES, _DELIMITED = 0, {1: 8, 5: 4}, 2
_BYTES_LIST, _FLOAT_LIST = 1, 2


class Record(NamedTuple):
    start: int
    content: bytes
    fault: str = ""


def checksum(raw: bytes) -> int:
    """CRC-32C, masked as TFRecord has it."""
    crc = google_crc32c.value(raw)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def records(file: ShardFile) -> Iterator[Record]:
    """Ends at a record whose length is in doubt, since nothing marks where the next begins."""
    at, header = 0, file.read(0, _HEADER.size)
    while header:
        if len(header) < _HEADER.size:
            yield Record(at, b"", "is cut short")
            return
        size, stated = _HEADER.unpack(header)
        if checksum(header[:8]) != stated or size > MAX_DECOMPRESSED_BYTES:
            yield Record(at, b"", "has a damaged length")
            return
        at += _HEADER.size
        if at + size + _FOOTER.size > file.size:
            yield Record(at, b"", "is cut short")
            return
        # With the next header, which saves a remote file one request for each record.
        raw = file.read(at, size + _FOOTER.size + _HEADER.size)
        content, header = raw[:size], raw[size + _FOOTER.size :]
        is_sound = (checksum(content),) == _FOOTER.unpack_from(raw, size)
        yield Record(at, content) if is_sound else Record(at, b"", "fails its checksum")
        at += size + _FOOTER.size


def feature_spans(example: bytes) -> dict[str, slice]:
    """Where each feature of an example lies. Raises ValueError if it is no example."""
    spans = {}
    for _, features in _fields(example, slice(0, len(example))):
        for _, entry in _fields(example, features):
            parts = dict(_fields(example, entry))
            name = example[parts.get(1, slice(0, 0))].decode(errors="replace")
            spans[name] = parts.get(2, slice(0, 0))
    return spans


def feature_values(feature: bytes) -> np.ndarray | list[bytes]:
    """A feature's byte strings, float32 or int64, end to end."""
    for kind, span in _fields(feature, slice(0, len(feature))):
        # Numbers may be packed or come one to a field. Joined, they are the same bytes.
        items = [feature[item] for _, item in _fields(feature, span)]
        if kind == _BYTES_LIST:
            return items
        raw = b"".join(items)
        return np.frombuffer(raw, "<f4") if kind == _FLOAT_LIST else _integers(raw)
    return []


def _fields(message: bytes, within: slice) -> Iterator[tuple[int, slice]]:
    at = within.start
    while at < within.stop:
        tag, at = _varint(message, at)
        if tag & 7 == _DELIMITED:
            size, at = _varint(message, at)
        elif tag & 7 == _VARINT:
            size = _varint(message, at)[1] - at
        else:
            size = _FIXED_SIZES.get(tag & 7, len(message))
        if at + size > within.stop:
            raise ValueError("a field overruns its message")
        yield tag >> 3, slice(at, at + size)
        at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, at + count + 1
    raise ValueError("a number has no end")


def _integers(raw: bytes) -> np.ndarray:
    groups = np.frombuffer(raw, np.uint8)
    ends = np.flatnonzero(groups < 128)
    starts = np.append(0, ends[:-1] + 1)[: len(ends)]
    values = np.zeros(len(ends), np.uint64)
    for count in range(min((ends - starts).max(initial=0) + 1, 10)):
        longer = starts + count <= ends
        values[longer] |= (groups[starts[longer] + count] & 127).astype(np.uint64) << 7 * count
    return values.view(np.int64)
