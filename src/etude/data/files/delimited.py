"""CSV files as spreadsheets and scripts save them. What could be read two ways is refused."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Container
from itertools import chain, islice, zip_longest
from typing import Any

from etude.data.files.metadata import parse_json
from etude.errors import DataError

_Rows = dict[int, list[str]]
_GAPS = ("", "na", "n/a", "#n/a", "null", "none", "-")
_WORDS = {"true": True, "false": False} | dict.fromkeys(_GAPS)
_NUMBER = re.compile(r"[+-]?((\d++\.?\d*+|\.\d++)(e[+-]?\d++)?|nan|inf|infinity)", re.I)
_MAYBE_THOUSANDS = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"[+\-−]?(\d*+|\d{1,3}([. \xa0]\d{3})+),\d++(e[+-]?\d++)?", re.I)


def parse_delimited(text: str, name: str, textual: Container[str] = ()) -> dict[str, list]:
    """Columns by heading, else by position. They hold text if `textual`, or if any cell does."""
    headings, rows = _headed(_rows(text, name), textual)
    for line in (line for line, row in rows.items() if any(row[len(headings) :])):
        raise DataError(f"{name}, line {line} has more cells than headings. Put text in quotes.")
    table, numbers = dict[str, list](), dict[str, int]()
    for index, (heading, *cells) in enumerate(zip_longest(headings, *rows.values(), fillvalue="")):
        if (key := plain_name(heading) or f"(column {index + 1})") in table:
            raise DataError(f"{name} has two columns called {key}. Rename or remove one.")
        if plain_name(heading) or (any(cells) and not _counts_up(cells, int(cells[0] == "1"))):
            table[key] = cells if key in textual else list(map(_value, cells))
            if any(isinstance(value, str) for value in table[key]):
                table[key] = [cell or None for cell in cells]
            else:
                numbers |= zip(cells, rows, strict=True)
    unclear = dict.fromkeys(filter(_MAYBE_THOUSANDS.fullmatch, numbers))
    has_decimal_commas = any(map(_DECIMAL_COMMA.fullmatch, numbers.keys() - unclear))
    for cell in (cell for cell in unclear if ("," in cell) != has_decimal_commas):
        cause = f"{name}, line {numbers[cell]}: the mark in {cell} could be a decimal one or not."
        raise DataError(f"{cause} Save the file with decimal points and no thousands separators.")
    return table


def plain_name(heading: str) -> str:
    """`File Name` as `file_name`."""
    return re.sub(r"[\s-]+", "_", heading.lstrip("#\ufeff").strip().lower())


def parse_number(cell: str, comma: bool = True) -> int | float | None:
    """The number in a cell, if it holds one. `comma` says whether `1,234` has decimals."""
    if not _NUMBER.fullmatch(cell):
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
        cell = re.sub(r"(?<=\d)[ '’](?=\d{3}\b)", "", cell)  # noqa: RUF001
        cell = re.sub(r"^\(([\d.]++)\)$|^([\d.,]++)-$", r"-\1\2", cell)  # Accountants' negatives.
        if _DECIMAL_COMMA.fullmatch(cell) and (comma or not _MAYBE_THOUSANDS.fullmatch(cell)):
            cell = cell.replace(".", "").replace(",", ".")
        if not _NUMBER.fullmatch(cell := re.sub(r"(?<=\d),(?=\d{3}\b)", "", cell)):
            return None
    return int(cell) if cell.lstrip("+-").isdigit() and len(cell) < 19 else float(cell)


def _rows(text: str, name: str) -> _Rows:
    """The cells of each row that is no blank and no comment, by its first line."""

    def agreement(delimiter: str) -> int:
        widths = map(len, csv.reader(io.StringIO(text[:100_000], None), delimiter=delimiter))
        return max(Counter(width for width in widths if width > 1).values(), default=0)

    savetxt = " " if re.search(r"(?m)^ *+[-+.\de]++ ++[-+.\de ]++$", text[:100_000]) else ""
    declared = re.match(r'"?sep=(.)', text)
    delimiter = declared[1] if declared else max(f"\t;,|{savetxt}", key=agreement)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for row in reader:
            rows[line], line = [cell.strip() for cell in row], reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{name}, line {line}: {error}. Check its quotation marks.") from None
    return {n: r for n, r in rows.items() if any(r[1:]) or not re.match("#|```|sep=|$", "".join(r))}


def _headed(rows: _Rows, known: Container[str]) -> tuple[list[str], _Rows]:
    """The headings, which titles may precede, and the rows beneath them."""
    top, *body = [*rows.values()] or [[]]
    if any(isinstance(_value(cell), str) for cell in top):
        filled = (r for r in islice(rows.values(), 8) if sum(map(bool, r)) > 1)
        worded = (r for r in filled if all(isinstance(_value(c), str) for c in r if c))
        top = max(worded, key=lambda row: any(plain_name(c) in known for c in row), default=top)
    # pandas writes `0,1,2` over columns without names, and first a gap if it writes its index.
    elif not (top[:1] == [""] and _counts_up(top[1:])) and (
        len(top) < 2 or not _counts_up(top) or any(map(str.isdigit, chain(*body)))
    ):
        return [str(n) * any(cells) for n, cells in enumerate(zip_longest(top, *body))], rows
    start = next(line for line, row in rows.items() if row is top)
    return top, {line: row for line, row in rows.items() if line > start and row != top}


def _counts_up(cells: list[str], first: int = 0) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, first))


def _value(cell: str) -> Any:
    """A number, truth value, gap or list, also as numpy and Python print them. Else the text."""
    if not re.fullmatch(r"\[[-+.,\d\s[\]einaf]*\]|\([-+.\de]++,[-+.,\d\se]*\)", cell):
        return _WORDS.get(cell.lower(), cell) if (number := parse_number(cell)) is None else number
    parts = re.findall(r"[^\s,]+", cell[1:-1])
    return parse_json(cell, f"{cell:.40}") if "[" in cell[1:] else list(map(_value, parts))
