"""Paths as people type them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

Paths = str | Path | Sequence[str | Path]


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. `Path.expanduser` raises for a file called `~draft.png`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def with_home(text: str) -> str:
    """For text that may be no path at all: only a leading `~/` is expanded."""
    return re.sub(r"^~(?=[/\\])", lambda _: str(expanded("~")), text)


def listed(paths: Paths) -> list[str]:
    return [str(paths)] if isinstance(paths, str | Path) else list(map(str, paths))
