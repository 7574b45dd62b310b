"""Writing the tokens of whole data sets, in a way that survives interruption."""

import csv
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from torch.utils.data import DataLoader

from etude.data.corpus import Corpus
from etude.data.episode import Episode
from etude.data.frames import Frames
from etude.errors import BadSampleError, DataError, EtudeError, RunError
from etude.families.tokenizer.model import Tokenizer
from etude.storage import versions
from etude.storage.atomic import staged, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
UNREADABLE = -1
"""Every token of an image that was skipped."""

_CHUNK = 64
_SAVE_SECONDS = 10


@dataclass(frozen=True)
class TokenFiles:
    array: Path
    """(images, rows, columns). It has this name only once it is complete."""
    index: Path
    """Which of its rows belong to which episode or picture."""
    manifest: Path
    """What the tokens were made from, and how many are done."""
    draft: Path

    @classmethod
    def at(cls, out: Path) -> "TokenFiles":
        """`out` is a folder, or the name of the array."""
        array = out if out.suffix == ".npy" else out / "tokens.npy"
        return cls(array, *map(array.with_suffix, (".csv", ".json", ".unfinished")))


class Chunks:
    """All frames, in the same groups whenever they are read, so that rounding is the same too."""

    def __init__(self, cameras: Sequence[Frames], skip_bad: bool) -> None:
        self.cameras, self.skip_bad = cameras, skip_bad
        self.places = np.array(
            [
                (number, episode, start, min(start + _CHUNK, length))
                for number, frames in enumerate(cameras)
                for episode, length in enumerate(frames.lengths.tolist())
                for start in range(0, length, _CHUNK)
            ]
        )
        self.offsets = np.concatenate([[0], np.cumsum(self.places[:, 3] - self.places[:, 2])])

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray] | EtudeError:
        """The frames, and which of them could be read.

        An error is returned, since a worker process would wrap a raised one in its traceback.
        """
        number, *span = self.places[index].tolist()
        try:
            return self._read(self.cameras[number], *span)
        except BadSampleError as error:
            return DataError(f"{error}\nTo go on without it, add --bad-samples skip.")
        except EtudeError as error:
            return error

    def _read(self, frames: Frames, episode: int, start: int, stop: int) -> tuple[Any, Any]:
        try:
            return frames.compute(episode, start, stop), np.ones(stop - start, bool)
        except BadSampleError as error:
            if not self.skip_bad:
                raise
            if stop - start == 1:
                log.warning("Skipped: %s", error)
                return np.zeros((1, *frames.shape), np.uint8), np.zeros(1, bool)
        singles = (self._read(frames, episode, step, step + 1) for step in range(start, stop))
        images, readable = map(np.concatenate, zip(*singles, strict=True))
        return images, readable


def write_tokens(
    model: Tokenizer, corpus: Corpus, out: Path, *, workers: int = 0, skip_bad: bool = False
) -> tuple[TokenFiles, tuple[int, ...]]:
    """Tokenise every camera of a corpus, or finish doing so. Also returns the array's shape."""
    for dataset in corpus.datasets:
        if not dataset.cameras:
            raise DataError(f"{dataset.source} has no cameras. `etude inspect` lists its keys.")
    size, files = model.spec.image_size, TokenFiles.at(out)
    cameras = [Frames(data, name, size) for data in corpus.datasets for name in data.cameras]
    chunks = Chunks(cameras, skip_bad)
    shape = (chunks.offsets.item(-1), *model.grid)
    manifest = {
        versions.KEY: FORMAT_VERSION,
        "tokenizer": model.fingerprint,
        "data": corpus.fingerprint,
        "vocabulary": model.vocabulary,
        "image_size": size,
        "shape": shape,
    }
    _progress(files, manifest)  # Refuses before the lock makes any file.
    with _locked(files):
        done = _progress(files, manifest)
        if files.array.exists():
            log.info("%s is complete already.", files.array)
            return files, shape
        write_json(files.manifest, manifest | {"done": done})
        _write_index(files.index, cameras)
        if done:
            log.info("Resuming from image %d", done)
        first = int(chunks.offsets.searchsorted(done))
        try:
            _append(_encoded(model, chunks, first, workers), files, manifest, done)
        except OSError as error:
            raise RunError(
                f"Cannot write {files.draft}: {error.strerror}. The same command resumes."
            ) from error
        files.draft.replace(files.array)
    return files, shape


