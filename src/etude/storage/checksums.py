"""Digests of values and of files."""

import hashlib
import json
from pathlib import Path
from typing import Any


def digest(*values: Any) -> str:
    """A short name for JSON-like values, the same on every machine."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
