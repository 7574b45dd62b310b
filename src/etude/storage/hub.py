"""Data sets and models on the Hugging Face hub."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from etude.errors import ConfigError, RemoteError

_ID = re.compile(
    r"(?P<prefix>hf://((?P<kind>dataset|model)s/)?)?(?P<repo>\w[\w.-]*/\w[\w.-]*)"
    r"(@(?P<revision>refs/(convert|pr)/[\w.-]+|[\w.%-]+))?(?(prefix)(?P<inside>/.*)?)",
    re.ASCII,
)
_LEROBOT_TAGS = ("v3.0", "v2.1", "v2.0")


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
    if not (match := _parse(name)):
        return None
    inside = (match["inside"] or "").strip("/")
    wanted = [form for part in expand(inside) if part for form in (part, f"{part}/*")]
    folder = _snapshot(match, repo_type, allow_patterns=wanted or None)
    return folder and folder / inside


def commit_of(name: str) -> str | None:
    """The commit that a data set's hub id stands for now. No data is downloaded."""
    if (match := _parse(name)) and re.fullmatch(r"[0-9a-f]{40}", match["revision"] or ""):
        return match["revision"]
    folder = _snapshot(match, "dataset", ignore_patterns="*") if match else None
    return folder.name if folder else None


def at_revision(name: str, revision: str | None) -> str:
    match = _parse(name) if revision else None
    return f"{name[: match.end('repo')]}@{revision}{match['inside'] or ''}" if match else name


def hint(name: str) -> str:
    """What to add to the message about a missing path, if it could be a hub id."""
    return f"If it is on the Hugging Face hub, write hf://{name}." if _parse(name) else ""


def _parse(name: str) -> re.Match[str] | None:
    match = _ID.fullmatch(name)
    if not name.startswith("hf://"):
        return match if match and not Path(match["repo"]).parent.exists() else None
    if not match or ".." in (match["inside"] or "").split("/"):
        raise ConfigError(f"{name} is no hub id. Write hf://OWNER/NAME[@REVISION][/FOLDER].")
    return match


def _snapshot(match: re.Match[str], repo_type: str, **patterns: Any) -> Path | None:
    from huggingface_hub import errors, snapshot_download

    repo_type = match["kind"] or repo_type
    repo = {"repo_id": match["repo"], "repo_type": repo_type}
    options: dict[str, Any] = repo | {"local_files_only": not match["prefix"]}
    try:
        revision = unquote(match["revision"] or "") or _lerobot_tag(options)
        return Path(snapshot_download(revision=revision, **options, **patterns))
    except Exception as error:  # Its HTTP client has errors of its own.
        if not match["prefix"]:
            return None
        absent = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError)
        if isinstance(error, (*absent, ValueError)):
            raise ConfigError(
                f"The hub has no {repo_type} {match[0]} that you may read. Check the name and "
                "revision; if it is private or gated, run `hf auth login`."
            ) from error
        raise RemoteError(
            f"Cannot download {match[0]}: {str(error).strip().partition(chr(10))[0]} "
            "Check the connection, then run the same command again."
        ) from error


def _lerobot_tag(options: dict[str, Any]) -> str | None:
    """LeRobot loads the tag of its format, since `main` may be halfway through a conversion."""
    from huggingface_hub import errors, hf_hub_download

    for tag in _LEROBOT_TAGS if options["repo_type"] == "dataset" else ():
        with suppress(errors.RevisionNotFoundError, errors.EntryNotFoundError):
            hf_hub_download(filename="meta/info.json", revision=tag, **options)
            return tag
    return None
