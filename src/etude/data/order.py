"""Which example comes at each position of an endless run of epochs.

An order is a pure function of seed and position, so a loader's whole state is one integer. It uses
integer arithmetic only, and is the same on every machine and with every version of numpy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from etude.errors import DataError

_PAGE = 32768
_ROUNDS = 8


def order_of(dataset: Any, seed: int) -> "Order":
    """The order that a map-style dataset asks for, or else a full shuffle."""
    if len(dataset) == 0:
        raise DataError("The data set has no examples.")
    return dataset.order(seed) if hasattr(dataset, "order") else Shuffled(len(dataset), seed)


class Order(ABC):
    _page_start = 0
    _page = np.empty(0, np.int64)

    def indices(self, start: int, count: int) -> np.ndarray:
        """The examples at positions `start` to `start + count`, as int64."""
        self.reach(start)
        offset = start - self._page_start
        if offset < 0 or offset + count > len(self._page):
            # Computing many positions costs little more than one, so look further ahead each time.
            ahead = min(4 * len(self._page), _PAGE)
            self._page, self._page_start, offset = self.compute(start, count + ahead), start, 0
        return self._page[offset : offset + count].copy()

    @abstractmethod
    def compute(self, start: int, count: int) -> np.ndarray:
        """The same as `indices`, without its memory and without prefetching."""

    def reach(self, position: int) -> None:  # noqa: B027
        """Hear that reading has come to a position."""


class Shuffled(Order):
    """A fresh permutation of all examples in each epoch, in constant memory."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.seed = size, seed

    def compute(self, start: int, count: int) -> np.ndarray:
        epochs, offsets = np.divmod(np.arange(start, start + count), self.size)
        return _permute(offsets, np.full(count, self.size), _key(self.seed, epochs))


class BlockShuffled(Order):
    """Each epoch permutes blocks of adjacent examples, then shuffles `window` blocks at a time.

    Args:
        sizes: The number of examples in each block.
        prefetch: Told the blocks of the current and the next window, when reading enters one.
    """

    def __init__(
        self,
        sizes: np.ndarray,
        window: int,
        seed: int,
        prefetch: Callable[[list[int]], None] | None = None,
    ) -> None:
        self.sizes, self.seed, self.prefetch = np.asarray(sizes, np.int64), seed, prefetch
        self.ends = np.cumsum(self.sizes)
        self.size = int(self.sizes.sum())
        # Equal windows, so that an epoch does not end on a lone block.
        windows = -(-len(sizes) // window)
        self.cuts = np.arange(windows + 1) * len(sizes) // windows
        self._layouts: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._reached = range(0)

    def compute(self, start: int, count: int) -> np.ndarray:
        firsts, lengths = np.empty((2, count), np.int64)
        windows, done = [], 0
        while done < count:
            blocks, positions = self._window_at(start + done)
            part = slice(done, done := positions.stop - start)
            firsts[part], lengths[part] = positions.start, len(positions)
            windows.append((blocks, part))
        offsets = np.arange(start, start + count) - firsts
        indices = _permute(offsets, lengths, _key(self.seed, firsts, 1))
        for blocks, part in windows:
            ends = np.cumsum(self.sizes[blocks])
            slots = np.searchsorted(ends, indices[part], side="right")
            indices[part] += (self.ends[blocks] - ends)[slots]
        return indices

    def reach(self, position: int) -> None:
        if self.prefetch and position not in self._reached:
            blocks, self._reached = self._window_at(position)
            following, _ = self._window_at(self._reached.stop)
            self.prefetch([*blocks.tolist(), *following.tolist()])

    def _window_at(self, position: int) -> tuple[np.ndarray, range]:
        """The blocks of the window that holds a position, and all of that window's positions."""
        epoch, offset = divmod(int(position), self.size)
        if epoch not in self._layouts:
            blocks = np.argsort(_key(self.seed, np.arange(len(self.sizes)), 2 + epoch))
            edges = np.concatenate([[0], np.cumsum(self.sizes[blocks])])[self.cuts]
            self._layouts = {**dict(list(self._layouts.items())[-1:]), epoch: (blocks, edges)}
        blocks, edges = self._layouts[epoch]
        window = np.searchsorted(edges, offset, side="right") - 1
        first, last = (epoch * self.size + int(edge) for edge in edges[window : window + 2])
        return blocks[self.cuts[window] : self.cuts[window + 1]], range(first, last)


class Interleaved(Order):
    """Takes turns among orders, so that every stretch of positions holds each in its share.

    The first order takes its share of all positions, the second its share of those left, and so
    on. Each runs through its own epochs. `offsets` are added to their indices.
    """

    def __init__(
        self, orders: Sequence[Order], weights: Sequence[float], offsets: Sequence[int]
    ) -> None:
        exact = [Fraction(weight) for weight in weights]
        shares = [weight / sum(exact[part:]) for part, weight in enumerate(exact)]
        self.parts = [
            (order, offset, *share.limit_denominator(2**36).as_integer_ratio())
            for order, offset, share in zip(orders, offsets, shares, strict=True)
        ]

    def compute(self, start: int, count: int) -> np.ndarray:
        indices, left, start = np.empty(count, np.int64), np.arange(count), int(start)
        for order, offset, turns, out_of in self.parts:
            drawn, credit = divmod(start * turns, out_of)
            taken = np.diff((credit + np.arange(len(left) + 1) * turns) // out_of) > 0
            indices[left[taken]] = offset + order.compute(drawn, int(taken.sum()))
            left, start = left[~taken], start - drawn
        return indices

    def reach(self, position: int) -> None:
        position = int(position)
        for order, _, turns, out_of in self.parts:
            drawn = position * turns // out_of
            order.reach(drawn)
            position -= drawn


def _mix(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64 (Steele et al. 2014): a bijection on uint64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def _key(seed: int, counters: np.ndarray, stream: int = 0) -> np.ndarray:
    base = _mix(_mix(np.array([int(seed) % 2**64], np.uint64)) + np.uint64(stream))
    return _mix(base + counters.astype(np.uint64))


def _permute(offsets: np.ndarray, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Map each offset through the permutation of its `range(size)` that its key names.

    A Feistel network permutes the next power of four; values that land outside the range go
    through it again until they are inside (Black and Rogaway 2002).
    """
    halves = np.maximum(2, (np.frexp(sizes - 1)[1] + 1) // 2).astype(np.uint64)
    values, outside = offsets.astype(np.uint64), np.arange(len(offsets))
    while len(outside):
        bits, key = halves[outside], keys[outside]
        mask = (np.uint64(1) << bits) - np.uint64(1)
        high, low = values[outside] >> bits, values[outside] & mask
        for turn in range(_ROUNDS):
            high, low = low, (high + _mix(key + low + np.uint64(turn << 32))) & mask
        values[outside] = (high << bits) | low
        outside = outside[values[outside] >= sizes[outside]]
    return values.astype(np.int64)
