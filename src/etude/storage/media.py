"""Pictures and videos, and writing them in forms that every browser shows."""

import io
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from etude.storage.atomic import staged

_FAST_PALETTE = Image.Quantize.FASTOCTREE
_PREVIEW = {"crf": "27", "preset": "veryfast", "threads": "1"}


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    """uint8, (height, width, 3)."""
    caption: str = ""

    def save(self, path: Path) -> None:
        with staged(path, durable=False) as draft:
            Image.fromarray(self.pixels).save(draft)

    def as_image_file(self) -> bytes:
        """A PNG."""
        file = io.BytesIO()
        Image.fromarray(self.pixels).save(file, "png")
        return file.getvalue()


@dataclass(frozen=True)
class Video:
    frames: np.ndarray
    """uint8, (time, height, width, 3)."""
    fps: float = 10
    caption: str = ""

    def save(self, path: Path, *, preview: bool = False) -> None:
        """Write a GIF if the name ends in `.gif`, VP9 for `.webm`, and otherwise H.264.

        A preview is coarser, but quick to write and small.
        """
        with staged(path, durable=False) as draft:
            if path.suffix.lower() == ".gif":
                draft.write_bytes(self.as_image_file())
            else:
                self._encode(draft, _PREVIEW if preview else {"crf": "16"})

    def as_image_file(self) -> bytes:
        """An animated GIF."""
        file = io.BytesIO()
        first, *rest = (Image.fromarray(f).quantize(method=_FAST_PALETTE) for f in self.frames)
        first.save(file, "gif", save_all=True, append_images=rest, duration=1000 / self.fps, loop=0)
        return file.getvalue()

    def _encode(self, path: Path, options: dict[str, str]) -> None:
        # 4:2:0 chroma, the only kind that all players accept, needs even sides.
        _, height, width, _ = self.frames.shape
        frames = np.pad(self.frames, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], "edge")
        codec = "libvpx-vp9" if path.suffix.lower() == ".webm" else "libx264"
        with av.open(path, "w") as container:
            rate = Fraction(self.fps).limit_denominator(1001)
            stream = container.add_stream(codec, rate=rate, options=dict(options))
            assert isinstance(stream, av.VideoStream)
            encoder = stream.codec_context
            encoder.height, encoder.width = frames.shape[1:3]
            encoder.pix_fmt = "yuv420p"
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
