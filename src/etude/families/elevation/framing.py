"""Images as people have them, and the squares that a backbone takes."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from etude.data.files.images import BACKGROUND, decode_image, upright_rgb
from etude.data.files.paths import file_fault, first_bytes
from etude.data.pixels import could_be_frames, judge_pixels
from etude.data.read_config import ReadConfig
from etude.errors import DataError
from etude.families.elevation.config import ElevationSpec
from etude.families.inputs import as_array
from etude.storage.home import expanded

_FAINT = 12
"""Grey levels from white that still count as background, since JPEG leaves ripples in it."""
_FILL = 0.94
"""The share of the square that the longer side of a trimmed object takes."""
_MOSTLY = 0.75
_LARGE = 1024
"""Images with a side of twice this are reduced by a whole factor before anything is padded."""


def each_of(images: Any) -> list[Any]:
    """The images in a list or an array, or a lone one."""
    if isinstance(images, str | bytes | os.PathLike | Image.Image):
        return [images]
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4):
        return [images]
    if len(shape) == 3 and shape[0] in (3, 4):
        raise DataError(
            f"images of shape {shape} could be one image with its channels first, or "
            f"{shape[0]} grey ones. Give a list of images."
        )
    try:
        return list(images)
    except TypeError:
        raise DataError(
            f"images must be arrays, Pillow images or paths, not {images!r:.60}."
        ) from None


def as_rgb(image: Any, name: str) -> np.ndarray:
    """A path, a file's bytes, a Pillow image or an array, as uint8 (height, width, 3) on white."""
    if isinstance(image, str | os.PathLike):
        return _read(expanded(image))
    if isinstance(image, bytes):
        return decode_image(image, name)
    if isinstance(image, Image.Image):
        try:
            return upright_rgb(image.copy())
        except (OSError, ValueError, SyntaxError, EOFError) as error:  # Pillow decodes on use.
            raise DataError(f"{name} is damaged or closed ({error}). Open it again.") from error
    if isinstance(image, Tensor):
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image
    values = as_array(image, name)[None]
    if values.ndim == 4 and values.shape[3] == 2:  # Grey and alpha.
        values = values[..., [0, 0, 0, 1]]
    if values.size == 0:
        raise DataError(f"{name} has no pixels.")
    if not could_be_frames(values.shape[1:]) or values.dtype.kind not in "buif":
        raise DataError(
            f"{name} must be a path, a Pillow image or numbers of shape (height, width, channels), "
            f"not {values.dtype} of shape {values.shape[1:]}."
        )
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise DataError(f"{name} holds NaN.")
    choices = ReadConfig(layout="hwc", pixel_range="0..65535" if values.dtype == "uint16" else None)
    return judge_pixels(name, [values], choices).convert(values)[0]


def framed(image: np.ndarray, spec: ElevationSpec) -> Tensor:
    """The square that a model takes. To one that knows backgrounds, those have no margins."""
    trim = spec.trim and (spec.head.kind != "patches" or is_cut_out(image))
    return square(image, spec.size, trim=trim)


def is_cut_out(image: np.ndarray) -> bool:
    """Whether its border is mostly white, as it also is where it was transparent."""
    sides = (image[0], image[-1], image[:, 0], image[:, -1])
    return bool(np.mean([np.mean(s.min(axis=1) >= BACKGROUND - _FAINT) for s in sides]) > _MOSTLY)


def square(image: np.ndarray, size: int, *, trim: bool) -> Tensor:
    """Uint8 (height, width, 3) as float32 (3, size, size), from 0 to 1.

    It is padded with white, never stretched: that would change the very angles to be read.

    Args:
        trim: Cut away white margins first, so that it matters little how the object was framed.
    """
    if trim:
        image = _trimmed(image)
    if (factor := max(image.shape) // max(_LARGE, size)) > 1:
        image = np.asarray(Image.fromarray(image).reduce(factor))
    height, width, _ = image.shape
    side = round(max(height, width) / (_FILL if trim else 1))
    top, left = (side - height) // 2, (side - width) // 2
    canvas = np.full((3, side, side), BACKGROUND, np.float32)
    canvas[:, top : top + height, left : left + width] = np.moveaxis(image, -1, 0)
    pixels = torch.from_numpy(canvas)[None]
    return F.interpolate(pixels, (size, size), mode="bilinear", antialias=True)[0] / 255


def _read(path: Path) -> np.ndarray:
    if os.path.isdir(path):  # noqa: PTH112
        raise DataError(f"{path} is a folder, not an image. Name the images in it, if any.")
    if not os.path.lexists(path):
        raise DataError(f"There is no file {path}. Check the path.")
    if first_bytes(path)[4:12] in (b"ftypheic", b"ftypheix"):
        raise DataError(f"{path} is a HEIC image, which is not read. Save it as JPEG.")
    if fault := file_fault(path):
        raise DataError(fault)
    return decode_image(path, str(path))


def _trimmed(image: np.ndarray) -> np.ndarray:
    lines = image.reshape(len(image), -1)
    rows = np.flatnonzero(lines.min(axis=1) < BACKGROUND - _FAINT)
    columns = np.flatnonzero(lines.min(axis=0) < BACKGROUND - _FAINT) // 3
    return image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else image
