"""Checking what a user hands to a trained model of any family."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from etude.data.episode import Dataset
from etude.errors import DataError


def as_array(values: ArrayLike, name: str) -> np.ndarray:
    """Also takes tensors, or lists of them: on any device, in bfloat16, or needing gradients."""
    try:
        return np.asarray(_detached(values))
    except ValueError:
        raise DataError(f"{name} must be one array, but its items differ in shape.") from None


def as_floats(values: ArrayLike, name: str) -> np.ndarray:
    """Finite float32. A number that float32 cannot hold is refused like an infinity."""
    array = as_array(values, name)
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name} must be numbers, not {array.dtype}.")
    with np.errstate(over="ignore"):
        floats = array.astype(np.float32)
    if not (finite := np.isfinite(floats)).all():
        raise DataError(f"{name} must be finite float32 numbers, but holds {array[~finite][0]}.")
    return floats


def _detached(values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return list(map(_detached, values)) if isinstance(values, list | tuple) else values


def checked_images(images: ArrayLike, name: str, layout: str, axes: tuple[int, ...]) -> np.ndarray:
    """Refuse anything but uint8 RGB with one of the given numbers of axes."""
    array = as_array(images, name)
    if array.ndim not in axes or array.shape[-1] != 3 or 0 in array.shape[-3:]:
        raise DataError(f"{name} must be RGB of shape {layout}, not {array.shape}.")
    if array.dtype != np.uint8:
        raise DataError(
            f"{name} must be uint8, from 0 to 255, not {array.dtype}. "
            "For floats from 0 to 1, pass (255 * x).round().astype('uint8')."
        )
    return array


def cameras_in(dataset: Dataset, cameras: Sequence[str]) -> list[str]:
    """A model's cameras, or in data that gives all of them other names, the first so many."""
    missing = [camera for camera in cameras if camera not in dataset.cameras]
    if not missing:
        return list(cameras)
    if len(missing) < len(cameras) or len(dataset.cameras) < len(cameras):
        raise DataError(
            f"{dataset.source} has no camera {missing[0]}, only {', '.join(dataset.cameras)}. "
            f"The model needs {', '.join(cameras)}."
        )
    return dataset.cameras[: len(cameras)]
