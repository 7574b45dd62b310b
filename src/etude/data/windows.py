"""Training examples: runs of steps from one episode, and single frames."""

import copy
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from etude.data.cached import CachedField
from etude.data.corpus import Corpus, episodes_fingerprint
from etude.data.episode import Dataset
from etude.data.frames import LARGE, Frames, Size
from etude.data.mixture import Mixture
from etude.data.order import BlockShuffled, Order, Shuffled
from etude.data.problems import counted
from etude.data.shards import Sharded
from etude.errors import BadSampleError, DataError
from etude.storage import pinned
from etude.storage.checksums import digest

log = logging.getLogger(__name__)

# By default, as many shards are shuffled together as hold this many examples, within bounds.
_MIXED_EXAMPLES, _FEWEST_SHARDS, _MOST_SHARDS = 20_000, 8, 64


class Windows:
    """Every run of `length` steps in one data set. None crosses the end of an episode.

    An example maps the name of each field to (length, *field.shape).

    Args:
        fields: Arrays over the same data set.
        hop: Steps from the start of one window to the next.
        pad: How many steps a window may reach before and after its episode. They repeat the edge
            step, and the example gains `mask`, bool (length,), which is False for them.
        steps: For fields that need only some of a window's steps, which ones.
        shuffle_window: How many episodes or shards to shuffle together. By default all episodes,
            unless the data is large, and 8 to 64 shards.
        skip_bad: Whether `prepare` lets pass the damage that it finds.
    """

    def __init__(
        self,
        fields: Mapping[str, CachedField],
        length: int,
        *,
        hop: int = 1,
        pad: tuple[int, int] = (0, 0),
        steps: Mapping[str, range] | None = None,
        shuffle_window: int | None = None,
        skip_bad: bool = False,
    ) -> None:
        if length < 1 or hop < 1 or not all(0 <= side < length for side in pad):
            raise ValueError(f"No windows have {length=}, {hop=} and {pad=}.")
        self.fields, self.length, self.hop, self.pad = dict(fields), length, hop, pad
        self.steps = {name: (steps or {}).get(name, range(length)) for name in fields}
        self.shuffle_window, self.skip_bad = shuffle_window, skip_bad
        first = next(iter(fields.values()))
        self.dataset, self.lengths = first.dataset, first.lengths
        spare = self.lengths + sum(pad) - length
        self.counts = np.where((spare >= 0) & (self.lengths > 0), spare // hop + 1, 0)
        self.offsets = np.concatenate([[0], np.cumsum(self.counts)])
        self.firsts = np.cumsum(self.lengths) - self.lengths
        """Where each episode starts, if all their steps are laid end to end."""

    @property
    def fingerprint(self) -> str:
        keys = {name: field.fingerprint for name, field in self.fields.items()}
        episodes = episodes_fingerprint(self.dataset)
        return digest(keys, episodes, self.length, self.hop, self.pad, self.steps)

    def __len__(self) -> int:
        return self.offsets.item(-1)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        episode, start = self.locate(index)
        length = self.lengths.item(episode)
        example = {}
        for name, field in self.fields.items():
            steps = self.steps[name]
            first, last = start + steps[0], start + steps[-1]
            if first >= 0 and last < length:
                example[name] = field.read(episode, first, last + 1)[:: steps.step]
            else:
                kept = np.clip(start + np.asarray(steps), 0, length - 1)
                example[name] = field.read_steps(episode, kept)
        if any(self.pad):
            wanted = np.arange(start, start + self.length)
            example["mask"] = (wanted >= 0) & (wanted < length)
        return example

    def only(self, episodes: np.ndarray) -> "Windows":
        """The windows of the episodes that are True in a mask, over the same fields."""
        return self._with(self.counts * episodes)

    def first(self, count: int) -> "Windows":
        """The first so many windows of each episode, over the same fields."""
        return self._with(self.counts.clip(max=count))

    def _with(self, counts: np.ndarray) -> "Windows":
        some = copy.copy(self)
        some.counts, some.offsets = counts, np.concatenate([[0], np.cumsum(counts)])
        return some

    def locate(self, index: int) -> tuple[int, int]:
        """The index of a window's episode in the data set, and the window's first step."""
        index = range(len(self))[index]
        episode = int(self.offsets.searchsorted(index, "right")) - 1
        return episode, (index - self.offsets.item(episode)) * self.hop - self.pad[0]

    def describe(self, index: int) -> str:
        episode, start = self.locate(index)
        return f"{self.dataset.source}, episode {self.dataset[episode].id}, step {max(start, 0)}"

    def order(self, seed: int) -> Order:
        if isinstance(self.dataset, Sharded):
            return self._shard_order(self.dataset, seed)
        nbytes = sum(field.nbytes for field in self.fields.values())
        window = self.shuffle_window
        if window is None and nbytes > LARGE:
            window = max(1, len(self.counts) * (LARGE // 4) // nbytes)
        return BlockShuffled(self.counts, window, seed) if window else Shuffled(len(self), seed)

    def prepare(self) -> None:
        if short := int((self.counts == 0).sum()):
            log.warning(
                f"Leaving out {short} of {counted(len(self.counts), 'episode')} of "
                f"{self.dataset.source}: shorter than a window of {counted(self.length, 'step')}."
            )
        # Remote data is fetched in the background instead, as training comes to it.
        if isinstance(self.dataset, Sharded) and self.dataset.remote:
            return
        for field in self.fields.values():
            field.prepare()
            # Stopping now is better than hours into the run.
            if fault := next(iter(field.faults.values()), None):
                if not self.skip_bad:
                    raise BadSampleError(
                        f"{fault}\nTo train on without it, add --bad-samples skip."
                    )
                log.warning(
                    f"Some {field.kind} are damaged, and will be skipped. The first: {fault}"
                )

    def _shard_order(self, dataset: Sharded, seed: int) -> Order:
        shards, firsts = dataset.blocks()
        enough = -(-_MIXED_EXAMPLES * len(shards) // len(self))
        window = self.shuffle_window or min(max(enough, _FEWEST_SHARDS), _MOST_SHARDS)

        def prefetch(blocks: list[int]) -> None:
            pinned.prefetch([entry for block in blocks for entry in shards[block].costly()])

        sizes = np.add.reduceat(self.counts, firsts)
        return BlockShuffled(sizes, window, seed, prefetch if dataset.remote else None)


class Images(Windows):
    """Every frame of one camera. An example is `image`, uint8 (height, width, 3)."""

    def __init__(self, frames: Frames, **options: Any) -> None:
        super().__init__({"image": frames}, 1, **options)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        episode, step = self.locate(index)
        return {"image": self.fields["image"].read(episode, step, step + 1)[0]}


def windows_of(
    corpus: Corpus,
    fields: Callable[[Dataset], Mapping[str, CachedField]],
    length: int,
    **options: Any,
) -> Mixture:
    """The `Windows` of a whole corpus. `fields` is called with each of its data sets."""
    parts = [
        Windows(fields(dataset), length, **_reading(corpus), **options)
        for dataset in corpus.datasets
    ]
    for part in parts:
        if len(part) == 0 and (corpus.weights or not any(map(len, parts))):
            raise DataError(
                f"A window takes {counted(length, 'step')}, but the longest episode chosen from "
                f"{part.dataset.source} has {part.lengths.max()}. Use a shorter window."
            )
        for name, field in part.fields.items():
            other = parts[0].fields[name]
            if (field.shape, field.dtype) != (other.shape, other.dtype):
                raise DataError(
                    f"Cannot mix {part.dataset.source}, whose {name} are {field.dtype} "
                    f"{field.shape}, with {other.dataset.source}, whose {name} are {other.dtype} "
                    f"{other.shape}. Choose keys that match with --sources."
                )
    return Mixture(parts, corpus.weights)


def images_of(corpus: Corpus, size: Size) -> Mixture:
    """The `Images` of every camera of a corpus. A data set's cameras share its weight."""
    parts, weights = [], []
    for number, dataset in enumerate(corpus.datasets):
        if not dataset.cameras:
            raise DataError(f"{dataset.source} has no cameras. `etude inspect` lists its keys.")
        for camera in dataset.cameras:
            parts.append(Images(Frames(dataset, camera, size), **_reading(corpus)))
            if corpus.weights:
                weights.append(corpus.weights[number] / len(dataset.cameras))
    return Mixture(parts, weights)


def _reading(corpus: Corpus) -> dict[str, Any]:
    return {"shuffle_window": corpus.shuffle_window, "skip_bad": corpus.skip_bad}
