"""Doing ahead of time, on the other cores, work whose only effect is to fill the cache."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_MOST_PROCESSES = 16


@contextmanager
def on_spare_cores(work: Callable[[int], bool], items: range) -> Iterator[None]:
    """While the block runs, forked processes take turns at `items` until `work` returns False.

    They report nothing and are killed when the block ends, so the caller must go through every
    item itself. It then finds most of them done, and meets any error on its own.
    """
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    count = min(cores(), _MOST_PROCESSES) - 1 if can_fork else 0
    processes = []
    try:
        for number in range(count):
            arguments = (work, items[number::count], os.getpid())
            process = multiprocessing.get_context("fork").Process(target=_help, args=arguments)
            process.start()
            processes.append(process)
        yield
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(5)
            process.kill()


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _help(work: Callable[[int], bool], items: range, parent: int) -> None:
    # Leaving by an exception removes the entry that was being written.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(Exception):
        for item in items:
            if os.getppid() != parent or not work(item):
                return
