"""Where etude's messages go: standard error, and a run's log.txt."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etude.storage.quoting import printable

_LOGGER = logging.getLogger("etude")


class Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage())


def say(message: str) -> None:
    """Print to standard error. If its reader has left, as `head` does, the work goes on."""
    try:
        # Looked up each time, because the progress bar replaces it to print above itself.
        print(printable(message), file=sys.stderr, flush=True)
    except OSError:
        with suppress(OSError):  # Or Python would fail again when it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class RunLog(logging.Handler):
    """Holds its lines back until it has a file, so that a refused command writes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self.path: Path | None = None
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(printable(self.format(record)) + "\n")
        if self.path is None:
            return
        # A full disk is reported once, by the write that matters.
        with suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as file:
            file.writelines(self.lines)
        self.lines = []


def show_messages(first_process: bool = True) -> None:
    """Print messages, unless the program has set up logging itself. Only one process speaks."""
    if not first_process:
        _LOGGER.setLevel(logging.ERROR)
    elif _LOGGER.level == logging.NOTSET:
        _LOGGER.setLevel(logging.INFO)
    if not _LOGGER.hasHandlers():
        _LOGGER.addHandler(Terminal())


@contextmanager
def run_log() -> Iterator[RunLog]:
    handler = RunLog()
    _LOGGER.addHandler(handler)
    try:
        yield handler
    finally:
        _LOGGER.removeHandler(handler)