def _append(
    parts: Iterator[np.ndarray], files: TokenFiles, manifest: dict[str, Any], done: int
) -> None:
    """Write the array's rows from `done` on, and keep the manifest's count up to date."""
    shape = manifest["shape"]
    dtype = np.promote_types(np.min_scalar_type(-manifest["vocabulary"]), np.int16)
    with files.draft.open("r+b" if done else "wb") as file:

        def save() -> None:
            file.flush()
            os.fsync(file.fileno())  # First, so that no more is claimed than is on the disk.
            write_json(files.manifest, manifest | {"done": done})

        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(done * math.prod(shape[1:]) * dtype.itemsize, os.SEEK_CUR)
        saved = time.monotonic()
        try:
            for tokens in parts:
                file.write(tokens.astype(dtype).tobytes())
                done += len(tokens)
                if time.monotonic() - saved > _SAVE_SECONDS:
                    save()
                    log.info(f"Tokenised {done:,} of {shape[0]:,} images")
                    saved = time.monotonic()
        finally:
            save()


def _encoded(model: Tokenizer, chunks: Chunks, first: int, workers: int) -> Iterator[np.ndarray]:
    source: Any = chunks
    remaining = range(first, len(chunks))
    for chunk in DataLoader(source, None, sampler=remaining, num_workers=workers, collate_fn=_same):
        if isinstance(chunk, EtudeError):
            raise chunk
        images, readable = chunk
        yield np.where(readable[:, None, None], model.encode(images), UNREADABLE)


def _same(chunk: Any) -> Any:
    return chunk


def _progress(files: TokenFiles, manifest: dict[str, Any]) -> int:
    """How many images are done. Refuses to touch anything that another command wrote."""
    if not files.manifest.exists():
        for path in (files.array, files.index, files.draft):
            if path.exists():
                raise RunError(f"{path} exists, and would be overwritten. Choose a new --out.")
        if files.array.parent.is_file():
            raise RunError(f"--out {files.array.parent} is a file. Choose a folder.")
        return 0
    stored = versions.read_json(files.manifest, FORMAT_VERSION)
    for key, other in (("tokenizer", "another tokenizer"), ("data", "other data")):
        if stored.get(key) != manifest[key]:
            raise RunError(f"{files.manifest} is for tokens from {other}. Choose a new --out.")
    return stored["done"] if files.draft.exists() else 0


def _write_index(path: Path, cameras: Sequence[Frames]) -> None:
    with (
        staged(path) as draft,
        draft.open("w", newline="", errors="replace", encoding="utf-8") as file,
    ):
        table, start = csv.writer(file), 0
        table.writerow(["source", "camera", "episode", "image", "start", "stop"])
        for frames in cameras:
            for episode in frames.dataset:
                place = [frames.dataset.source, frames.camera, episode.id]
                for image, count in _names(frames, episode):
                    table.writerow([*place, image, start, start := start + count])


def _names(frames: Frames, episode: Episode) -> list[tuple[str, int]]:
    """Each picture that has a name of its own, or else all frames together, with their number."""
    name_of = getattr(episode[frames.camera], "name_of", None)
    if name_of is None or not frames.dataset.stills:
        return [("", len(episode))]
    return [(name_of(step), 1) for step in range(len(episode))]


@contextmanager
def _locked(files: TokenFiles) -> Iterator[None]:
    files.array.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(files.array.with_name(f".{files.array.stem}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise RunError(f"Another command is writing {files.array}. Wait for it.") from None
    try:
        yield
    finally:
        lock.release()
