"""Saying how far a long loop has come."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


def with_progress(items: Iterable[T], doing: str, total: str) -> Iterator[T]:
    """The items, with a line like `Rendered 40 of 90 objects` every ten seconds."""
    said = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - said > 10:
            log.info(f"{doing} {done:,} of {total}")
            said = time.monotonic()
