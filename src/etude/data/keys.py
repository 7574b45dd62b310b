"""Telling cameras, state and actions apart by the names and shapes that people give them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from etude.data.columns import Joined
from etude.data.episode import Column, as_text
from etude.errors import DataError, suggest

INSTRUCTION_KEYS = ("task", "instruction", "language_instruction", "prompt")
TASK_KEYS = (*INSTRUCTION_KEYS, "caption", "text", "label")

OUTCOME_KEYS = {
    "reward": ("next.reward", "reward", "rewards", "rews"),
    "success": ("next.success", "success", "is_success"),
    "end": ("terminated", "terminals", "terminal", "next.done", "done", "dones", "end", "ends"),
}
"""The names of what follows an action, in order of preference."""

SUCCESS_KEYS = ("success", "is_success", "infos/success", "infos/is_success", "info/success")
BODY_WORDS = {"base", "gripper", "hand", "finger", "head", "neck", "torso", "waist", "lift"}
"""What a robot moves besides its arms."""

LIMB_WORDS = {*BODY_WORDS, "arm", "left", "right"}
_ACTION_NAMES = ("action", "actions", "act", "acts")
_STATE_NAMES = (
    *("observation.state", "state", "agent_pos", "qpos", "proprio", "robot_state"),
    *("states", "observation", "observations", "obs"),
)
_ROBOT_WORDS = {"joint", "joints", "qpos", "eef", "ee", "tcp", "endpose", "gripper", "proprio"}
_NOT_STATE_WORDS = {"vel", "velocity", "qvel", "torque", "effort", "next", "target", "to"}
_NOT_COLOR_WORDS = {"depth", "depths", "seg", "segmentation", "mask", "masks", "cloud", "xyz"}
_IMAGE_WORDS = {"img", "image", "images", "rgb", "frame", "frames", "pixels", "cam", "camera"}
_SMALLEST_SIDE = 8
_SLICED = re.compile(r"(.+)\[\s*(-?\d+)?\s*(:)?\s*(-?\d+)?\s*\]")


def words(key: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", key.lower())


def is_depth(key: str) -> bool:
    return bool({"depth", "depths"} & {*words(key)})


def may_be_color(key: str) -> bool:
    """False for names such as `depth` and `mask`."""
    return not _NOT_COLOR_WORDS & {*words(key)}


def full_name(name: str, known: Collection[str]) -> str:
    """The one key that ends in a name, as `observation.images.top` does in `top`, else the name."""
    if name in known:
        return name
    endings = (f".{name}", f"/{name}")
    matches = [key for key in known if key.endswith(endings) and not key.startswith("next_obs")]
    return matches[0] if len(matches) == 1 else name


def is_camera(key: str, shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether an array with this shape at each step holds images."""
    named = bool(_IMAGE_WORDS & {*words(key)})
    if dtype.kind not in "uif" or not may_be_color(key) or "next" in words(key):
        return False
    if len(shape) == 2:
        return min(shape) >= 2 * _SMALLEST_SIDE and (named or dtype == np.uint8)
    if len(shape) != 3:
        return False
    return any(
        channels in (1, 3, 4) and (named or dtype == np.uint8 or min(size) >= _SMALLEST_SIDE)
        for channels, size in ((shape[2], shape[:2]), (shape[0], shape[1:]))
    )


def find_cameras(columns: Mapping[str, Column]) -> list[str]:
    return [
        key for key, column in columns.items() if is_camera(key, column.shape[1:], column.dtype)
    ]


def find_action(columns: Mapping[str, Column]) -> str | None:
    """A key called `action` or the like, else `action.*` or `X_action`, joined if several."""
    keys = _vectors(columns)
    for name in _ACTION_NAMES:
        if exact := [key for key in keys if key.lower() == name]:
            return exact[0]
    parts = [key for key in keys if re.match(r"actions?[./]", key.lower())]
    if parts:
        return "+".join(parts)
    named = [key for key in keys if {*_ACTION_NAMES} & {*words(key)}]
    named = [key for key in named if words(key)[-1] == "vector"] or named
    are_parts = len(named) == 1 or all(
        {*words(key)} - LIMB_WORDS <= {*_ACTION_NAMES} for key in named
    )
    return "+".join(named) if named and are_parts else None


def find_state(columns: Mapping[str, Column]) -> list[str]:
    """Proprioception. Never past actions, nor the poses of objects."""
    keys = [key for key in _vectors(columns) if not {*_ACTION_NAMES, "next"} & {*words(key)}]
    for name in _STATE_NAMES:
        if exact := [key for key in keys if key.lower() == name]:
            return exact[:1]
    if parts := [key for key in keys if re.match(r"(observation\.)?states?[./]", key.lower())]:
        return parts
    own = [k for k in keys if _ROBOT_WORDS & {*words(k)} and not _NOT_STATE_WORDS & {*words(k)}]
    named = [key for key in keys if {*_STATE_NAMES} & {*words(key)[-1:]}]
    return own or named[:1] + [key for key in named[1:] if {*words(key)} & LIMB_WORDS]


def as_success(value: Any) -> bool | None:
    """From a flag, a word, or a flag for each step."""
    if isinstance(value, str | bytes):
        return as_text(value).lower() in ("true", "1", "yes", "success")
    return None if value is None else bool(np.any(value))


def is_changing_text(column: Column | None) -> bool:
    """Whether a column holds a string for each step, and not always the same."""
    if column is None or column.dtype.kind not in "OSU" or column.shape[1:] not in ((), (1,)):
        return False
    return len({as_text(value) for value in column[:]} - {""}) > 1


def _vectors(columns: Mapping[str, Column]) -> list[str]:
    return [
        key
        for key, column in columns.items()
        if column.dtype.kind in "buif"
        and len(column.shape) <= 3
        and not is_camera(key, column.shape[1:], column.dtype)
        and 0 not in column.shape[1:]
        and may_be_color(key)
    ]


@dataclass(frozen=True)
class Selection:
    """Dimensions of stored keys, as written `key`, `key[0:2]` or `arm+gripper[0]`."""

    parts: tuple[tuple[str, slice], ...]

    @classmethod
    def parse(cls, text: str, known: Collection[str]) -> "Selection":
        parts = []
        for part in [text] if text in known else text.split("+"):
            key, chosen = part if part in known else part.strip(), slice(None)
            if key not in known and (match := _SLICED.fullmatch(key)):
                key = match[1]
                start, stop = (None if bound is None else int(bound) for bound in match.group(2, 4))
                chosen = slice(start, stop if match[3] or start is None else start + 1 or None)
            if (key := full_name(key, known)) not in known:
                raise DataError(f"There is no key {key!r}. {suggest(key, known)}")
            parts.append((key, chosen))
        return cls(tuple(parts))

    @property
    def keys(self) -> list[str]:
        return [key for key, _ in self.parts]

    @property
    def is_whole_key(self) -> bool:
        return len(self.parts) == 1 and self.parts[0][1] == slice(None)

    def names(self, known: Mapping[str, list[str]]) -> list[str]:
        """Those of the chosen dimensions. Empty unless every part's are known."""
        if not all(key in known for key in self.keys):
            return []
        return [name for key, chosen in self.parts for name in known[key][chosen]]

    def take(self, columns: Mapping[str, Column]) -> Column:
        if self.is_whole_key:
            return columns[self.parts[0][0]]
        return Joined([(columns[key], chosen) for key, chosen in self.parts])
