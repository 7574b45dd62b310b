"""From a pattern, a folder, a JSON list or a URL to the files that it names."""

# A URI may be a URL, which Path would mangle.
# ruff: noqa: PTH100, PTH111, PTH112, PTH113, PTH207

import glob
import math
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from braceexpand import braceexpand

from etude.data.files.metadata import as_count, decode_json, read_json
from etude.data.files.paths import file_fault, fingerprint_files, natural_key, walk
from etude.data.limits import MAX_METADATA_BYTES
from etude.data.problems import Problem
from etude.data.progress import with_progress
from etude.errors import DataError
from etude.storage import remote
from etude.storage.checksums import digest
from etude.storage.remote import RemoteFile, is_url, shown

T = TypeVar("T")

MAX_SHARDS = 1_000_000
"""That one source may expand to."""
MAX_BRACE_DEPTH = 16

_RANGE = re.compile(r"(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(\.\.-?\d+)?")
_PROBED_SHARDS = 64
_REQUESTS_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class ShardFile:
    location: str
    name: str
    """As little of the path as tells the file from the others."""
    size: int
    key: str
    """Names what is cached about the file, and changes whenever the file does."""
    remote: RemoteFile | None
    declared: int | None
    """The number of samples, if a list states it."""

    def __str__(self) -> str:
        return shown(self.location)

    def read(self, start: int, count: int) -> bytes:
        if self.remote:
            return self.remote.read(start, count)
        try:
            with Path(self.location).open("rb") as file:
                file.seek(start)
                return file.read(count)
        except OSError as error:
            raise DataError(f"Cannot read {self}: {error.strerror}. Put it back.") from error


def locations(source: str, suffixes: tuple[str, ...]) -> dict[str, int | None]:
    """Each path or URL that a source names, with its declared number of samples.

    Args:
        suffixes: Of the files to take from folders and from matches of `*`.
    """
    found: dict[str, int | None] = {}
    for part in [source] if _exists(source) else expand(source):
        if _has_suffix(part, suffixes):
            found.update(dict.fromkeys(_within(part, suffixes) if _is_many(part) else [part]))
        elif _has_suffix(part, (".json",)) and (is_url(part) or os.path.isfile(part)):
            found.update(_listed(part))
        elif _is_many(part) or (is_url(part) and remote.stat(part) is None):
            found.update(dict.fromkeys(_within(part, suffixes)))
        else:
            found[part] = None
    return found


def expand(pattern: str, room: int = MAX_SHARDS) -> list[str]:
    """Split at `::`, and expand braces as a shell does."""
    if pattern.lstrip().startswith("pipe:"):
        raise DataError(
            f"{pattern!r:.100} is a shell command, which etude never runs. Give the shards' paths "
            "or URLs, such as s3://bucket/train-{000..099}.tar."
        )
    parts = [part.strip() for part in re.split(r"::(?![^\[\]/]*\])", pattern) if part.strip()]
    if sum(map(_expansions, parts)) > room:
        raise DataError(
            f"{shown(pattern):.200} expands past the limit of {MAX_SHARDS:,} shards. "
            "Check its ranges."
        )
    try:
        names = [name for part in parts for name in braceexpand(part, escape=False)]
    except ValueError:
        raise DataError(f"The braces in {shown(pattern):.200} do not match. Close them.") from None
    return [os.path.expanduser(name) for name in names]


