"""G-Objaverse's cameras, as its folders and its parquet files both store them."""

import math
from typing import Any

from etude.data.files.metadata import as_number, decode_json
from etude.errors import BadSampleError

ELEVATION = "elevation"
"""The key of the camera's degrees above the horizontal."""
UNUSED_VIEWS = ("00024", "00025", "00026", "00039")
UNUSED_NOTE = (
    "Views 24 and 39 repeat others, and 25 and 26 look along the vertical: all are left out."
)


def is_pose(value: Any) -> bool:
    return isinstance(value, dict) and "origin" in value


def decode_elevation(raw: bytes, name: str) -> float:
    """From the position of a camera that is aimed at the centre of a z-up world."""
    pose = decode_json(raw, name)
    origin = pose["origin"] if is_pose(pose) else None
    match [as_number(value) for value in origin] if isinstance(origin, list) else None:
        case [float(x), float(y), float(z)] if x or y or z:
            return math.degrees(math.atan2(z, math.hypot(x, y)))
    raise BadSampleError(f"{name} gives no camera position as `origin: [x, y, z]`. Copy it again.")
