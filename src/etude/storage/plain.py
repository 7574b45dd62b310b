"""Results as JSON has them."""

import json
from collections.abc import Callable, Mapping
from typing import Any


def jsonable(value: Any) -> Any:
    """Tuples become lists, and keys text. JSON has no NaN or infinity, so they become None."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    """JSON-like values with each string changed, at any depth."""
    if isinstance(value, Mapping):
        return {key: map_strings(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
