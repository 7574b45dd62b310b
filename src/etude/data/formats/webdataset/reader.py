"""WebDataset: tar files in which adjacent members with one key form a sample."""

import io
import json
import math
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.episode import Dataset, Problem
from etude.data.files.images import IMAGE_SUFFIXES, decode_image, image_size
from etude.data.files.paths import first_bytes, walk
from etude.data.files.video import VIDEO_SUFFIXES
from etude.data.formats import shard_lists
from etude.data.formats.shard_lists import ShardFile
from etude.data.formats.webdataset.clips import Clips
from etude.data.formats.webdataset.tar_index import Summary, is_tar
from etude.data.formats.webdataset.tar_shard import KEY, Schema, TarFile, TarShard
from etude.data.keys import is_camera
from etude.data.limits import MAX_METADATA_BYTES
from etude.data.read_config import ReadConfig
from etude.data.shards import Codec, Runs, Sharded, chosen_cameras, first_value, image_codec
from etude.errors import BadSampleError, DataError
from etude.storage import remote
from etude.storage.checksums import digest
from etude.storage.text import decode_text

SUFFIXES = (".tar", ".tgz", ".tar.gz")

_PICKLES = {".pyd", ".pkl", ".pickle", ".pth", ".pt"}
_HEAD_BYTES = 8192
_WORTH_COUNTING = 1_000_000
"""Below this many declared samples, local shards are counted rather than believed."""


def detect(source: str) -> bool:
    first = next(iter(shard_lists.locations(source, SUFFIXES)), None)
    if first is None:
        return False
    if Path(source).is_dir():
        return not _is_mostly_loose(Path(source))
    if remote.shown(first).lower().endswith(SUFFIXES):
        return True
    if not remote.is_url(first):
        return is_tar(first_bytes(Path(first), _HEAD_BYTES))
    file = remote.stat(first)
    return file is not None and is_tar(file.read(0, _HEAD_BYTES))


def read(source: str, options: ReadConfig) -> Dataset:
    files, problems = shard_lists.open_files(shard_lists.locations(source, SUFFIXES))
    summaries = _scan(files)
    for file, summary in summaries.items():
        problems += _faults(file, summary)
    layouts: Counter[frozenset[str]] = Counter()
    for layout, count in (item for summary in summaries.values() for item in summary.layouts):
        layouts[frozenset(layout)] += count

    fields = _keys(layouts)
    shares = {key: _having(layouts, names) for key, names in fields.items()}
    media = [key for key in fields if _suffix(fields[key][0]) in VIDEO_SUFFIXES]
    is_video = bool(media)
    media = media or [key for key in fields if _suffix(fields[key][0]) in IMAGE_SUFFIXES]
    colored = [key for key in media if is_camera(key, (64, 64, 3), np.dtype(np.uint8))]
    cameras = chosen_cameras(
        {key: shares[key] for key in (media if options.cameras else colored or media)}, options
    )
    schema = Schema(fields, cameras)
    counts = [schema.count(summaries[f]) if f in summaries else f.declared or 0 for f in files]
    shards = [TarShard(TarFile(f), schema, n) for f, n in zip(files, counts, strict=True) if n]
    if not shards:
        cause = problems[0] if problems else "Name members like 0001.jpg, and check --read.cameras."
        raise DataError(f"{remote.shown(source)} holds no usable samples. {cause}")
    kept = sum(map(schema.count, summaries.values()))
    problems += _left_out(layouts, schema, kept)

    codecs = {KEY: Codec(_text)}
    for key, names in fields.items():
        if key in cameras and not is_video:
            codecs[key] = _codec(shards, key, names[0])
        elif _suffix(names[0]) not in _PICKLES | VIDEO_SUFFIXES and shares[key] >= kept / 2:
            with suppress(BadSampleError):  # Nothing needs it, so it only goes unlisted.
                codecs[key] = _codec(shards, key, names[0])
    common: dict[str, Any] = {
        "source": source,
        "format": "webdataset",
        "cameras": cameras,
        "fingerprint": digest(shard_lists.fingerprint(files), counts),
        "problems": problems,
        "shards": {shard.name: shard for shard in shards},
        "remote": any(file.remote for file in files),
    }
    if is_video:
        clips = Clips(shards, cameras, codecs, problems)
        return Sharded(
            episodes=clips, state_keys=clips.state, action_key=clips.action, fps=clips.fps, **common
        )
    return Sharded(
        episodes=Runs(shards, codecs),
        state_keys=[],
        action_key=None,
        fps=None,
        stills=True,
        **common,
    )


def _is_mostly_loose(folder: Path) -> bool:
    """Whether a folder's archives are only a backup beside its pictures."""
    names = (path.name.lower() for path in walk(folder))
    media = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    return sum(name.endswith(media) - 10 * name.endswith(SUFFIXES) for name in names) > 0


def _scan(files: list[ShardFile]) -> dict[ShardFile, Summary]:
    """Index the first shard, and each other whose size is not known well enough."""
    many = sum(file.declared or 0 for file in files) > _WORTH_COUNTING
    unknown = [f for f in files if f is files[0] or f.declared is None or not (many or f.remote)]
    places = (file.location for file in unknown)
    summaries = shard_lists.in_parallel(lambda file: TarFile(file).summary(), unknown, places)
    return dict(zip(unknown, summaries, strict=True))


