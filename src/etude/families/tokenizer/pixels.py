"""Images between the user's arrays and the networks' tensors."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from etude.errors import DataError


def as_array(values: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise DataError(f"{name} must be one array, but its items differ in shape.") from None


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


def to_floats(images: np.ndarray, device: torch.device) -> Tensor:
    """Uint8 to floats from 0 to 1."""
    return torch.from_numpy(images.copy()).to(device) / 255


def to_uint8(images: Tensor) -> np.ndarray:
    return (images.clamp(0, 1) * 255).round().byte().cpu().numpy()
