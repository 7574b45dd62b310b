"""WebDataset samples that hold a video: each is an episode."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from etude.data.columns import Columns, LazyColumn
from etude.data.episode import Column, Episode, Problem
from etude.data.formats.webdataset.tar_shard import TarShard
from etude.data.frames import resize
from etude.data.keys import find_action, find_state
from etude.data.limits import check_pixels
from etude.data.shards import Codec, first_value
from etude.errors import BadSampleError, DataError
from etude.storage.checksums import digest
from etude.storage.held import Held

# FFmpeg also follows playlists, with which a member could point at any file or URL.
_OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,ogg"}


class Clips(Sequence[Episode]):
    """Videos are cameras, `.npy` fields with a row for each frame are keys, and `txt` is the task.

    Args:
        problems: Gains an error for each video that cannot be opened.
    """

    def __init__(
        self,
        shards: Sequence[TarShard],
        cameras: list[str],
        codecs: Mapping[str, Codec],
        problems: list[Problem],
    ) -> None:
        self.shards, self.cameras, self.codecs = shards, cameras, codecs
        probes = {camera: first_value(shards, camera, _probe) for camera in cameras}
        self.sizes = {camera: size for camera, (size, _) in probes.items()}
        self.fps = probes[cameras[0]][1]
        self.tasks: dict[str, int] = {}
        places = []
        for number, shard in enumerate(shards):
            name = digest(shard.tar.file.key, shard.schema.tags, shard.count)
            with Held("clips", name, partial(self._survey, shard)).open() as file:
                clips = json.load(file)
            for row, (length, text) in enumerate(clips):
                if length:
                    places.append(
                        (number, row, length, self.tasks.setdefault(text, len(self.tasks)))
                    )
                else:
                    problems.append(Problem("error", text, episode=f"{shard.name}#{row}"))
        if not places:
            raise DataError(f"No video can be read. {problems[-1]}")
        self.places, self.texts = np.array(places), list(self.tasks)

        # One action fewer than frames is usual: the last frame is the outcome.
        steps = (places[0][2] - 1, places[0][2])
        arrays = {
            key: np.empty(codec.shape, codec.dtype)
            for key, codec in codecs.items()
            if ".npy" in key and codec.shape[:1] and codec.shape[0] in steps
        }
        self.keys = [*cameras, *arrays]
        self.action, self.state = find_action(arrays), find_state(arrays)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        number, row, length, task = self.places[index].tolist()
        shard = self.shards[number]
        columns = Columns(self, (shard, row, length))
        return Episode(f"{shard.name}#{row}", length, columns, self.texts[task], self.action)

    def names(self, place: Any) -> Sequence[str]:
        return self.keys

    def column(self, place: tuple[TarShard, int, int], key: str) -> Column:
        shard, row, length = place
        if key in self.sizes:
            return _Video(shard, key, row, (length, *self.sizes[key], 3))
        values = shard.value(key, row, self.codecs[key].decode)
        if values.shape[:1] not in ((length - 1,), (length,)) or len(values) == 0:
            raise BadSampleError(
                f"{shard.label(key, row)} has shape {values.shape}, for {length} frames. Mend it."
            )
        return values[np.minimum(np.arange(length), len(values) - 1)]

    def _survey(self, shard: TarShard, into: BinaryIO) -> None:
        """For each sample, its length and its task, or else 0 and its fault."""
        clips = []
        for row in range(shard.count):
            task = ""
            if "txt" in self.codecs:
                with suppress(BadSampleError):
                    task = shard.value("txt", row, self.codecs["txt"].decode).strip()
            try:
                clips.append((min(shard.value(key, row, _count) for key in self.cameras), task))
            except BadSampleError as error:
                clips.append((0, str(error)))
        into.write(json.dumps(clips).encode())


class _Video(LazyColumn):
    """Decodes from the first frame on every read, which suits the short clips of shards."""

    def __init__(self, shard: TarShard, key: str, row: int, shape: tuple[int, ...]) -> None:
        self.shard, self.key, self.row = shard, key, row
        self.shape, self.dtype = shape, np.dtype(np.uint8)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.shard.value(self.key, self.row, partial(self._decode, start, stop))

    def _decode(self, start: int, stop: int, raw: bytes, name: str) -> np.ndarray:
        size, converter = (self.shape[1], self.shape[2]), VideoReformatter()
        with _opened(raw, name) as container:
            wanted = islice(container.decode(video=0), start, stop)
            frames = [resize(_upright(frame, converter), size) for frame in wanted]
        if len(frames) < stop - start:
            raise BadSampleError(f"{name} ends before frame {stop - 1}. Replace it.")
        return np.stack(frames)


def _probe(raw: bytes, name: str) -> tuple[tuple[int, ...], float | None]:
    """The upright size of a video, and its rate."""
    with _opened(raw, name) as container:
        rate = container.streams.video[0].average_rate
        for frame in container.decode(video=0):
            return _upright(frame, VideoReformatter()).shape[:2], float(rate) if rate else None
    raise BadSampleError(f"{name} holds no frames. Replace it.")


def _count(raw: bytes, name: str) -> int:
    with _opened(raw, name) as container:
        packets = container.demux(video=0)
        if count := sum(packet.size > 0 and not packet.is_discard for packet in packets):
            return count
    raise BadSampleError(f"{name} holds no frames. Replace it.")


def _upright(frame: av.VideoFrame, converter: VideoReformatter) -> np.ndarray:
    pixels = converter.reformat(frame, format="rgb24").to_ndarray()
    return np.rot90(pixels, round(frame.rotation / 90))


@contextmanager
def _opened(raw: bytes, name: str) -> Iterator[av.container.InputContainer]:
    try:
        with av.open(io.BytesIO(raw), "r", container_options=_OPEN_OPTIONS) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise BadSampleError(f"{name} holds no video that can be decoded. Replace it.")
            codec = container.streams.video[0].codec_context
            check_pixels(codec.height, codec.width, name)
            codec.thread_count = 1
            yield container
    except av.FFmpegError as error:
        raise BadSampleError(f"{name} cannot be decoded ({error.strerror}). Replace it.") from error
