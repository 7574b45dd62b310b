"""Images packed many to a file, presented as episodes.

An episode is a run of adjacent samples in one shard, so that even a single shard can be split by
id, and adding shards moves no image across the split. Episodes are made when they are asked for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from etude.data.columns import Columns, LazyColumn
from etude.data.episode import Column, Dataset, Episode
from etude.data.files.images import decode_image, image_size
from etude.data.frames import resize
from etude.data.keys import full_name, may_be_color
from etude.data.read_config import ReadConfig
from etude.errors import BadSampleError
from etude.storage.pinned import PinnedEntry

RUNS_PER_FILE = 32
_TRIES = 64


class Shard(ABC):
    """Samples that are fetched together: a tar file, or a row group."""

    name: str
    """Unique in its data set, and the same wherever that lies."""
    starts: Sequence[int]
    """The first row of each episode."""
    count: int

    @abstractmethod
    def cell(self, key: str, row: int) -> bytes:
        """One value, still encoded."""

    @abstractmethod
    def label(self, key: str, row: int) -> str:
        """Names a value in an error message."""

    def name_of(self, row: int) -> str:
        """Names a sample within the data set."""
        return f"{self.name}/{row}"

    @abstractmethod
    def costly(self) -> list[PinnedEntry]:
        """What must be fetched or unpacked before the cameras can be read."""

    def value(self, key: str, row: int, decode: Callable[[bytes, str], Any]) -> Any:
        raw = self.cell(key, row)
        try:
            return decode(raw, "")
        except BadSampleError as error:  # Finding the label takes a read of its own.
            raise BadSampleError(f"{self.label(key, row)} {str(error).lstrip()}") from error


@dataclass(frozen=True)
class Codec:
    """How the cells of one key become arrays."""

    decode: Callable[[bytes, str], Any]
    """Takes the bytes and a name for its error messages."""
    shape: tuple[int, ...] = ()
    dtype: Any = object


@dataclass(frozen=True, kw_only=True)
class Sharded(Dataset):
    """The id of each episode is its shard's name, `#`, and a number."""

    shards: Mapping[str, Shard] = field(repr=False)
    remote: bool

    def blocks(self) -> tuple[list[Shard], list[int]]:
        """The shards in use, and the position of each one's first episode."""
        firsts: dict[str, int] = {}
        for position, episode in enumerate(self):
            firsts.setdefault(shard_name(episode), position)
        return [self.shards[name] for name in firsts], list(firsts.values())


class Runs(Sequence[Episode]):
    """The episodes of some shards."""

    def __init__(self, shards: Sequence[Shard], codecs: Mapping[str, Codec]) -> None:
        self.shards, self.codecs, self.keys = shards, codecs, list(codecs)
        self.offsets = np.cumsum([0, *(len(shard.starts) for shard in shards)])

    def __len__(self) -> int:
        return self.offsets.item(-1)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[position] for position in index]
        number = int(self.offsets.searchsorted(index, "right")) - 1
        shard, run = self.shards[number], index - self.offsets.item(number)
        stop = shard.starts[run + 1] if run + 1 < len(shard.starts) else shard.count
        rows = range(shard.starts[run], stop)
        return Episode(f"{shard.name}#{run}", len(rows), Columns(self, (shard, rows)))

    def names(self, ref: tuple[Shard, range]) -> Sequence[str]:
        return self.keys

    def column(self, ref: tuple[Shard, range], key: str) -> Column:
        return _Cells(*ref, key, self.codecs[key])


def shard_name(episode: Episode) -> str:
    return episode.id.rpartition("#")[0]


def run_starts(count: int, in_file: int) -> range:
    """Where the episodes of a shard of `count` samples begin, in a file of `in_file`."""
    return range(0, count, max(1, -(-in_file // RUNS_PER_FILE)))


def first_value(shards: Sequence[Shard], key: str, decode: Callable[[bytes, str], Any]) -> Any:
    """The first value of a key that can be read, which stands for the others' shape."""
    failure = BadSampleError(f"There are no samples with {key}.")
    for shard in shards[:2]:
        for row in range(min(shard.count, _TRIES)):
            try:
                return shard.value(key, row, decode)
            except BadSampleError as error:
                failure = error
    raise failure


def image_codec(shards: Sequence[Shard], key: str) -> Codec:
    return Codec(decode_image, (*first_value(shards, key, image_size), 3), np.uint8)


def chosen_cameras(shares: Mapping[str, float], options: ReadConfig) -> list[str]:
    """The stored names of the user's cameras, else of those that most samples have."""
    stored = {new: old for old, new in options.rename.items() if old in shares}
    asked = [stored.get(name) or full_name(name, shares) for name in options.cameras]
    if known := [name for name in asked if name in shares]:
        return known
    shares = {name: share for name, share in shares.items() if may_be_color(name)} or shares
    most = max(shares.values(), default=0)
    return [name for name, share in shares.items() if share > most / 2]


class _Cells(LazyColumn):
    """An image indexed by itself keeps its own size. In a slice, all are fitted to one."""

    def __init__(self, shard: Shard, rows: range, key: str, codec: Codec) -> None:
        self.shard, self.rows, self.key, self.codec = shard, rows, key, codec
        self.shape, self.dtype = (len(rows), *codec.shape), np.dtype(codec.dtype)

    def __getitem__(self, steps: Any, /) -> np.ndarray:
        if isinstance(steps, int | np.integer):
            return self.shard.value(self.key, self.rows[steps], self.codec.decode)
        return super().__getitem__(steps)

    def name_of(self, step: int) -> str:
        return self.shard.name_of(self.rows[step])

    def read(self, start: int, stop: int) -> np.ndarray:
        values = np.empty((stop - start, *self.codec.shape), self.dtype)
        for step in range(start, stop):
            value = self[step]
            if self.codec.decode is decode_image:
                value = resize(value, (self.shape[1], self.shape[2]))
            elif self.dtype != object and np.shape(value) != self.codec.shape:
                raise BadSampleError(
                    f"{self.shard.label(self.key, self.rows[step])} has shape {np.shape(value)}, "
                    f"not {self.codec.shape} like the first. Read such values one at a time."
                )
            values[step - start] = value
        return values
