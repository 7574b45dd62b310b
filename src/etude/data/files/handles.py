"""Open files and decoded blocks, kept for the next read but never shared between processes."""

import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any, Generic, TypeVar

T = TypeVar("T")
size_in_bytes = attrgetter("nbytes")

_in_use: "weakref.WeakSet[Recent[Any]]" = weakref.WeakSet()
_inherited: list[object] = []


class Recent(Generic[T]):
    """The most recently used values, up to a total weight. The latest is kept whatever it weighs.

    It pickles empty, and is empty after a fork. A file closes when its last reference goes.
    """

    def __init__(self, capacity: int, weigh: Callable[[T], int] | None = None) -> None:
        self.capacity = capacity
        self.weigh = weigh
        self.values: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self.weight = 0
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self.capacity, self.weigh)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self.lock:
            if key in self.values:
                self.values.move_to_end(key)
                return self.values[key][0]
            _in_use.add(self)
            value = make()
            weight = self.weigh(value) if self.weigh else 1
            self.values[key] = value, weight
            self.weight += weight
            while self.weight > self.capacity and len(self.values) > 1:
                self.weight -= self.values.popitem(last=False)[1][1]
            return value

    def clear(self) -> None:
        self.values, self.weight = OrderedDict(), 0


def release_all() -> None:
    """Close every file and drop every block. They come back when they are next read."""
    for recent in list(_in_use):
        with recent.lock:
            recent.clear()
    if arrow := sys.modules.get("pyarrow"):  # Its allocator keeps what has been freed.
        arrow.default_memory_pool().release_unused()


def _forget_after_fork() -> None:
    # A child shares its parent's file offsets, so it must neither use nor close those files.
    for recent in list(_in_use):
        _inherited.append(recent.values)
        recent.lock = threading.RLock()
        recent.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
