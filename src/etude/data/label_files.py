"""The CSV files of --labels, which say of each episode whether it succeeded."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from etude.data.files.delimited import parse_delimited, parse_number, plain_name
from etude.data.problems import a_few
from etude.errors import DataError
from etude.storage.text import read_text

_EPISODE = (r"(episode|ep|demo)_?(id|index|idx|number|num|no|nr|name)?", "id|name|file")
"""Headings, the better ones first: a plain `id` often only counts the rows."""
_SUCCESS = ("success", "is_success", "successful", "succeeded", "outcome", "result", "label")
_YES = ("true", "yes", "y", "success", "successful", "succeeded", "pass", "passed", "ok")
_NO = ("false", "no", "n", "failure", "fail", "failed", "unsuccessful")
_WORDS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_UNLABELLED = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none")
_MOST_BYTES = 64_000_000


def read_labels(path: Path, ids: Sequence[str]) -> dict[str, bool]:
    """By episode id. One whose cell is empty, or that has no row, is left out."""
    labels: dict[str, bool] = {}
    episodes = _Episodes(ids)
    for name, cell in _rows(path, episodes):
        if cell.casefold() in _UNLABELLED:
            continue
        if (outcome := _outcome(cell)) is None:
            raise DataError(
                f"{path} labels episode {name!r:.60} as {cell!r:.60}. Write 1 or 0, true or false, "
                "or yes or no."
            )
        if (episode := episodes.find(name)) is None:
            raise DataError(
                f"{path} labels an episode {name!r:.60}, which its data set does not have. "
                f"The ids are {a_few(list(ids), 5)}."
            )
        if labels.setdefault(episode, outcome) != outcome:
            raise DataError(f"{path} labels episode {episode} both ways. Remove one of its rows.")
    if not labels:
        raise DataError(f"{path} labels no episode. It needs the columns `episode` and `success`.")
    return labels


def _rows(path: Path, episodes: "_Episodes") -> list[tuple[str, str]]:
    text = read_text(path, max_bytes=_MOST_BYTES, error=DataError)
    headings = list(parse_delimited(text, str(path)))
    columns = parse_delimited(text, str(path), textual=frozenset(headings))
    cells = {key.rstrip("?"): [cell or "" for cell in column] for key, column in columns.items()}
    named = ([key for key in cells if re.fullmatch(pattern, key)] for pattern in _EPISODE)
    episode, success = next(filter(None, named), []), [key for key in _SUCCESS if key in cells]
    if episode and success:
        found = {key: tuple(episodes.find(name) for name in cells[key] if name) for key in episode}
        fitting = [key for key in episode if found[key] and None not in found[key]] or episode[:1]
        if len({found[key] for key in fitting}) > 1:
            raise DataError(
                f"In {path}, {' and '.join(fitting)} name different episodes. Keep one."
            )
        return list(zip(cells[fitting[0]], cells[success[0]], strict=True))
    if len(cells) == 2 and not episode and _outcome(headings[1]) is not None:
        # There is no header. A first row with text in it was taken for one.
        first = [] if headings == ["0", "1"] else [(headings[0], headings[1])]
        return first + list(zip(*cells.values(), strict=True))
    raise DataError(
        f"{path} needs the columns `episode` and `success`, but has {a_few(headings, 6) or 'none'}."
    )


def _outcome(cell: str) -> bool | None:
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
