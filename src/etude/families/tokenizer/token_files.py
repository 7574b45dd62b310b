"""Writing the tokens of whole data sets, in a way that survives interruption."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np
from torch.utils.data import DataLoader
from xxhash import xxh3_64

from etude.data.corpus import Corpus
from etude.data.episode import Episode
from etude.data.frames import Frames
from etude.errors import BadSampleError, DataError, EtudeError, RunError
from etude.families.tokenizer.model import Tokenizer
from etude.storage import versions
from etude.storage.atomic import write_json, writing
from etude.storage.quoting import write_csv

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
    """Which of its rows belong to which episode or image."""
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
        self.spans = np.array(
            [
                (number, episode, start, min(start + _CHUNK, length))
                for number, frames in enumerate(cameras)
                for episode, length in enumerate(frames.lengths.tolist())
                for start in range(0, length, _CHUNK)
            ]
        )
        self.offsets = np.concatenate([[0], np.cumsum(self.spans[:, 3] - self.spans[:, 2])])

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray] | EtudeError:
        """The frames, and which of them could be read.

        An error is returned, since a worker process would wrap a raised one in its traceback.
        """
        number, *span = self.spans[index].tolist()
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
) -> TokenFiles:
    """Tokenise every camera of a corpus, or finish doing so."""
    for dataset in corpus.datasets:
        if not dataset.cameras:
            raise DataError(f"{dataset.source} has no cameras. `etude inspect` lists its keys.")
    size, files = model.spec.image_size, TokenFiles.at(out)
    cameras = [Frames(data, name, size) for data in corpus.datasets for name in data.cameras]
    chunks = Chunks(cameras, skip_bad)
    log.info(f"Model: {model.source}")
    manifest = {
        versions.KEY: FORMAT_VERSION,
        "tokenizer": model.fingerprint,
        "data": corpus.fingerprint,
        "content": [dataset.files.checksum() for dataset in corpus.datasets],
        "vocabulary": model.vocabulary,
        "image_size": size,
        "shape": (chunks.offsets.item(-1), *model.grid),
    }
    _stored_manifest(files, manifest)  # Refuses before the lock makes any file.
    with writing(files.array.parent), _locked(files):
        stored = _stored_manifest(files, manifest)
        if files.array.exists():
            log.info("%s is complete already.", files.array)
            return files
        write_json(files.manifest, {"done": 0} | stored | manifest)
        write_csv(files.index, _index(cameras))
        files.draft.touch()
        with files.draft.open("r+b") as file:
            array = _GrowingArray(file, files.manifest, manifest)
            array.resume(stored)
            first = int(chunks.offsets.searchsorted(array.done))
            array.extend(_encoded(model, chunks, first, workers))
        files.draft.replace(files.array)
    return files


class _GrowingArray:
    """An .npy file whose manifest counts and checksums the rows that are on the disk."""

    def __init__(self, file: BinaryIO, manifest_path: Path, manifest: dict[str, Any]) -> None:
        self.file, self.manifest_path, self.manifest = file, manifest_path, manifest
        self.done, self.checksum, self.shape = 0, xxh3_64(), manifest["shape"]
        self.dtype = np.promote_types(np.min_scalar_type(-manifest["vocabulary"]), np.int16)
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(file, header)

    def resume(self, stored: dict[str, Any]) -> None:
        """Keep the rows that an earlier command wrote, if they are still as it left them."""
        start, row = self.file.tell(), math.prod(self.shape[1:]) * self.dtype.itemsize
        for _ in range(done := min(stored.get("done", 0), self.shape[0])):
            self.checksum.update(self.file.read(row))
        if done and self.checksum.hexdigest() == stored.get("checksum"):
            log.info("Resuming from image %d", done)
            self.done = done
        elif done:
            log.info("Starting again, since the unfinished tokens do not match their checksum.")
            self.checksum.reset()
        self.file.truncate(self.file.seek(start + self.done * row))

    def extend(self, parts: Iterator[np.ndarray]) -> None:
        saved = time.monotonic()
        try:
            for tokens in parts:
                self.file.write(raw := tokens.astype(self.dtype).tobytes())
                self.checksum.update(raw)
                self.done += len(tokens)
                if time.monotonic() - saved > _SAVE_SECONDS:
                    self._save()
                    log.info(f"Tokenised {self.done:,} of {self.shape[0]:,} images")
                    saved = time.monotonic()
        finally:
            self._save()

    def _save(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())  # First, so that no more is claimed than is on the disk.
        progress = {"done": self.done, "checksum": self.checksum.hexdigest()}
        write_json(self.manifest_path, self.manifest | progress)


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


def _stored_manifest(files: TokenFiles, manifest: dict[str, Any]) -> dict[str, Any]:
    """Empty at first. Refuses to touch anything that another command wrote."""
    if not files.manifest.exists():
        for path in (files.array, files.index, files.draft):
            if path.exists():
                raise RunError(f"{path} exists, and would be overwritten. Choose a new --out.")
        if files.array.parent.is_file():
            raise RunError(f"--out {files.array.parent} is a file. Choose a folder.")
        return {}
    stored = versions.read_json(files.manifest, FORMAT_VERSION)
    others = {"tokenizer": "another tokenizer", "data": "other data", "content": "other data"}
    for key, other in others.items():
        if "tokenizer" not in stored or stored.get(key, manifest[key]) != manifest[key]:
            raise RunError(f"{files.manifest} is for tokens from {other}. Choose a new --out.")
    return stored


def _index(cameras: Sequence[Frames]) -> Iterator[list[Any]]:
    yield ["source", "camera", "episode", "image", "start", "stop"]
    start = 0
    for frames in cameras:
        for episode in frames.dataset:
            origin = [frames.dataset.source, frames.camera, episode.id]
            for image, count in _names(frames, episode):
                yield [*origin, image, start, start := start + count]


def _names(frames: Frames, episode: Episode) -> list[tuple[str, int]]:
    """Each image that has a name of its own, or else all frames together, with their number."""
    name_of = getattr(episode[frames.camera], "name_of", None)
    if name_of is None or not frames.dataset.stills:
        return [("", len(episode))]
    return [(name_of(step), 1) for step in range(len(episode))]


def _locked(files: TokenFiles) -> filelock.AcquireReturnProxy:
    files.array.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(files.array.with_name(f".{files.array.stem}.lock"))
    try:
        return lock.acquire(blocking=False)
    except filelock.Timeout:
        raise RunError(f"Another command is writing {files.array}. Wait for it.") from None
