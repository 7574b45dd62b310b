"""A second look at a photograph, once a first has found the object in it."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

_FILL = 0.88
"""The share of a crop that the object's longer side takes."""
_SMALLEST = 0.15
"""Of a crop, as a share of the image's longer side."""
_STRAY = 0.25
"""A patch of mask with less than this share of the main one's weight is not of the object."""


def cropped(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A square around the object, as far as the image reaches.

    Args:
        image: Uint8 (height, width, 3).
        mask: The probability of the object in each cell of the image, once padded to a square.
    """
    cells = np.argwhere(_main_part(mask))
    shape, longer = np.array(image.shape[:2]), max(image.shape[:2])
    ends = np.array([cells.min(axis=0), cells.max(axis=0) + 1])
    low, high = ends / len(mask) * longer - (longer - shape) / 2
    side = max((high - low).max() / _FILL, _SMALLEST * longer, 1)
    extent = np.minimum(round(side), shape)
    top, left = np.rint((low + high - extent) / 2).astype(int).clip(0, shape - extent)
    return image[top : top + extent[0], left : left + extent[1]]


def whitened(pixels: Tensor, mask: np.ndarray) -> Tensor:
    """A square (3, size, size) as a generous cut-out."""
    mask = mask * ndimage.binary_dilation(_main_part(mask), iterations=2)
    shares = F.interpolate(torch.from_numpy(mask)[None, None], pixels.shape[1:], mode="bilinear")[0]
    return 1 - (1 - pixels) * (5 * (shares - 0.15)).clamp(0, 1)


def _main_part(mask: np.ndarray) -> np.ndarray:
    """Bool, and all True if nothing stands out. What is near the middle counts for more."""
    labels, count = ndimage.label(mask > 0.35, np.ones((3, 3)))
    if not count:
        return np.ones_like(mask, bool)
    nearness = np.hanning(len(mask) + 2)[1:-1]
    weights = np.bincount(labels.ravel(), (mask * np.outer(nearness, nearness)).ravel())[1:]
    return np.isin(labels, 1 + np.flatnonzero(weights >= _STRAY * weights.max()))
