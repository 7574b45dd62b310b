"""Encoded images as upright RGB arrays."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from etude.data.files.paths import LFS_FAULT, LFS_POINTER
from etude.data.frames import resize
from etude.data.limits import MAX_IMAGE_PIXELS, check_pixels
from etude.errors import BadSampleError, DataError

BACKGROUND = 255
"""The grey level that shows through transparent pixels."""

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", ".jp2"),
}
# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")


def is_image(head: bytes) -> bool:
    """Whether a file's first 12 bytes are those of a common image format."""
    return head.startswith(_SIGNATURES) or head[8:12] in (b"WEBP", b"avif")


def decode_image(raw: bytes | Path, name: str) -> np.ndarray:
    """uint8 (height, width, 3), turned as its EXIF data says, over white where transparent."""
    with _opened(raw, name) as image:
        return upright_rgb(image)


def upright_rgb(image: Image.Image) -> np.ndarray:
    """The same for an open image, which is turned in place."""
    if image.format != "JPEG" or {"exif", "xmp"} & image.info.keys():
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        values = np.array(image, np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        values *= 255 / white
        grey = np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=-1)
    if image.has_transparency_data:
        pixels = np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
        strips = np.array_split(pixels, 1 + pixels.size // 2**24)  # Blending takes 6× the memory.
        return np.concatenate(list(map(composite, strips)))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def decode_depth(raw: bytes, name: str) -> np.ndarray:
    """float32 (height, width), in the file's own units."""
    with _opened(raw, name) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return np.array(image if len(image.getbands()) == 1 else image.getchannel(0), np.float32)


def decode_images(raws: Sequence[bytes], names: Sequence[str], size: tuple[int, int]) -> np.ndarray:
    """uint8 (count, height, width, 3). Images of another size are resized to this one."""
    frames = np.empty((len(raws), *size, 3), np.uint8)
    for i, (raw, name) in enumerate(zip(raws, names, strict=True)):
        frames[i] = resize(decode_image(raw, name), size)
    return frames


def image_size(source: bytes | Path, name: str) -> tuple[int, int]:
    """The upright height and width, from the header alone."""
    with _opened(source, name) as image:
        # Asked for its EXIF data, a PNG without any ahead of its pixels would decode them all.
        has_exif = image.format != "PNG" or "exif" in image.info
        sideways = has_exif and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        # Pillow already reports a TIFF's size as it will be once turned.
        return image.size if sideways and image.format != "TIFF" else image.size[::-1]


def first_size(paths: Sequence[Path]) -> tuple[int, int]:
    for path in paths:
        with suppress(BadSampleError):
            return image_size(path, str(path))
    raise DataError(f"Neither {paths[0]} nor the images after it can be read. Copy them again.")


def composite(pixels: np.ndarray) -> np.ndarray:
    """Lay uint8 (..., 4) over the background. Dropping alpha would expose hidden pixels."""
    color, alpha = pixels[..., :-1].astype(np.uint16), pixels[..., -1:].astype(np.uint16)
    return ((color * alpha + BACKGROUND * (255 - alpha) + 127) // 255).astype(np.uint8)


@contextmanager
def _opened(source: bytes | Path, name: str) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"):
            file = source if isinstance(source, Path) else io.BytesIO(source)
            image = Image.open(file, formats=_FORMATS)
        with image:
            check_pixels(image.height, image.width, name)
            yield image
    except Image.DecompressionBombError:
        raise BadSampleError(
            f"{name} is over the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down."
        ) from None
    except Image.UnidentifiedImageError:
        if not isinstance(source, Path) and source.startswith(LFS_POINTER):
            raise BadSampleError(f"{name} {LFS_FAULT}") from None
        raise BadSampleError(f"{name} is not an image. Replace or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadSampleError(f"{name} is damaged ({error}). Replace or remove it.") from error
