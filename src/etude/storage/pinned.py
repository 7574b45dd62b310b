"""Cache entries that are costly to make, and so are kept open while they are being read.

An open file outlives its eviction. Shards that are being shuffled together are therefore fetched
once, even if they exceed the cache's bound or the cache cannot be written.
"""

import io
import logging
import os
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import BinaryIO

from etude.storage import cache

log = logging.getLogger(__name__)

_MOST_OPEN = min(256, os.sysconf("SC_OPEN_MAX") // 4) if hasattr(os, "sysconf") else 256
_IDLE_READS = 8192
_PREFETCH_THREADS = 4


@dataclass(frozen=True)
class PinnedEntry:
    kind: str
    name: str
    write: Callable[[BinaryIO], object]
    """Makes the content. It may read entries of other kinds only, since a kind shares locks."""

    def read(self, start: int, size: int) -> bytes:
        key = (self.kind, self.name)
        with _state.lock:
            file, _ = _state.files.pop(key, (None, 0))
            if file and not _has_changed(file):
                return _use(key, file, start, size)
        file = self.open()
        with _state.lock:
            _close_idle()
            return _use(key, file, start, size)

    def open(self) -> BinaryIO:
        """The whole entry, for the caller to close."""
        if not (found := cache.find(self.kind, self.name)):
            with cache.exclusively(self.kind, self.name):
                if not (found := cache.find(self.kind, self.name)):
                    return self._make()
        return found

    def _make(self) -> BinaryIO:
        # The size is known only afterwards, so it goes to a nameless file before the cache.
        for scratch in (cache.scratch_file, tempfile.TemporaryFile):
            try:
                return self._make_in(scratch())
            except OSError as error:
                log.debug(f"No room for {self.kind}: {error}")
        return self._make_in(io.BytesIO())

    def _make_in(self, file: BinaryIO) -> BinaryIO:
        try:
            self.write(file)
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            cache.store(self.kind, self.name, size, lambda entry: shutil.copyfileobj(file, entry))
        except BaseException:
            file.close()
            raise
        if found := cache.find(self.kind, self.name):
            file.close()
            return found
        file.seek(0)
        return file


def prefetch(entries: Sequence[PinnedEntry]) -> None:
    """Make these entries in the background, in order, as far as half of the cache holds them."""
    with _state.lock:
        _state.waiting += [
            entry for entry in entries if (entry.kind, entry.name) not in _state.files
        ]
        del _state.waiting[:-_MOST_OPEN]  # Reading has overtaken these.
        _state.room = cache.bound() // 2
        for _ in range(min(len(_state.waiting), _PREFETCH_THREADS - _state.threads)):
            _state.threads += 1
            threading.Thread(target=_prefetch_waiting, name="prefetch", daemon=True).start()


def release() -> None:
    """Close every entry. It is opened again when it is next read."""
    with _state.lock:
        while _state.files:
            _state.files.popitem()[1][0].close()


class _State:
    """What one process has open and is fetching."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.files: OrderedDict[tuple[str, str], tuple[BinaryIO, int]] = OrderedDict()
        self.reads = count()
        self.waiting: list[PinnedEntry] = []
        self.threads = self.room = 0


_state = _State()
# A forked worker has none of its parent's threads, one of which may have held the lock.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _State.__init__(_state))


def _use(key: tuple[str, str], file: BinaryIO, start: int, size: int) -> bytes:
    _state.files[key] = (file, next(_state.reads))
    file.seek(start)
    return file.read(size)


def _has_changed(file: BinaryIO) -> bool:
    content = getattr(file, "raw", None)
    return isinstance(content, cache.Content) and content.has_changed()


def _close_idle() -> None:
    now = next(_state.reads)
    for key, (file, used) in list(_state.files.items()):
        if len(_state.files) < _MOST_OPEN and now - used < _IDLE_READS:
            return
        del _state.files[key]
        file.close()


def _prefetch_waiting() -> None:
    while True:
        with _state.lock:
            if not _state.waiting or _state.room <= 0:
                _state.waiting, _state.threads = [], _state.threads - 1
                return
            entry = _state.waiting.pop(0)
        try:
            with entry.open() as file, _state.lock:
                _state.room -= file.seek(0, os.SEEK_END)
        except Exception as error:  # Whoever reads the entry meets this again, and reports it.
            log.debug(f"Prefetching {entry.kind} failed: {error}")
