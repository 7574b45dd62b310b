"""What `features.json` says that each record holds, and decoding it accordingly."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from etude.data.limits import MAX_NESTING
from etude.errors import DataError

STEPS = "steps/"


@dataclass(frozen=True)
class Feature:
    """Of one step if its name begins with `steps/`, and otherwise of the episode."""

    kind: Literal["tensor", "text", "image"]
    shape: tuple[int, ...] = ()
    dtype: str = "object"
    encoding: str = "none"
    """`bytes` and `zlib` keep each step's tensor as a byte string."""

    def count(self, values: np.ndarray | list[bytes]) -> float:
        """How many steps these stored values make."""
        is_flat = self.kind == "tensor" and self.encoding == "none"
        return len(values) / math.prod(self.shape) if is_flat else len(values)

    def decode(self, values: Any) -> np.ndarray:
        """(steps, ...), for all but images. Raises ValueError if the values do not fit."""
        if self.kind == "text":
            return np.array([bytes(value).decode(errors="replace") for value in values], object)
        if self.encoding == "zlib":
            size = math.prod(self.shape) * np.dtype(self.dtype).itemsize
            try:
                values = [zlib.decompressobj().decompress(value, size + 1) for value in values]
            except zlib.error as error:
                raise ValueError(error) from error
        if self.encoding != "none":
            values = np.frombuffer(b"".join(values), self.dtype)
        return np.array(values).astype(self.dtype).reshape(-1, *self.shape)


def parse_features(schema: Any, origin: str) -> tuple[dict[str, Feature], list[str]]:
    """The features by their stored names, and the names of those that cannot be columns."""
    try:
        found = dict(sorted(_leaves(schema, "", 0), key=lambda leaf: leaf[0]))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(
            f"{origin} does not describe features ({error!r}). Download it again."
        ) from None
    features = {name: feature for name, feature in found.items() if feature}
    if not any(name.startswith(STEPS) for name in features):
        raise DataError(
            f"{origin} lists no `steps`, so this is no RLDS data set, or one written by TensorFlow "
            "Datasets before version 4.6. Build it again with a newer version."
        )
    return features, [name for name in found if name not in features]


def _leaves(node: dict[str, Any], name: str, depth: int) -> Iterator[tuple[str, Feature | None]]:
    if depth > MAX_NESTING:
        raise ValueError(f"nested deeper than the limit of {MAX_NESTING}")
    if "featuresDict" in node:
        for key, child in node["featuresDict"].get("features", {}).items():
            yield from _leaves(child, f"{name}/{key}" if name else key, depth + 1)
    elif "sequence" in node and f"{name}/" == STEPS:
        yield from _leaves(node["sequence"]["feature"], name, depth + 1)
    else:
        yield name, _feature(node)


def _feature(node: dict[str, Any]) -> Feature | None:
    """None for what varies in shape from step to step, and for depth images."""
    stored = node.get("tensor") or node.get("image") or {}
    shape = tuple(map(int, stored.get("shape", {}).get("dimensions", [])))
    dtype = stored.get("dtype")
    if "text" in node or (dtype in ("string", "str", "object") and math.prod(shape) == 1):
        return Feature("text")
    if "classLabel" in node:
        return Feature("tensor", (), "int64")
    if "image" in node:
        return Feature("image", shape, dtype) if dtype == "uint8" and len(shape) == 3 else None
    if dtype in np.sctypeDict and np.dtype(dtype).kind in "buif" and min(shape, default=1) > 0:
        return Feature("tensor", shape, dtype, stored.get("encoding", "none").lower())
    return None
