"""What is wrong with a data set, in words for its owner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

DROP_REMEDY = "Or leave out such episodes with --pick.drop-broken."


@dataclass(frozen=True)
class Problem:
    """Something wrong with a data set. An error stops any training that would meet it."""

    severity: Literal["warning", "error"]
    message: str
    """Names the file, episode or key, and the cause."""
    remedy: str = ""
    key: str | None = None
    """The only key affected, if the others are fine."""
    episode: str | None = None
    """The only episode affected, if the others are fine."""

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".strip()


def a_few(names: Sequence[object], most: int = 3) -> str:
    """As in `a, b, c and 12 more`."""
    shown = ", ".join(map(str, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(count: int, noun: str, plural: str = "") -> str:
    """As in `1 step` and `2 steps`. `plural` is for a noun or phrase that an s does not suit."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"
