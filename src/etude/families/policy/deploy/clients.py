"""Fitting a policy to the robot clients in openpi's `examples/`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from etude.errors import DataError

_IMAGE = (224, 224, 3)


@dataclass(frozen=True)
class Client:
    """What one sends and expects, with its own default flags."""

    sends: Mapping[str, tuple[int, ...]]
    horizon: int
    """How many actions it takes from each chunk."""
    action_width: int
    fps: float | None
    aliases: Mapping[str, str]
    """What public recordings of its robot call its keys."""
    is_exact: bool = False
    """It asserts that a chunk has no further actions."""


_ALOHA_CAMERAS = ("cam_high", "cam_low", "cam_left_wrist", "cam_right_wrist")
_ALOHA = {"top": "images.cam_high", "qpos": "state"}
CLIENTS = {
    "aloha": Client(
        {"state": (14,)} | {f"images.{name}": _IMAGE for name in _ALOHA_CAMERAS}, 25, 14, 50, _ALOHA
    ),
    "aloha-sim": Client({"state": (14,), "images.cam_high": _IMAGE}, 10, 14, 50, _ALOHA),
    "droid": Client(
        {
            "observation/exterior_image_1_left": _IMAGE,
            "observation/wrist_image_left": _IMAGE,
            "observation/joint_position": (7,),
            "observation/gripper_position": (1,),
        },
        10,
        8,
        15,
        {
            "state": "observation/joint_position+observation/gripper_position",
            "exterior_1_left": "observation/exterior_image_1_left",
            "wrist_left": "observation/wrist_image_left",
        },
        is_exact=True,
    ),
    "libero": Client(
        {"observation/image": _IMAGE, "observation/wrist_image": _IMAGE, "observation/state": (8,)},
        5,
        7,
        None,
        {"image2": "observation/wrist_image"},
    ),
}


def as_recorded(frames: Any, key: str, shape: tuple[int, ...]) -> Any:
    """Channels last, and without the black bars of `resize_with_pad`. `shape` is the data's."""
    if not isinstance(frames, np.ndarray) or frames.ndim not in (3, 4) or not frames.size:
        return frames
    if frames.shape[-3] == 3 and frames.shape[-1] != 3:
        frames = np.moveaxis(frames, -3, -1)
    size = np.array(frames.shape[-3:-1])
    inner = (np.array(shape[:2]) / (shape[:2] / size).max()).astype(int)
    if (size - inner).max() <= 1:
        return frames
    is_lit = frames.reshape(-1, *frames.shape[-3:]).any(axis=(0, 3))
    (top, left), (bottom, right) = (size - inner) // 2, (size - inner) // 2 + inner
    if is_lit[top:bottom, left:right].sum() == is_lit.sum():
        return frames[..., top:bottom, left:right, :]
    if size[0] == size[1] and not (is_lit[[0, -1]].any() and is_lit[:, [0, -1]].any()):
        raise DataError(
            f"{key} has black bars, around another shape than the {shape[0]}×{shape[1]} that the "
            "policy was trained on. Set the camera as it was for the demonstrations."
        )
    return frames