def open_files(found: dict[str, int | None]) -> tuple[list[ShardFile], list[Problem]]:
    """The files that are there, and an error for each of the others."""
    uris = list(found)
    states = in_parallel(_state, uris[:_PROBED_SHARDS], uris)
    if len(uris) > _PROBED_SHARDS and all(isinstance(state, str) for state in states):
        raise DataError(f"{states[0]} The next {_PROBED_SHARDS - 1} shards cannot be read either.")
    states += in_parallel(_state, uris[_PROBED_SHARDS:], uris)
    files, problems = [], []
    for uri, name, state in zip(uris, _names(uris), states, strict=True):
        if isinstance(state, str):
            problems.append(Problem("error", state, episode=name))
        elif isinstance(state, RemoteFile):
            key = digest(shown(uri), state.size, state.version)
            files.append(ShardFile(uri, name, state.size, key, state, found[uri]))
        else:
            path = os.path.abspath(uri)
            key = digest(path, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
            files.append(ShardFile(path, name, state.st_size, key, None, found[uri]))
    if not files:
        raise DataError("\n".join(map(str, problems[:3])) or "The list names no shards.")
    return files, problems


def fingerprint(files: Sequence[ShardFile]) -> str:
    local = [Path(file.location) for file in files if not file.remote]
    root = Path(os.path.commonpath([path.parent for path in local] or [Path()]))
    marks = [(file.name, file.size, file.remote and file.remote.version) for file in files]
    return digest(fingerprint_files(root, local), marks)


def in_parallel(action: Callable[[Any], T], items: Sequence[Any], uris: Iterable[str]) -> list[T]:
    """`action` of each item, several at a time if some of `uris` are URLs."""
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        results = (pool.map if any(map(is_url, uris)) else map)(action, items)
        return list(with_progress(results, "Opening shards:", f"{len(items):,}"))
    finally:
        pool.shutdown(cancel_futures=True)


def _expansions(pattern: str) -> int:
    """How many names braces make, without making them. Steps of ranges are not discounted."""
    # For each open brace: where it is, its finished alternatives, and the one being read.
    levels = [[0, 0, 1]]
    for mark in re.finditer(r"[{},]", pattern):
        if mark[0] == "{":
            levels.append([mark.end(), 0, 1])
            if len(levels) > MAX_BRACE_DEPTH + 1:
                raise DataError(f"Braces nest deeper than the limit of {MAX_BRACE_DEPTH}.")
        elif len(levels) > 1 and mark[0] == ",":
            levels[-1][1:] = levels[-1][1] + levels[-1][2], 1
        elif len(levels) > 1:
            start, finished, current = levels.pop()
            if span := _RANGE.fullmatch(pattern, start, mark.start()):
                first, last = (ord(e) if e.isalpha() else float(e) for e in span.group(1, 2))
                current = int(min(MAX_SHARDS, abs(last - first))) + 1
            levels[-1][2] = min(levels[-1][2] * (finished + current), MAX_SHARDS + 1)
    return math.prod(level[2] for level in levels)


def _listed(uri: str) -> dict[str, int | None]:
    """The shards of a JSON array of patterns, or of an indexed (wids) list."""
    if not is_url(uri):
        entries = read_json(Path(uri))
    elif (file := remote.stat(uri)) and file.size <= MAX_METADATA_BYTES:
        entries = decode_json(file.read(0, file.size), shown(uri))
    else:
        raise DataError(f"{shown(uri)} is missing, or too large for a list. Check the URL.")
    base = posixpath.dirname(shown(uri))
    if isinstance(entries, dict):
        base, entries = _join(base, str(entries.get("base") or "")), entries.get("shardlist")
    if not isinstance(entries, list):
        raise DataError(
            f"{shown(uri)} is no list of shards. It must hold an array of paths, or an object "
            "with a `shardlist`."
        )
    found: dict[str, int | None] = {}
    for entry in entries:
        pattern = entry.get("url") if isinstance(entry, dict) else entry
        if not isinstance(pattern, str) or "\0" in pattern:
            raise DataError(f"{shown(uri)} lists {entry!r:.80} in place of a path. Mend it.")
        names = expand(pattern, MAX_SHARDS - len(found))
        counted = isinstance(entry, dict) and len(names) == 1
        for name in names:
            path = _join(base, name)
            if is_url(uri) and _store(path) != _store(uri):
                raise DataError(
                    f"{shown(uri)} names {shown(path)}, which lies outside its own store. "
                    "If that is intended, download the list and open the copy."
                )
            found[_as_stored(path)] = as_count(entry.get("nsamples")) if counted else None
    return found


def _join(base: str, name: str) -> str:
    return name if is_url(name) else posixpath.join(base, name.replace("\\", "/"))


def _as_stored(uri: str) -> str:
    """A name from a list, spelled as the disk does: macOS and Linux compose accents differently."""
    if uri.isascii() or is_url(uri):
        return uri
    forms = (uri, *(unicodedata.normalize(form, uri) for form in ("NFC", "NFD")))
    paths = [os.fsdecode(form.encode(errors="replace")) for form in forms]
    return next(filter(os.path.lexists, paths), paths[0])


def _store(uri: str) -> list[str]:
    return shown(uri).split("/")[:3] if is_url(uri) else []


def _exists(uri: str) -> bool:
    return not is_url(uri) and os.path.lexists(uri)


def _has_suffix(uri: str, suffixes: tuple[str, ...]) -> bool:
    return shown(uri).lower().endswith(suffixes)


def _is_many(uri: str) -> bool:
    return os.path.isdir(uri) or ("*" in shown(uri) and not _exists(uri))


def _within(uri: str, suffixes: tuple[str, ...]) -> list[str]:
    if os.path.isdir(uri):
        return [str(path) for path in walk(Path(uri)) if _has_suffix(path.name, suffixes)]
    names = remote.find(uri) if is_url(uri) else glob.glob(uri, recursive=True)
    visible = (name for name in names if not posixpath.basename(name).startswith("."))
    return sorted((name for name in visible if _has_suffix(name, suffixes)), key=natural_key)


def _state(uri: str) -> os.stat_result | RemoteFile | str:
    """What is known of a file, or else what is wrong with it."""
    if is_url(uri):
        return remote.stat(uri) or f"{shown(uri)} is missing. Check the URL."
    return file_fault(Path(uri)) or Path(uri).stat()


def _names(uris: list[str]) -> list[str]:
    paths = [shown(uri).split("/") for uri in uris]
    for depth in range(1, max(map(len, paths), default=0) + 1):
        names = ["/".join(path[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{path[-1]}-{number}" for number, path in enumerate(paths)]
