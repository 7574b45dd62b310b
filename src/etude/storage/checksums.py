"""Digests of values and of files."""

import hashlib
import json
from io import RawIOBase
from pathlib import Path
from typing import IO, Any

from xxhash import xxh3_64


def digest(*values: Any) -> str:
    """A short name for JSON-like values, the same on every machine."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def quick_checksum(file: IO[bytes] | RawIOBase, salt: str = "") -> bytes:
    """Eight bytes for the rest of a file, at the speed of memory. It finds accidents only."""
    checksum = xxh3_64(salt.encode())
    while piece := file.read(2**18):
        checksum.update(piece)
    return checksum.digest()


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
