"""Text on its way out: other people's names stay text, and the user's secrets stay behind."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from etude.storage.atomic import staged
from etude.storage.home import expanded
from etude.storage.plain import map_strings
from etude.storage.remote import shown

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL = re.compile(r"\b\w+://(?:(?!::)\S)+")
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """With the characters that a terminal would obey spelled out, as in `\\x1b`."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def shareable(value: Any) -> Any:
    """JSON-like values, with `~` for the home folder, and URLs without their credentials."""
    homes = {str(home) for home in (expanded("~"), expanded("~").resolve()) if home.name}

    def scrubbed(text: str) -> str:
        for home in homes:
            text = re.sub(rf"(file://)?(?<![\w.~-]){re.escape(home)}(?![\w.-])", "~", text)
        return _URL.sub(lambda url: shown(url[0]), text)

    return map_strings(scrubbed, value)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with (
        staged(path) as draft,
        draft.open("w", newline="", errors="replace", encoding="utf-8") as file,
    ):
        csv.writer(file).writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell
