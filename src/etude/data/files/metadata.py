"""JSON and JSON Lines files that describe a data set."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from etude.data.files.paths import require_whole
from etude.data.limits import MAX_METADATA_BYTES
from etude.errors import BadSampleError, DataError
from etude.storage.text import decode_text, read_text

# One value ends and the next begins with no comma between, which no single value allows.
_BETWEEN_VALUES = re.compile(r"(?<=[}\]\d])(?=[ \t]*+\n\s*+[-{\[\d])")


def read_metadata(path: Path) -> str:
    require_whole(path)
    return read_text(path, max_bytes=MAX_METADATA_BYTES, error=DataError)


def read_json(path: Path) -> Any:
    return parse_json(read_metadata(path), path)


def decode_json(raw: bytes, name: str) -> Any:
    """The JSON of one sample."""
    return parse_json(decode_text(raw, name, BadSampleError), name, BadSampleError)


def parse_json(text: str, name: object, error: type[DataError] = DataError, above: int = 0) -> Any:
    """`above` counts the lines of the file before `text`."""
    try:
        return from_json(text)
    except ValueError as cause:
        said = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + above), str(cause))
        raise error(f"{name} is not valid JSON: {said}. Mend it.") from None


def json_values(text: str, name: object) -> Iterator[Any]:
    """The value of a JSON file, or each of those of a JSON Lines file."""
    above = 0
    for piece in _BETWEEN_VALUES.split(text) if text.strip() else []:
        yield parse_json(piece, name, above=above)
        above += piece.count("\n")


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    for value in json_values(read_metadata(path), path):
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise DataError(f"{path} holds {record!r:.40} in place of an object. Mend it.")
            yield record


def as_number(value: Any) -> float | None:
    """A finite number, whether it was written as one or as text."""
    try:
        return number if abs(number := float(value)) < float("inf") else None
    except (TypeError, ValueError, OverflowError):
        return None


def as_count(value: Any) -> int | None:
    """A whole number from 0 up, also if written `3.0` or `"3"`."""
    number = as_number(value)
    return int(number) if number is not None and 0 <= number < 2**53 and number % 1 == 0 else None