def _faults(file: ShardFile, summary: Summary) -> list[Problem]:
    count = sum(count for _, count in summary.layouts)
    if summary.fault:
        message = f"{file} {summary.fault}. Only its first {count:,} samples can be read."
        return [Problem("error", message, "Copy or download it again.", episode=file.name)]
    if file.declared not in (None, count):
        message = f"{file} holds {count:,} samples, not the {file.declared:,} in its list."
        return [Problem("warning", message, "Correct `nsamples`.")]
    return []


def _left_out(layouts: Counter[frozenset[str]], schema: Schema, kept: int) -> list[Problem]:
    problems = []
    if lacking := layouts.total() - kept:
        wanted = " or ".join(schema.required)
        message = f"{lacking:,} of {layouts.total():,} samples lack {wanted}, and are left out."
        problems.append(Problem("warning", message, "Choose other fields with --read.cameras."))
    if pickles := [key for key in schema.fields if _suffix(key) in _PICKLES]:
        message = f"{', '.join(pickles)} holds pickles, which can run code and are never read."
        problems.append(Problem("warning", message, "Store arrays as .npy."))
    return problems


def _keys(layouts: Counter[frozenset[str]]) -> dict[str, list[str]]:
    """Each field is a key, except that `jpg` in some samples and `png` in others make one."""
    keys = {name: [name] for name in sorted(frozenset().union(*layouts))}
    stems: dict[str, list[str]] = {}
    for name in keys:
        if Path(f"_.{name}").suffix in IMAGE_SUFFIXES:
            stems.setdefault(name.rpartition(".")[0] or "image", []).append(name)
    for stem, names in stems.items():
        alternatives = all(len(layout.intersection(names)) <= 1 for layout in layouts)
        if len(names) > 1 and alternatives and stem not in keys:
            keys = {key: held for key, held in keys.items() if key not in names} | {stem: names}
    return keys


def _having(layouts: Counter[frozenset[str]], names: Sequence[str]) -> int:
    return sum(count for layout, count in layouts.items() if not layout.isdisjoint(names))


def _suffix(field: str) -> str:
    return "." + field.removesuffix(".gz").rpartition(".")[2]


def _codec(shards: Sequence[TarShard], key: str, field: str) -> Codec:
    is_picture, zipped = _suffix(field) in IMAGE_SUFFIXES, field.endswith(".gz")
    if is_picture and not zipped:
        return image_codec(shards, key)
    if is_picture:
        shape = (*first_value(shards, key, _Unzipped(image_size)), 3)
        return Codec(_Unzipped(decode_image), shape, np.uint8)
    decode = _DECODERS.get(_suffix(field), _bytes)
    decode = _Unzipped(decode) if zipped else decode
    if _suffix(field) != ".npy":
        return Codec(decode, (), np.int64 if _suffix(field) == ".cls" else object)
    value = first_value(shards, key, decode)
    return Codec(decode, value.shape, value.dtype)


@dataclass(frozen=True)
class _Unzipped:
    decode: Callable[[bytes, str], Any]

    def __call__(self, raw: bytes, name: str) -> Any:
        stream = zlib.decompressobj(wbits=31)
        try:
            raw = stream.decompress(raw, MAX_METADATA_BYTES)
        except zlib.error as error:
            raise BadSampleError(f"{name} is damaged ({error}). Replace it.") from error
        if not stream.eof:
            limit = f"unpacks past the limit of {MAX_METADATA_BYTES >> 20} MiB for a field"
            cause = limit if len(raw) == MAX_METADATA_BYTES else "is truncated"
            raise BadSampleError(f"{name} {cause}. Replace it.")
        return self.decode(raw, name)


def _bytes(raw: bytes, name: str) -> bytes:
    return raw


def _text(raw: bytes, name: str) -> str:
    return decode_text(raw)


def _json(raw: bytes, name: str) -> Any:
    try:
        return json.loads(decode_text(raw))
    except (ValueError, RecursionError) as error:
        raise BadSampleError(f"{name} is not valid JSON ({error}). Mend it.") from error


def _integer(raw: bytes, name: str) -> np.int64:
    try:
        return np.int64(decode_text(raw))
    except (ValueError, OverflowError):
        raise BadSampleError(f"{name} holds {raw!r:.40}, not a class number. Mend it.") from None


def _array(raw: bytes, name: str) -> np.ndarray:
    npy, file = np.lib.format, io.BytesIO(raw)
    try:
        # Numpy allocates whatever the header claims, before it reads a value.
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if math.prod(shape) * dtype.itemsize > len(raw):
            raise ValueError("it is truncated")
        return np.load(io.BytesIO(raw), allow_pickle=False)
    except (ValueError, EOFError, SyntaxError) as error:
        raise BadSampleError(f"{name} is no plain array ({error}). Save it again.") from error


_DECODERS: dict[str, Callable[[bytes, str], Any]] = {
    ".cls": _integer,
    ".json": _json,
    ".npy": _array,
    ".text": _text,
    ".txt": _text,
}
