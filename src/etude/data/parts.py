"""Actions and states that are stored under several keys: as parts of a whole, or as rivals."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from etude.data.episode import Dataset, spread
from etude.data.keys import BODY_WORDS, words
from etude.errors import DataError

_CARTESIAN = {"cartesian", "ee", "eef", "tcp", "end", "endpose", "pose"}
_JOINTS = {"joint", "joints", "qpos", "qvel"}
_MODES = {
    *("position", "positions", "pos", "velocity", "velocities", "vel", "torque", "effort"),
    *("abs", "absolute", "rel", "relative", "delta", "target"),
}
_ROTATION = re.compile(r"(_?(rot(ation)?|quat(ernion)?|euler|rpy|axis_angle|6d))+")


def are_rivals(keys: Sequence[str]) -> bool:
    """Whether some keys command the same motion in different ways, as joints and poses do."""
    arms = [own for key in keys if not (own := {*words(key)}) & BODY_WORDS]
    if any(own & _CARTESIAN for own in arms) and any(own & _JOINTS for own in arms):
        return True
    spelled = (re.findall(r"[^\W_]+", _ROTATION.sub("_rot", key.lower())) for key in keys)
    return len({frozenset(own) - _MODES for own in spelled}) < len(keys)


def other_parts(dataset: Dataset, key: str, known: Sequence[str]) -> list[str]:
    """Such as `gripper_action` beside `action`, unless that holds the same values already.

    Mobile ALOHA's `base_action` always counts, even where the base stands still.
    """
    own = {*words(key)}
    added = {k: {*words(k)} - own - {"left", "right", "mobile"} for k in known if own < {*words(k)}}
    parts = (part for part, more in added.items() if more and more <= BODY_WORDS)
    return [part for part in parts if part == "base_action" or _is_new(dataset, key, part)]


def _is_new(dataset: Dataset, key: str, part: str) -> bool:
    for episode in (dataset[index] for index in spread(len(dataset), 8)):
        with suppress(DataError):
            whole, own = (episode[name][:].reshape(len(episode), -1) for name in (key, part))
            if own.dtype.kind not in "buif":
                return False
            if not np.isclose(own[:, :, None], whole[:, None]).all(axis=0).any(axis=1).all():
                return True
    return False
