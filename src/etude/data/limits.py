"""Bounds far above real use, so that a broken or hostile file is refused before it fills memory."""

from etude.errors import BadSampleError

MAX_IMAGE_PIXELS = 128_000_000
"""In one image or video frame."""

MAX_DECOMPRESSED_BYTES = 4 * 2**30
"""Of anything that must be unpacked whole: a chunk, a row group, an archive's member."""

MAX_METADATA_BYTES = 256 * 2**20
"""Of one JSON, JSONL or CSV file."""

MAX_NESTING = 64
"""Levels of groups in an HDF5 file."""

MAX_STEPS = 100_000_000
"""In one episode."""


def check_unpacked_size(size: int, name: str) -> None:
    if size > MAX_DECOMPRESSED_BYTES:
        raise BadSampleError(
            f"{name} unpacks to {size / 2**30:,.1f} GiB, over the limit of "
            f"{MAX_DECOMPRESSED_BYTES // 2**30} GiB for one piece. Store it in smaller pieces."
        )


def check_pixels(height: int, width: int, name: str) -> None:
    if height * width > MAX_IMAGE_PIXELS:
        raise BadSampleError(
            f"{name} is {height:,}×{width:,}, over the limit of {MAX_IMAGE_PIXELS:,} pixels. "
            "Scale it down."
        )
