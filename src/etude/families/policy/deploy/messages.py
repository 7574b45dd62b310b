"""The messages of openpi's protocol: MessagePack maps, with numpy's arrays as maps of their own."""

import math
import re
from collections.abc import Mapping, Sized
from typing import Any

import msgpack
import numpy as np

from etude.errors import DataError

_ARRAY, _SCALAR = b"__ndarray__", b"__npgeneric__"
_DTYPE = re.compile(r"[<>|=]?([biuf]\d{1,2}|[SU]\d{1,5})|bool|u?int\d{1,2}|float\d{2}")
_MOST_ITEMS = 100_000
"""In all of a message's lists and maps. One byte of those can take a hundred in Python."""
_DEEPEST = 8


def pack(values: Mapping[str, Any]) -> bytes:
    def array(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        layout = {b"dtype": value.dtype.str, b"shape": value.shape}
        return {_ARRAY: True, b"data": value.tobytes()} | layout

    return msgpack.packb(values, default=array)


def unpack(message: bytes | str) -> dict[str, Any]:
    """A request's values. The keys of maps within it are joined by dots, as in `images.top`."""
    if isinstance(message, str):
        raise DataError("A request must be a binary frame of MessagePack, not text.")
    left = _MOST_ITEMS

    def counted(container: Sized) -> Sized:
        nonlocal left
        left -= len(container) + 1
        if left < 0:
            raise ValueError(f"it has over {_MOST_ITEMS:,} items, so send arrays and not lists")
        return container

    limits = {"max_array_len": _MOST_ITEMS // 10, "max_map_len": _MOST_ITEMS // 100}
    try:
        request = msgpack.unpackb(message, list_hook=counted, object_hook=counted, **limits)
    except (ValueError, msgpack.UnpackException) as error:
        cause = str(error) or type(error).__name__
        raise DataError(f"The request cannot be read as MessagePack: {cause:.100}.") from None
    if not _is_map(request):
        raise DataError("A request must be a map from the keys of an observation to their values.")
    return _flattened(request, "", 0)


def _is_map(value: Any) -> bool:
    return isinstance(value, dict) and _ARRAY not in value and _SCALAR not in value


def _flattened(values: dict[Any, Any], prefix: str, depth: int) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = (prefix + (name.decode(errors="replace") if isinstance(name, bytes) else name))[:200]
        if _is_map(value) and depth < _DEEPEST:
            flat |= _flattened(value, f"{key}.", depth + 1)
        else:
            flat[key] = _value(value, key, depth)
    return flat


def _value(value: Any, key: str, depth: int) -> Any:
    if depth >= _DEEPEST:
        raise DataError(f"{key} is nested too deeply.")
    if isinstance(value, list):
        items = [_value(item, key, depth + 1) for item in value]
        return _joined(items, key)
    if not isinstance(value, dict) or _is_map(value):
        return value
    dtype, data = _dtype(value.get(b"dtype"), key), value.get(b"data")
    shape: Any = value.get(b"shape")
    if _SCALAR in value:
        if not isinstance(data, int | float | str | bytes):
            raise DataError(f"{key} is marked as a numpy scalar, but holds none.")
        return data
    is_shape = isinstance(shape, list) and len(shape) <= _DEEPEST
    if not is_shape or not all(type(side) is int and 0 <= side < 2**31 for side in shape):
        raise DataError(f"The shape of {key} must be a list of sizes, not {shape!r:.60}.")
    if not isinstance(data, bytes) or len(data) != math.prod(shape) * dtype.itemsize:
        raise DataError(f"The data of {key} is not the bytes of {dtype} {tuple(shape)}.")
    try:
        return np.frombuffer(data, dtype).reshape(shape)
    except ValueError:
        raise DataError(f"{key} cannot be an array of {dtype} {tuple(shape)}.") from None


def _joined(items: list[Any], key: str) -> Any:
    """A list of numbers or of like arrays, as one array. Any other is of no use to a policy."""
    if all(isinstance(item, int | float) for item in items):
        return np.array(items)
    if not all(isinstance(item, np.ndarray) for item in items):
        return items[0] if len(items) == 1 else object()
    if len({item.shape for item in items}) > 1 or items[0].ndim > _DEEPEST:
        raise DataError(f"{key} must be one array, but its items differ in shape.")
    kinds = {item.dtype.kind for item in items}
    return np.stack(items) if kinds <= {*"biuf"} else object()


def _dtype(name: Any, key: str) -> np.dtype[Any]:
    try:
        if isinstance(name, str) and _DTYPE.fullmatch(name):
            return np.dtype(name)
    except TypeError:
        pass
    raise DataError(f"{key} has the dtype {name!r:.40}. Send numbers or text, such as <f4 or |u1.")
