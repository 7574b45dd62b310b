"""Checking what a user hands to a trained model of any family."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from etude.data.episode import Dataset
from etude.errors import DataError
from etude.sim.keys import KeyMap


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
    """What some data calls a model's cameras."""
    if {*cameras} <= {*dataset.cameras}:
        return list(cameras)
    return _keys_in(dataset, KeyMap(cameras, {}), dataset.cameras, dataset.cameras)


def state_keys_in(dataset: Dataset, widths: Mapping[str, int]) -> list[str]:
    """What some data calls a model's state keys."""
    return _keys_in(dataset, KeyMap((), widths), dataset[0].keys(), dataset.state_keys)


def _keys_in(dataset: Dataset, keys: KeyMap, known: list[str], by_shape: list[str]) -> list[str]:
    columns = {key: dataset[0][key] for key in known}
    remedy = "If it has another name there, give --read.rename NAME {key}."
    found = keys.match(columns, dataset.source, remedy, by_shape=by_shape)
    for key, selection in found.items():
        if not selection.is_whole_key:
            raise DataError(f"The model needs part of a key. Give --read.state '{key}'.")
    return [selection.keys[0] for selection in found.values()]
