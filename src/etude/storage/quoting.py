"""Names and tasks come from other people's files. They stay text wherever they are shown."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from etude.storage.atomic import staged

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """With the characters that a terminal would obey spelled out, as in `\\x1b`."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with (
        staged(path) as draft,
        draft.open("w", newline="", errors="replace", encoding="utf-8") as file,
    ):
        csv.writer(file).writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell
