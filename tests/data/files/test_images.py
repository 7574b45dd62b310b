import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from etude.data.files.images import decode_image, image_size
from etude.errors import BadSampleError
from tests.data.builders import LFS_POINTER, encoded, frames_of

FRAME = frames_of([1000])[0]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied(kind, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    raw = encoded(np.rot90(FRAME, turns), kind, exif=exif)
    assert image_size(raw, "x") == (32, 96)
    assert np.abs(decode_image(raw, "x") - FRAME.astype(int)).mean() < 8


@pytest.mark.parametrize(
    ("image", "options", "color"),
    [
        (Image.new("L", (4, 4), 70), {}, [70] * 3),
        (Image.new("1", (4, 4), 1), {}, [255] * 3),
        (Image.new("I;16", (4, 4), 70 * 257), {}, [70] * 3),
        (Image.new("P", (4, 4), (9, 80, 7)), {}, [9, 80, 7]),
        (Image.new("P", (4, 4), (9, 80, 7)), {"transparency": 0}, [255] * 3),
        (Image.new("RGBA", (4, 4), (0, 55, 255, 51)), {}, [204, 215, 255]),
        (Image.new("LA", (4, 4), (9, 0)), {}, [255] * 3),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), {"kind": "TIFF"}, [255, 0, 0]),
    ],
)
def test_every_mode_becomes_rgb(image, options, color):
    pixels = decode_image(encoded(image, **options), "x")
    assert (pixels.shape, pixels.dtype, pixels[0, 0].tolist()) == ((4, 4, 3), np.uint8, color)


def claiming(side):
    raw = encoded(FRAME)
    header = b"IHDR" + struct.pack(">II", side, side) + raw[24:29]
    return raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:]


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "not an image"),
        (LFS_POINTER, "git lfs pull"),
        (encoded(FRAME)[:-60], "damaged"),
        (claiming(12_000), "limit of 128,000,000 pixels"),
        (claiming(100_000), "limit of 128,000,000 pixels"),
    ],
    ids=["empty", "pointer", "truncated", "large", "vast"],
)
def test_bad_pictures_are_refused_by_name(raw, cause):
    with pytest.raises(BadSampleError, match=rf"cat\.png .*{cause}"):
        decode_image(raw, "cat.png")
