"""Columns that are read on demand, and columns made of other columns."""

import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from etude.data.episode import Column
from etude.errors import BadSampleError


class LazyColumn:
    """Indexes like an array, given a way to read a run of steps."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Steps `start` to `stop`, where 0 <= start < stop <= len(self)."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<column of {self.dtype}, shape {self.shape}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, steps: Any, /) -> np.ndarray:
        if steps is Ellipsis:
            return self[:]
        if isinstance(steps, tuple):
            if steps[0] is Ellipsis:
                return self[:][steps]
            kept = () if isinstance(steps[0], int | np.integer) else (slice(None),)
            return self[steps[0]][(*kept, *steps[1:])]
        if isinstance(steps, slice):
            start, stop, stride = steps.indices(len(self))
            if stride == 1 and start < stop:
                return self.read(start, stop)
            return self._gather(np.arange(start, stop, stride))
        if np.ndim(steps) == 0:
            return self._gather(np.array([operator.index(steps)]))[0]
        steps = np.asarray(steps)
        return self._gather(np.flatnonzero(steps) if steps.dtype == bool else steps)

    def _gather(self, steps: np.ndarray) -> np.ndarray:
        """Read each run of consecutive steps once, in file order."""
        if steps.size == 0:
            return np.empty((*steps.shape, *self.shape[1:]), self.dtype)
        if steps.min() < -len(self) or steps.max() >= len(self):
            raise IndexError(f"Steps {steps.min()} to {steps.max()} do not fit in {len(self)}.")
        wanted, inverse = np.unique(steps % len(self), return_inverse=True)
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
        parts = [self.read(int(run[0]), int(run[-1]) + 1) for run in runs]
        return np.concatenate(parts)[inverse.reshape(steps.shape)]


class Rows(LazyColumn):
    """A run of rows of a longer column."""

    def __init__(self, whole: Column, first: int, length: int) -> None:
        self.whole, self.first = whole, first
        self.shape, self.dtype = (length, *whole.shape[1:]), whole.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.whole[self.first + start : self.first + stop]


class Picked(LazyColumn):
    """Step i is row `rows[i]` of another column."""

    def __init__(self, whole: Column, rows: np.ndarray) -> None:
        self.whole, self.rows = whole, rows
        self.shape, self.dtype = (len(rows), *whole.shape[1:]), whole.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.whole[self.rows[start:stop]]


class Pooled(LazyColumn):
    """Step i is the sum, or the largest, of the i-th run of `every` rows of another column."""

    def __init__(self, whole: Column, every: int, pool: np.ufunc) -> None:
        self.whole, self.every, self.pool = whole, every, pool
        self.shape, self.dtype = (-(-len(whole) // every), *whole.shape[1:]), whole.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self.whole[start * self.every : stop * self.every]
        return self.pool.reduceat(rows, range(0, len(rows), self.every)).astype(self.dtype)


class Cast(LazyColumn):
    def __init__(self, whole: Column, dtype: type) -> None:
        self.whole, self.shape, self.dtype = whole, whole.shape, np.dtype(dtype)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.whole[start:stop].astype(self.dtype)


class Joined(LazyColumn):
    """Chosen dimensions of several columns, side by side: (time, width)."""

    def __init__(self, parts: Sequence[tuple[Column, slice]]) -> None:
        self.parts = parts
        width = sum(len(range(math.prod(part.shape[1:]))[chosen]) for part, chosen in parts)
        self.shape = (len(parts[0][0]), width)
        self.dtype = np.result_type(*(part.dtype for part, _ in parts))

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.hstack(
            [part[start:stop].reshape(stop - start, -1)[:, chosen] for part, chosen in self.parts]
        )


class Unreadable(LazyColumn):
    """Stands where a file is missing or broken, so that the other keys stay usable."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, reason: str) -> None:
        self.shape, self.dtype, self.reason = shape, np.dtype(dtype), reason

    def read(self, start: int, stop: int) -> np.ndarray:
        raise BadSampleError(self.reason)


class Store(Protocol):
    """What the episodes of a data set share, and make their columns from."""

    def names(self, ref: Any, /) -> Collection[str]: ...

    def column(self, ref: Any, key: str, /) -> Column: ...


@dataclass(frozen=True, slots=True, eq=False)
class Columns(Mapping[str, Column]):
    """An episode's columns, made when asked for, so that an episode costs a few hundred bytes."""

    store: Store
    ref: Any
    """Whatever tells the store where this episode is."""

    def __getitem__(self, key: str) -> Column:
        if key not in self:
            raise KeyError(key)
        return self.store.column(self.ref, key)

    def __contains__(self, key: object) -> bool:
        return key in self.store.names(self.ref)

    def __iter__(self) -> Iterator[str]:
        return iter(self.store.names(self.ref))

    def __len__(self) -> int:
        return len(self.store.names(self.ref))


def read_blocks(
    block: Callable[[int], np.ndarray], starts: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """A copy of some rows of an array whose block i begins at row `starts[i]`."""
    first, last = np.searchsorted(starts, [start, stop - 1], side="right") - 1
    return np.concatenate(
        [block(i)[max(start - starts[i], 0) : stop - starts[i]] for i in range(first, last + 1)]
    )
