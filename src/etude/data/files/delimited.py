"""CSV files as spreadsheets and scripts save them: any delimiter, decimal commas, title rows."""

import csv
import io
import re
import unicodedata
from collections import Counter
from itertools import islice, zip_longest
from typing import Any

from etude.data.files.metadata import json_values
from etude.data.problems import counted
from etude.errors import DataError

_DELIMITERS = "\t;,|"
_MOST_TITLES = 8
_EMPTY = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_TRUTH = {"true": True, "false": False}
_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.A)
_WITH_COMMA = re.compile(r"[+-]?(\d*|\d{1,3}(\.\d{3})+),\d+(e[+-]?\d+)?", re.I | re.A)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", re.A)
_GROUPED_BY_DOTS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+", re.A)
_ACCOUNTANTS_MINUS = re.compile(r"^\((\d+(?:\.\d*)?)\)$|^([\d.,]+)-$")
_GROUPING_SPACE = re.compile(r"(?<=\d)[ \u00a0\u202f\u2009'’](?=\d{3}(?!\d))")  # noqa: RUF001

Row = tuple[int, list[str]]
"""A line number and its cells."""


def parse_delimited(text: str, name: str, textual: frozenset[str] = frozenset()) -> dict[str, list]:
    """Columns by name: of numbers, truth values or lists where every cell is one, else of text.

    Empty cells are None. Without a header, the columns are called "0", "1" and so on.

    Args:
        textual: Columns to leave as text, such as file names.
    """
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if declared := re.match(r'"?sep=(.)"?[^\n]*\n', text, re.I):
        delimiter, text = declared[1], "\n" + text[declared.end() :]
    else:
        delimiter = _delimiter(text, name)
    header, rows = _table(_rows(text, delimiter, name), name)
    cells = {key: [row[i] for _, row in rows] for i, key in header.items()}
    lines = [line for line, _ in rows]
    numeric = [key for key in cells if key not in textual]
    comma = _uses_decimal_comma({key: cells[key] for key in numeric}, lines, name)
    return {
        key: _typed(column, comma) if key in numeric else [cell or None for cell in column]
        for key, column in cells.items()
    }


def plain_name(heading: str) -> str:
    """`File Name` as `file_name`."""
    return re.sub(r"[\s-]+", "_", heading.strip().lstrip("#\ufeff").strip().lower())


def _rows(text: str, delimiter: str, name: str, most: int | None = None) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    stripped = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    try:
        return list(islice(((line, row) for line, row in stripped if any(row)), most))
    except csv.Error as error:
        raise DataError(
            f"{name}, line {reader.line_num}: {error}. Check for a quotation mark left open."
        ) from None


def _delimiter(text: str, name: str) -> str:
    """The one that cuts the most lines into equally many cells."""

    def agreement(delimiter: str) -> int:
        try:
            widths = Counter(len(row) for _, row in _rows(text, delimiter, name, 200))
        except DataError:
            return 0
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_DELIMITERS, key=agreement)
    if agreement(best):
        return best
    # As numpy's savetxt writes them.
    cells = [cell for _, row in _rows(text, " ", name, 200)[1:] for cell in row if cell]
    return " " if cells and all(map(_PLAIN.fullmatch, cells)) else ","


def _table(rows: list[Row], name: str) -> tuple[dict[int, str], list[Row]]:
    """The names of the columns by position, and the rows beneath them at their full width."""
    if not rows:
        return {}, []
    # Titles and notes fill fewer cells than the table does.
    filled = [sum(map(bool, row)) for _, row in rows]
    usual = Counter(filled).most_common(1)[0][0]
    first = next(i for i, count in enumerate(filled) if count >= usual)
    if first and filled[first - 1] >= max(usual - 1, 2) and any(map(_is_number, rows[first][1])):
        first -= 1  # A column of row numbers often has no heading.
    first += _titles(rows[first:])
    last = max(i for i, count in enumerate(filled) if count >= min(usual, 2))
    (start, top), *body = rows[first : last + 1]
    has_header = not all(_is_number(cell) for cell in top if cell) or _counts_columns(top, body)
    if not has_header:
        body, top = [rows[first], *body], [str(i) if cell else "" for i, cell in enumerate(top)]
    header = {i: plain_name(cell) for i, cell in enumerate(top) if cell}
    if repeated := [key for key, count in Counter(header.values()).items() if count > 1]:
        raise DataError(f"{name} has two columns called {repeated[0]}. Rename or remove one.")
    kept = []
    for line, row in body:
        if (has_header and row == top) or (row[0].startswith("#") and not any(row[1:])):
            continue
        if any(row[len(top) :]):
            raise DataError(
                f"{name}, line {line}: {len(row)} cells under {counted(len(top), 'heading')}. "
                "Put quotation marks around any cell that holds the delimiter, or remove line "
                f"{start} if it is a title."
            )
        kept.append((line, row + [""] * (len(top) - len(row))))
    return header, kept


