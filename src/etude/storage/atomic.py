"""Writes that either happen whole or not at all, even if the process is killed."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".partial-"
"""Prefix of whatever is still being written."""


@contextmanager
def staged(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield an unused path to make a file or folder at, and rename it to `target` on success.

    A file replaces an existing target; a folder replaces only an empty one. With `durable`, the
    bytes reach the disk before the name does, so that a power cut cannot leave half of them.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_beside(target)
    try:
        yield draft
        if durable:
            for path in [*draft.rglob("*"), draft]:
                _sync(path)
        draft.replace(target)
        if durable:
            _sync(target.parent)
    finally:
        _delete(draft)


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def remove(path: Path) -> None:
    """Delete a folder without ever leaving a part of it under its own name."""
    _delete(path.rename(_draft_beside(path)))


def sweep(folder: Path) -> None:
    """Delete the drafts that killed writers left in a folder. Only its owner may call this."""
    for draft in folder.glob(f"{PARTIAL}*"):
        _delete(draft)


def _draft_beside(path: Path) -> Path:
    # The name keeps its suffix, from which some writers choose a format.
    return path.with_name(f"{PARTIAL}{secrets.token_hex(4)}-{path.name}")


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
