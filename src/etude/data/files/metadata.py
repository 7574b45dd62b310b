"""JSON and JSON Lines files that describe a data set, however an editor saved them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etude.data.files.paths import require_whole
from etude.data.limits import MAX_METADATA_BYTES, MAX_NESTING
from etude.errors import BadSampleError, DataError
from etude.storage.text import decode_text, read_text

_START_OF_VALUE = re.compile(r"[^\s\ufeff\x1a]")


def read_metadata(path: Path) -> str:
    require_whole(path)
    if path.stat().st_size > MAX_METADATA_BYTES:
        raise DataError(
            f"{path} is over the limit of {MAX_METADATA_BYTES // 2**20} MiB for a metadata file. "
            "Split the data set."
        )
    return read_text(path, max_bytes=MAX_METADATA_BYTES, error=DataError)


def read_json(path: Path) -> Any:
    return _one_value(read_metadata(path), str(path))


def decode_json(raw: bytes, name: str) -> Any:
    """The JSON of one sample."""
    try:
        return _one_value(decode_text(raw), name)
    except DataError as error:
        raise BadSampleError(str(error)) from None


def _one_value(text: str, name: str) -> Any:
    values = list(json_values(text, name))
    if len(values) != 1:
        raise DataError(f"{name} holds {len(values)} JSON values instead of one. Mend it.")
    return values[0]


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """The objects of a JSON Lines file, or of a JSON array."""
    for value in json_values(read_metadata(path), str(path)):
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise DataError(f"{path} holds {record!r:.40} in place of an object. Mend it.")
            yield record


def json_values(text: str, name: str) -> Iterator[Any]:
    """Each JSON value in a text, wherever its lines break."""
    decoder, position = json.JSONDecoder(strict=False), 0
    too_deep = DataError(f"{name} is nested deeper than the limit of {MAX_NESTING}. Flatten it.")
    while found := _START_OF_VALUE.search(text, position):
        start = found.start()
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise DataError(
                f"{name} is not valid JSON at line {error.lineno}, column {error.colno}: "
                f"{error.msg}. Mend it: JSON allows no comments, and no comma before ] or }}."
            ) from None
        except RecursionError:
            raise too_deep from None
        except ValueError:
            raise DataError(f"{name} holds a number with thousands of digits. Mend it.") from None
        brackets = text.count("[", start, position) + text.count("{", start, position)
        if brackets > MAX_NESTING and _is_too_deep(value):
            raise too_deep
        yield value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in children for item in items if isinstance(item, dict | list)]
        if not level:
            return False
    return True


def as_number(value: Any) -> float | None:
    """A finite number, whether it was written as one or as text."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) < float("inf") else None


def as_count(value: Any) -> int | None:
    """A whole number from 0 up, also if written `3.0` or `"3"`."""
    number = as_number(value)
    return int(number) if number is not None and 0 <= number < 2**53 and number % 1 == 0 else None