def _titles(rows: list[Row]) -> int:
    """How many rows stand above the headings of a table so sparse that a title looks like a row.

    Headings fill more cells than a title, but so may a row with an unquoted delimiter in it. So
    something beneath them must bear them out.
    """
    cells = [row for _, row in rows]
    if all(_is_number(cell) for cell in cells[0] if cell):
        return 0
    for count, headings in enumerate(cells[1 : _MOST_TITLES + 1], 1):
        if any(map(_is_number, headings)):
            break
        fullest, below = max(sum(map(bool, row)) for row in cells[:count]), cells[count + 1 :]
        if sum(map(bool, headings)) <= fullest:
            continue
        is_padded = len(cells[0]) >= len(headings)
        if fullest == 1 and (count == 1 or is_padded) and any(len(row) > 1 for row in below):
            return count
        for heading, *column in zip_longest(headings, *below, fillvalue=""):
            values = [cell for cell in column if cell.lower() not in _EMPTY]
            if heading.lower() not in _EMPTY and values and all(map(_is_number, values)):
                return count
    return 0


def _counts_columns(top: list[str], body: list[Row]) -> bool:
    """Whether a first row such as `0,1,2` is what pandas writes over columns without names."""
    indexed = not top[0]
    numbers = top[1:] if indexed else top
    if numbers != [str(number) for number in range(len(numbers))] or not body:
        return False
    return indexed or (len(top) > 1 and not any(cell.isdigit() for _, row in body for cell in row))


def _uses_decimal_comma(columns: dict[str, list[str]], lines: list[int], name: str) -> bool:
    """Decided for the whole file, since 1,234 alone could be read either way."""
    doubtful, has_point = None, False
    for key, column in columns.items():
        cells = [_tidy(cell) for cell in column]
        patterns = (_PLAIN, _WITH_COMMA, _GROUPED, _GROUPED_BY_DOTS)
        if not any("," in cell or "." in cell for cell in cells) or not all(
            cell.lower() in _EMPTY or any(p.fullmatch(cell) for p in patterns) for cell in cells
        ):
            continue
        for line, cell in zip(lines, cells, strict=True):
            if _WITH_COMMA.fullmatch(cell):
                if not _GROUPED.fullmatch(cell):
                    return True
                doubtful = doubtful or f"{name}, line {line}: {key} is {cell}"
            elif "." in cell and not _GROUPED_BY_DOTS.fullmatch(cell):
                has_point = True
    if doubtful and not has_point:
        raise DataError(
            f"{doubtful}, where the comma could mark decimals or thousands. "
            "Save the file with decimal points and no thousands separators."
        )
    return False


def _typed(cells: list[str], comma: bool) -> list[Any]:
    for parse in (
        lambda cell: parse_number(cell, comma),
        lambda cell: _TRUTH.get(cell.lower()),
        _list,
    ):
        values = []
        for cell in cells:
            value = None if cell.lower() in _EMPTY else parse(cell)
            if value is None and cell.lower() not in _EMPTY:
                break
            values.append(value)
        else:
            return values
    return [cell or None for cell in cells]


def _is_number(cell: str) -> bool:
    return parse_number(cell, comma=True) is not None


def _tidy(cell: str) -> str:
    if _PLAIN.fullmatch(cell):
        return cell
    cell = unicodedata.normalize("NFKC", _GROUPING_SPACE.sub("", cell)).replace("−", "-")
    return _ACCOUNTANTS_MINUS.sub(r"-\1\2", cell)


def parse_number(cell: str, comma: bool) -> int | float | None:
    """The number in a cell, if it holds one. `comma` says whether commas mark decimals."""
    cell = _tidy(cell)
    if comma and (_WITH_COMMA.fullmatch(cell) or _GROUPED_BY_DOTS.fullmatch(cell)):
        cell = cell.replace(".", "").replace(",", ".")
    elif _GROUPED.fullmatch(cell):
        cell = cell.replace(",", "")
    if not _PLAIN.fullmatch(cell):
        return None
    return int(cell) if cell.lstrip("+-").isdigit() and len(cell) < 19 else float(cell)


def _list(cell: str) -> list | None:
    """`[1, 2]` as JSON writes it, or `[1. 2.]` and `(1, 2)` as numpy and Python print them."""
    if cell[0] + cell[-1] not in ("[]", "()"):
        return None
    numbers = [parse_number(part, comma=False) for part in re.findall(r"[^\s,;]+", cell[1:-1])]
    if None not in numbers:
        return numbers
    try:
        return next(json_values(cell, "A cell"))
    except DataError:
        return None
