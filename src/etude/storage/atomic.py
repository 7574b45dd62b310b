"""Writes that either happen whole or not at all, even if the process is killed."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from etude.errors import WriteError
from etude.storage.home import expanded

PARTIAL = ".partial-"
"""Prefix of whatever is still being written."""
_REFUSALS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn the disk's refusals into a `WriteError` that names `target`, and never a draft."""
    try:
        yield
    except OSError as error:
        # A failure to read some other file, while writing this one, is not ours to explain.
        named, place = Path(str(error.filename)).absolute(), target.absolute()
        is_near = place.is_relative_to(named) or named.is_relative_to(place)
        is_ours = PARTIAL in str(named) or (is_near and error.errno != errno.ENOENT)
        if not error.errno or not (is_ours or error.errno in _REFUSALS):
            raise
        number = errno.ENOTDIR if error.errno == errno.EEXIST else error.errno
        raise WriteError(number, os.strerror(number), str(target)) from error


@contextmanager
def staged(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield an unused path to make a file or folder at, and rename it to `target` on success.

    A file replaces an existing target; a folder replaces only an empty one. With `durable`, the
    bytes reach the disk before the name does, so that a power cut cannot leave half of them.
    """
    target = expanded(target)
    draft = _draft_beside(target)
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            if durable:
                for path in [*draft.rglob("*"), draft]:
                    _sync(path)
            if draft.is_dir() and target.is_dir():
                target.rmdir()  # Windows replaces no folder, even an empty one.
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
    with suppress(OSError):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


def _sync(path: Path) -> None:
    # Windows syncs only files, and only those that are open for writing.
    if (is_folder := path.is_dir()) and not hasattr(os, "O_DIRECTORY"):
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
