"""Data sets and models on the Hugging Face hub."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from etude.errors import ConfigError, RemoteError

_ID = r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w.-]+))?"
_PREFIXED = re.compile(rf"hf://((?P<kind>dataset|model)s/)?{_ID}(/(?P<inside>.*))?", re.ASCII)
_BARE = re.compile(_ID, re.ASCII)


def local_folder(
    name: str,
    repo_type: Literal["dataset", "model"],
    expand: Callable[[str], list[str]] = lambda pattern: [pattern],
) -> Path | None:
    """Where a hub repository lies in huggingface_hub's own cache. None if `name` is no hub id.

    `hf://OWNER/NAME[@REVISION][/FOLDER]` is downloaded as needed. A bare `OWNER/NAME` could be a
    mistyped path, so it counts only if it is no path and has been downloaded already.

    Args:
        expand: Gives the files that a pattern in place of FOLDER stands for.
    """
    if name.startswith("hf://"):
        match = _PREFIXED.fullmatch(name)
        if not match or ".." in (match["inside"] or "").split("/"):
            raise ConfigError(f"{name} is no hub id. Write hf://OWNER/NAME[@REVISION][/FOLDER].")
        inside = (match["inside"] or "").strip("/")
        wanted = [form for part in expand(inside) if part for form in (part, f"{part}/*")]
        return _download(name, match, match["kind"] or repo_type, wanted) / inside
    if (match := _BARE.fullmatch(name)) and not Path(name).parent.exists():
        return _downloaded(match, repo_type)
    return None


def hint(name: str) -> str:
    """What to add to the message about a missing path, if it could be a hub id."""
    could_be = _BARE.fullmatch(name) and not Path(name).parent.exists()
    return f"If it is on the Hugging Face hub, write hf://{name}." if could_be else ""


def _downloaded(match: re.Match[str], repo_type: str) -> Path | None:
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            match["repo"], repo_type=repo_type, revision=match["revision"], local_files_only=True
        )
    except (OSError, ValueError):
        return None
    return Path(folder)


def _download(name: str, match: re.Match[str], repo_type: str, wanted: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        folder = snapshot_download(
            match["repo"],
            repo_type=repo_type,
            revision=match["revision"],
            allow_patterns=wanted or None,
        )
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, ValueError) as error:
        raise ConfigError(
            f"The hub has no {repo_type} {name} that you may read. Check the name and revision; "
            "if it is private or gated, run `hf auth login`."
        ) from error
    except Exception as error:  # Its HTTP client has errors of its own.
        raise RemoteError(
            f"Cannot download {name}: {str(error).strip().partition(chr(10))[0]} "
            "Check the connection, then run the same command again."
        ) from error
    return Path(folder)
