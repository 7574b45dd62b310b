"""Where the samples of a tar file lie, found in one pass over its headers.

The standard library's reader takes ten times as long a member, keeps them all in memory, and ends
in silence at a damaged header.
"""

import gzip
import json
import re
import zlib
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import BinaryIO, NamedTuple

import numpy as np

from etude.data.limits import MAX_DECOMPRESSED_BYTES

GZIP = b"\x1f\x8b"
MAX_UNPACKED_SHARD_BYTES = 64 * 2**30

_BLOCK = 512
_LONGEST_EXTENSION = 2**20
_PAX_RECORD = re.compile(rb"(?:^|\n)\d+ (path|linkpath|size)=([^\n]*)")
_RESERVED = re.compile(r"(^|/)(__[^/]*__|__MACOSX)(/|$)")


class Member(NamedTuple):
    name: str
    header: int
    """Where its first header begins."""
    body: int
    """Where its headers end."""
    size: int
    link: str
    """For a hard link, the earlier member that holds its content."""


@dataclass(frozen=True)
class Summary:
    fields: list[str]
    layouts: list[tuple[list[str], int]]
    """Each set of fields that samples have, and how many have it."""
    end: int
    """Of the last member, in unpacked bytes."""
    fault: str
    """Why the pass stopped early, if it did."""


def is_header(block: bytes) -> bool:
    stated = block[148:156]
    try:
        return len(block) == _BLOCK and _number(stated) == sum(block) - sum(stated) + 8 * ord(" ")
    except ValueError:
        return False


def is_tar(head: bytes) -> bool:
    """Whether a file that begins with these few thousand bytes is a tar file, gzipped or not."""
    if head.startswith(GZIP):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head, _BLOCK)
        except zlib.error:
            return False
    return is_header(head[:_BLOCK])


def members(file: BinaryIO | gzip.GzipFile) -> Iterator[Member]:
    """Files and hard links. Raises EOFError if it is truncated, and ValueError if damaged."""
    position = first = 0
    extended: dict[bytes, bytes] = {}
    while any(header := file.read(_BLOCK)) or len(header) < _BLOCK:
        if len(header) < _BLOCK:
            raise EOFError
        if not is_header(header):
            raise ValueError(f"there is no tar header at byte {position:,}")
        kind, size, offset = header[156:157], _number(header[124:136]), position + _BLOCK
        if kind in b"xXgLK":
            if size > _LONGEST_EXTENSION:
                raise ValueError(f"the header at byte {position:,} is {size:,} bytes long")
            if kind in b"xX":
                extended.update(_PAX_RECORD.findall(file.read(size)))
            elif kind in b"LK":
                extended[b"path" if kind == b"L" else b"linkpath"] = file.read(size).rstrip(b"\0")
        else:
            size = 0 if kind in b"123456" else int(extended.get(b"size", size))
            if not 0 <= size <= MAX_DECOMPRESSED_BYTES:
                limit = MAX_DECOMPRESSED_BYTES // 2**30
                raise ValueError(f"a member of {size:,} bytes is over the limit of {limit} GiB")
            name = extended.get(b"path") or _short_name(header)
            link = extended.get(b"linkpath") or header[157:257].partition(b"\0")[0]
            if kind in b"017\0" and not name.endswith(b"/"):
                target = link.decode(errors="replace") if kind == b"1" else ""
                yield Member(name.decode(errors="replace"), first, offset, size, target)
            extended, first = {}, offset + size + -size % _BLOCK
        position = offset + size + -size % _BLOCK
        file.seek(position)


def split_name(name: str) -> tuple[str, str] | None:
    """A member's sample key and field, or None if it is no part of a sample."""
    base = name.rfind("/") + 1
    stem, _, field = name[base:].partition(".")
    if not stem or not field or ("__" in name and _RESERVED.search(name)):
        return None
    return name[:base] + stem, field.lower()


def write_index(shard: BinaryIO, into: BinaryIO) -> None:
    """Write a line of JSON, the `Summary`, and then the table that `read_table` returns."""
    zipped = shard.read(2) == GZIP
    shard.seek(0)
    file = gzip.GzipFile(fileobj=shard, mode="rb") if zipped else shard
    table, fields, fault = array("q"), dict[str, int](), ""
    samples: Counter[tuple[str, ...]] = Counter()
    key, present, number, end = None, dict[str, None](), -1, 0
    contents: dict[str, tuple[int, int]] = {}
    try:
        for member in members(file):
            if zipped and member.body + member.size > MAX_UNPACKED_SHARD_BYTES:
                raise ValueError(
                    f"it unpacks past the limit of {MAX_UNPACKED_SHARD_BYTES >> 30} GiB"
                )
            if member.link and member.link not in contents:
                raise ValueError(f"{member.name} links to {member.link}, which it lacks")
            content = contents[member.name] = contents.get(member.link, member[2:4])
            if not (parts := split_name(member.name)):
                continue
            if parts[0] != key or parts[1] in present:
                samples[tuple(present)] += 1
                key, present, number = parts[0], {}, number + 1
            present[parts[1]], end = None, member.body + member.size
            table.extend((number, fields.setdefault(parts[1], len(fields)), *member[1:3], *content))
        file.read(_LONGEST_EXTENSION)  # Reaching its end makes gzip compare the checksum.
    except EOFError:
        fault = "is truncated"
    except (ValueError, zlib.error, gzip.BadGzipFile) as error:
        fault = f"is damaged: {error}"

    rows = np.array(table, np.int64).reshape(-1, 6)
    if fault and not _reaches(file, end):
        rows = rows[rows[:, 0] < number]
        end = int(np.maximum(rows[:, 3], rows[:, 4] + rows[:, 5]).max(initial=0))
    else:
        samples[tuple(present)] += 1
    layouts = [(list(layout), count) for layout, count in samples.items() if layout]
    into.write(json.dumps(asdict(Summary(list(fields), layouts, end, fault))).encode() + b"\n")
    into.write(rows.tobytes())


def read_summary(index: BinaryIO) -> Summary:
    return Summary(**json.loads(index.readline()))


def read_table(index: BinaryIO) -> np.ndarray:
    """After the summary: (members, 6) of sample, field, headers' start and end, offset, size."""
    return np.frombuffer(index.read(), np.int64).reshape(-1, 6)


def _reaches(file: BinaryIO | gzip.GzipFile, end: int) -> bool:
    try:
        file.seek(0)
        file.seek(max(end - 1, 0))
        return bool(file.read(1))
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return False


def _number(raw: bytes) -> int:
    if raw.startswith(b"\x80"):
        return int.from_bytes(raw[1:], "big")
    digits = raw.partition(b"\0")[0].strip() or b"0"
    if not digits.isdigit():
        raise ValueError(f"a header holds {raw!r} in place of a number")
    return int(digits, 8)


def _short_name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    prefix = header[345:500].partition(b"\0")[0] if header[257:263] == b"ustar\0" else b""
    return prefix + b"/" + name if prefix else name
