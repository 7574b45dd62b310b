"""The version that every stored format carries."""

from collections.abc import Mapping
from typing import Any

from etude.errors import RunError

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
