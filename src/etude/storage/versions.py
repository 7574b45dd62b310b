"""The version that every stored format carries."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etude.errors import RunError
from etude.storage.text import read_text

KEY = "format_version"


def check_version(stored: Mapping[str, Any], newest: int, where: object) -> None:
    """Refuse a file that has no version, or one from a later release."""
    version = stored.get(KEY)
    if not isinstance(version, int):
        raise RunError(f"{where} has no {KEY}, so etude did not write it.")
    if version > newest:
        raise RunError(
            f"{where} has format version {version}; this etude reads up to {newest}. Upgrade etude."
        )


def read_json(path: Path, newest_version: int) -> dict[str, Any]:
    """One of etude's own JSON files."""
    try:
        values = json.loads(read_text(path, max_bytes=64_000_000, error=RunError))
    except (ValueError, RecursionError) as error:
        raise RunError(f"{path} is damaged: {error}. Restore it from a copy.") from None
    check_version(values if isinstance(values, dict) else {}, newest_version, path)
    return values
