"""Paths as people type them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. `Path.expanduser` raises for a file called `~draft.png`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
