"""The version that every stored format carries, and migrations from the older ones."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from etude.errors import RunError
from etude.storage.text import read_text

KEY = "format_version"
SETTINGS_VERSION = 5
"""Of a run's config.yaml and a model's config.json. `Settings.migrate` brings both up to date."""
RUN_VERSION = 1
"""Of a run's run.json."""

Migration = Callable[[dict[str, Any]], None]
"""Changes stored values, in place, from one version to the next."""


def check_version(stored: Mapping[str, Any], newest: int, where: object) -> None:
    """Refuse a file that has no version, or one from a later release."""
    version = stored.get(KEY)
    if not isinstance(version, int):
        raise RunError(f"{where} has no {KEY}, so etude did not write it.")
    if version > newest:
        raise RunError(
            f"{where} has format version {version}; this etude reads up to {newest}. Upgrade etude."
        )


def read_json(
    path: Path, newest_version: int, migrations: Mapping[int, Migration] | None = None
) -> dict[str, Any]:
    """One of etude's own JSON files. Each migration is under the version that it starts from."""
    try:
        values = json.loads(read_text(path, max_bytes=64_000_000, error=RunError))
    except (ValueError, RecursionError) as error:
        raise RunError(f"{path} is damaged: {error}. Restore it from a copy.") from None
    check_version(values if isinstance(values, dict) else {}, newest_version, path)
    while migration := (migrations or {}).get(values[KEY]):
        migration(values)
        values[KEY] += 1
    return values
