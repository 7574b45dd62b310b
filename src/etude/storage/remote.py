"""Files on any fsspec URL, read with time limits and retries."""

import logging
import math
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from etude.errors import ConfigError, DataError, RemoteError, missing_extra

log = logging.getLogger(__name__)

_PIECE = 8 * 2**20
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 30.0
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "blob_id", "Last-Modified", "LastModified", "mtime")


def is_url(text: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", text) is not None


def shown(location: str) -> str:
    """A path, or a URL without the password or signature that it may carry."""
    if not is_url(location):
        return location
    location = re.sub(
        r"(?<=://)[^/]*:[^/]*@|(?:(?<=https://)|(?<=http://))[^/]*@", "", location, count=1
    )
    return location.partition("?")[0] if location.startswith("http") else location


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    is_http = url.startswith(("http://", "https://"))
    try:  # Unless told to, aiohttp ignores HTTP_PROXY and NO_PROXY.
        return fsspec.core.url_to_fs(
            url, **{"client_kwargs": {"trust_env": True}} if is_http else {}
        )
    except ImportError as error:
        if is_http:
            raise ConfigError(missing_extra("aiohttp", "http")) from error
        if url.startswith(("s3://", "s3a://")):
            raise ConfigError(missing_extra("s3fs", "s3")) from error
        raise ConfigError(f"Cannot open {shown(url)}: {error}") from error
    except ValueError as error:
        raise ConfigError(f"Cannot open {shown(url)}: {error}. Check the URL.") from error


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int
    version: str
    """The store's own mark of the content, such as an ETag."""

    def read(self, start: int, count: int) -> bytes:
        stop = min(start + count, self.size)
        firsts = range(start, stop, _PIECE)
        return b"".join(self._piece(at, min(at + _PIECE, stop))[: stop - at] for at in firsts)

    def download(self, into: BinaryIO) -> None:
        done = 0
        while done < self.size:
            done += into.write(self._piece(done, min(done + _PIECE, self.size)))
        if stat(self.url) != self:
            raise self._changed()

    def _piece(self, start: int, stop: int) -> bytes:
        """Bytes from `start` to `stop`, or to the end from a server that ignores ranges."""

        def fetch(call: Callable[..., Any]) -> bytes:
            raw = call("cat_file", start=start, end=stop)
            if len(raw) == self.size:
                return raw[start:]
            if len(raw) != stop - start:
                raise OSError(f"{len(raw)} bytes came instead of {stop - start}")
            return raw

        try:
            return _retried(self.url, fetch)
        except FileNotFoundError:
            raise self._changed() from None

    def _changed(self) -> DataError:
        return DataError(f"{shown(self.url)} changed or vanished while in use. Put it back.")


def stat(url: str) -> RemoteFile | None:
    """The file at a URL. None if there is nothing, or a folder."""
    try:
        info = _retried(url, lambda call: call("info"))
    except FileNotFoundError:
        return None
    if info["type"] == "directory" or info.get("mimetype") == "text/html":
        return None
    if info.get("size") is None:
        raise DataError(f"The server does not tell the size of {shown(url)}. Download it first.")
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), shown(url))
    return RemoteFile(url, int(info["size"]), version)


def find(url: str) -> list[str]:
    """The URLs of all files below a folder, or of those that match a pattern with `*`."""
    store, _ = filesystem(url)

    def listing(call: Callable[..., Any]) -> list[str]:
        store.invalidate_cache()
        return call("glob" if "*" in url else "find")

    try:
        return [store.unstrip_protocol(path) for path in _retried(url, listing)]
    except FileNotFoundError:
        return []


def _retried(url: str, action: Callable[[Callable[..., Any]], Any]) -> Any:
    """Run `action`, which is given a way to call the file system's methods on the URL's path."""
    store, path = filesystem(url)
    seconds, retries = _setting("ETUDE_REMOTE_TIMEOUT", 60), _setting("ETUDE_REMOTE_RETRIES", 10)

    def call(method: str, **options: Any) -> Any:
        if not store.async_impl:
            return getattr(store, method)(path, **options)
        from fsspec.asyn import sync

        return sync(store.loop, getattr(store, f"_{method}"), path, timeout=seconds, **options)

    failures = 0
    while True:
        try:
            return action(call)
        except Exception as error:  # Each store has errors of its own.
            # The HTTP file system reports every failure as a missing file, with the true cause.
            cause = (error.__cause__ or error) if url.startswith("http") else error
            status = getattr(cause, "status", None)
            if isinstance(cause, FileNotFoundError) or status in (404, 410):
                raise FileNotFoundError(url) from error
            reason = f"status {status}" if status else str(cause) or "no answer in time"
            reason = reason.replace(url, shown(url))
            refused = isinstance(cause, PermissionError) or status in (401, 403)
            if refused or "Credential" in type(cause).__name__:
                raise RemoteError(
                    f"No access to {shown(url)}: {reason}. Check your credentials."
                ) from error
            failures += 1
            if failures > retries:
                raise RemoteError(
                    f"Reading {shown(url)} failed {failures} times: {reason}. Check the "
                    "connection, then run the same command again."
                ) from error
            log.warning(f"Reading {shown(url)} failed: {reason}. Trying again.")
            time.sleep(min(_FIRST_WAIT * 2 ** min(failures, 20), _LONGEST_WAIT))


def _setting(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    if not re.fullmatch(r"\d*\.?\d+", text) or not math.isfinite(float(text)):
        raise ConfigError(f"{name} is {text!r}. Write a number, such as {default}.")
    return float(text)
