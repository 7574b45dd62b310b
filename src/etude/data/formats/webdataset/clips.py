"""WebDataset samples that hold a video: each is an episode."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from etude.data.columns import Columns, LazyColumn
from etude.data.episode import Column, Episode
from etude.data.files.video import Decoder, nominal_rate, scan_video, video_size
from etude.data.formats.webdataset.tar_shard import TarShard
from etude.data.keys import TASK_KEYS, find_action, find_state
from etude.data.problems import Problem, counted
from etude.data.shards import Codec, first_value
from etude.errors import BadSampleError, DataError
from etude.storage.checksums import digest
from etude.storage.pinned import PinnedEntry


class Clips(Sequence[Episode]):
    """Videos are cameras. `npy` fields, and lists in `json`, are keys if they have a row a frame.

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
        self.sizes = {camera: first_value(shards, camera, video_size) for camera in cameras}
        rate = first_value(shards, cameras[0], scan_video).fps
        self.fps = nominal_rate(rate) if rate else None
        tasks: dict[str, int] = {}
        refs = []
        for number, shard in enumerate(shards):
            name = digest(shard.tar.file.key, shard.schema.tags, shard.count)
            with PinnedEntry("clips", name, partial(self._survey, shard)).open() as file:
                clips = json.load(file)
            for row, (length, text) in enumerate(clips):
                if length:
                    refs.append((number, row, length, tasks.setdefault(text, len(tasks))))
                else:
                    problems.append(Problem("error", text, episode=f"{shard.name}#{row}"))
        if not refs:
            raise DataError(f"No video can be read. {problems[-1]}")
        self.refs, self.tasks = np.array(refs), list(tasks)

        number, row, length, _ = refs[0]
        arrays = dict(self._arrays(shards[number], row, length))
        self.keys = [*cameras, *arrays]
        self.action, self.state = find_action(arrays), find_state(arrays)

    def __len__(self) -> int:
        return len(self.refs)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        number, row, length, task = self.refs[index].tolist()
        shard = self.shards[number]
        columns = Columns(self, (shard, row, length))
        return Episode(f"{shard.name}#{row}", length, columns, self.tasks[task], self.action)

    def names(self, ref: Any) -> Sequence[str]:
        return self.keys

    def column(self, ref: tuple[TarShard, int, int], key: str) -> Column:
        shard, row, length = ref
        if key in self.sizes:
            return _Video(shard, key, row, (length, *self.sizes[key], 3))
        field = key if key in self.codecs else "json"
        value = self._value(shard, key, row) if field == key else self._record(shard, row).get(key)
        if (values := _over_steps(value, length)) is None:
            raise BadSampleError(
                f"{shard.label(field, row)} has no row of {key} for each of its "
                f"{counted(length, 'frame')}. Mend it."
            )
        return values

    def _arrays(self, shard: TarShard, row: int, length: int) -> Iterator[tuple[str, np.ndarray]]:
        found = self._record(shard, row)
        for key in self.codecs:
            with suppress(BadSampleError):
                found[key] = self._value(shard, key, row)
        for key, value in found.items():
            if (values := _over_steps(value, length)) is not None:
                yield key, values

    def _value(self, shard: TarShard, key: str, row: int) -> Any:
        return shard.value(key, row, self.codecs[key].decode)

    def _record(self, shard: TarShard, row: int) -> dict[str, Any]:
        with suppress(BadSampleError):
            record = self._value(shard, "json", row) if "json" in self.codecs else None
            return record if isinstance(record, dict) else {}
        return {}

    def _task(self, shard: TarShard, row: int) -> str:
        with suppress(BadSampleError):
            if "txt" in self.codecs:
                return self._value(shard, "txt", row).strip()
        texts = map(self._record(shard, row).get, TASK_KEYS)
        return next((text for text in texts if isinstance(text, str)), "")

    def _survey(self, shard: TarShard, into: BinaryIO) -> None:
        """For each sample, its length and its task, or else 0 and its fault."""
        clips = []
        for row in range(shard.count):
            try:
                length = min(len(shard.value(key, row, scan_video)) for key in self.cameras)
                clips.append((length, self._task(shard, row)))
            except BadSampleError as error:
                clips.append((0, str(error)))
        into.write(json.dumps(clips).encode())


class _Video(LazyColumn):
    def __init__(self, shard: TarShard, key: str, row: int, shape: tuple[int, ...]) -> None:
        self.shard, self.key, self.row = shard, key, row
        self.shape, self.dtype = shape, np.dtype(np.uint8)

    def read(self, start: int, stop: int) -> np.ndarray:
        def decode(raw: bytes, name: str) -> np.ndarray:
            decoder = Decoder(raw, name, scan_video(raw, name))
            return decoder.read(range(start, stop), (self.shape[1], self.shape[2]))

        return self.shard.value(self.key, self.row, decode)


def _over_steps(value: Any, length: int) -> np.ndarray | None:
    """Numbers with a row for each frame. The last frame, as the outcome, may have none."""
    try:
        values = np.asarray(value)
    except ValueError:
        return None
    has_rows = values.size and values.shape[:1] in ((length - 1,), (length,))
    if not has_rows or values.dtype.kind not in "buif":
        return None
    return values[np.minimum(np.arange(length), len(values) - 1)]
