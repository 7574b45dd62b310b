"""A CSV file that says of each episode whether it succeeded. Nothing here imports torch."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from etude.data.files.delimited import parse_delimited, parse_number, plain_name
from etude.data.problems import a_few
from etude.errors import DataError
from etude.storage.text import read_text

_EPISODE = ("episode", "episode_id", "episode_index", "demo", "id", "name", "file")
_SUCCESS = ("success", "is_success", "successful", "succeeded", "outcome", "result", "label")
_YES = ("true", "yes", "y", "success", "successful", "succeeded", "pass", "passed", "ok")
_NO = ("false", "no", "n", "failure", "fail", "failed", "unsuccessful")
_WORDS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_UNMARKED = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none")
_MOST_BYTES = 64_000_000


def read_marks(path: Path, ids: Sequence[str]) -> dict[str, bool]:
    """By episode id. One whose cell is empty, or that has no row, is left out."""
    marks: dict[str, bool] = {}
    episodes = _Episodes(ids)
    for name, cell in _rows(path):
        if cell.casefold() in _UNMARKED:
            continue
        if (verdict := _verdict(cell)) is None:
            raise DataError(
                f"{path} marks episode {name!r:.60} as {cell!r:.60}. Write 1 or 0, true or false, "
                "or yes or no."
            )
        if (episode := episodes.find(name)) is None:
            raise DataError(
                f"{path} marks an episode {name!r:.60}, which its data set does not have. "
                f"The ids are {a_few(list(ids), 5)}."
            )
        if marks.setdefault(episode, verdict) != verdict:
            raise DataError(f"{path} marks episode {episode} both ways. Remove one of its rows.")
    if not marks:
        raise DataError(f"{path} marks no episode. It needs the columns `episode` and `success`.")
    return marks


def _rows(path: Path) -> list[tuple[str, str]]:
    text = read_text(path, max_bytes=_MOST_BYTES, error=DataError)
    headings = list(parse_delimited(text, str(path)))
    columns = parse_delimited(text, str(path), textual=frozenset(headings))
    cells = {key.rstrip("?"): [cell or "" for cell in column] for key, column in columns.items()}
    episode, success = (next(filter(cells.__contains__, n), None) for n in (_EPISODE, _SUCCESS))
    if episode and success:
        return list(zip(cells[episode], cells[success], strict=True))
    if len(cells) == 2 and not episode and _verdict(headings[1]) is not None:
        # There is no header. A first row with text in it was taken for one.
        first = [] if headings == ["0", "1"] else [(headings[0], headings[1])]
        return first + list(zip(*cells.values(), strict=True))
    raise DataError(
        f"{path} needs the columns `episode` and `success`, but has {a_few(headings, 6) or 'none'}."
    )


def _verdict(cell: str) -> bool | None:
    number = parse_number(cell, comma="," in cell)
    return bool(number) if number in (0, 1) else _WORDS.get(cell.casefold())


class _Episodes:
    """Finds an episode by its id, by its file's name, or by its number alone."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = set(ids)
        self.alike: dict[str | float, list[str]] = defaultdict(list)
        for episode in ids:
            self.alike[plain_name(episode)].append(episode)
            if (number := _number(episode)) is not None:
                self.alike[number].append(episode)

    def find(self, name: str) -> str | None:
        if name in self.ids:
            return name
        stem = re.sub(r"\.[a-z]\w*$", "", plain_name(name))
        for key in (plain_name(name), stem, _number(stem)):
            if key is not None and len(self.alike.get(key, ())) == 1:
                return self.alike[key][0]
        return None


def _number(name: str) -> float | None:
    """7 for `007`, `7.0` and `episode_000007`."""
    counted = re.fullmatch(r"(?:episode|ep|demo)[\s_-]*(\d+)", name, re.I)
    return parse_number(counted[1] if counted else name, comma=bool(re.search(r",0{1,2}$", name)))
