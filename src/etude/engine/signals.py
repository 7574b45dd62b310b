"""Being asked to stop, and stopping when the parent process is gone."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]


class Interrupted(SystemExit):
    """Training saved and stopped on a signal. Uncaught, it exits with 128 plus the signal."""


class StopRequest:
    """Remembers the first signal. A later Ctrl-C gives up on saving."""

    def __init__(self) -> None:
        self.signal = 0
        self.time = 0.0

    def __call__(self, number: int) -> None:
        if not self.signal:
            self.signal, self.time = number, time.monotonic()
        # One Ctrl-C arrives twice, from the terminal and from a launcher.
        elif number == signal.SIGINT and time.monotonic() - self.time > 1:
            raise KeyboardInterrupt


@contextmanager
def on_stop_signals(handle: Callable[[int], object]) -> Iterator[None]:
    # Python lets only the main thread handle signals.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, lambda got, _: handle(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Leave by an exception, as on Ctrl-C, so that half-written files are removed."""
    owner = os.getpid()

    def leave(number: int, _: object) -> None:
        if os.getpid() != owner:  # A forked worker inherits this, and its pool would catch it.
            os._exit(128 + number)
        raise Interrupted(128 + number)

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, leave)
            undo.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield


def die_with(parent: int) -> None:
    """End this process as soon as its parent does, even if that was killed outright."""

    def watch() -> None:
        # Windows goes on giving the id of a parent that is dead.
        handle = multiprocessing.parent_process()
        while os.getppid() == parent and (handle is None or handle.is_alive()):
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, name="etude-orphan-watch", daemon=True).start()
