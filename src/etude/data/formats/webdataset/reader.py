"""Opening shards: counting their samples, and choosing the cameras among their fields."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.episode import Dataset
from etude.data.files.images import IMAGE_SUFFIXES
from etude.data.files.paths import first_bytes, walk
from etude.data.files.video import VIDEO_SUFFIXES
from etude.data.formats import shard_lists
from etude.data.formats.shard_lists import ShardFile
from etude.data.formats.webdataset.clips import Clips
from etude.data.formats.webdataset.fields import PICKLES, codec_of, suffix_of, text
from etude.data.formats.webdataset.tar_index import Summary, is_tar
from etude.data.formats.webdataset.tar_shard import KEY, Schema, TarFile, TarShard
from etude.data.keys import is_camera
from etude.data.problems import Problem, a_few, counted
from etude.data.read_config import ReadConfig
from etude.data.shards import Codec, Runs, Sharded, chosen_cameras
from etude.errors import BadSampleError, DataError
from etude.storage import remote
from etude.storage.checksums import digest

SUFFIXES = (".tar", ".tgz", ".tar.gz")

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
    media = [key for key in fields if suffix_of(fields[key][0]) in VIDEO_SUFFIXES]
    is_video = bool(media)
    media = media or [key for key in fields if suffix_of(fields[key][0]) in IMAGE_SUFFIXES]
    cameras = chosen_cameras({key: shares[key] for key in media}, options)
    schema = Schema(fields, cameras)
    counts = [schema.count(summaries[f]) if f in summaries else f.declared or 0 for f in files]
    shards = [TarShard(TarFile(f), schema, n) for f, n in zip(files, counts, strict=True) if n]
    if not shards:
        raise DataError(f"{remote.shown(source)} holds no usable samples. {_why(problems, fields)}")
    kept = sum(map(schema.count, summaries.values()))
    problems += _left_out(layouts, schema, kept)

    codecs = {KEY: Codec(text)}
    for key, names in fields.items():
        if key in cameras and not is_video:
            codecs[key] = codec_of(shards, key, names[0])
        elif suffix_of(names[0]) not in PICKLES | VIDEO_SUFFIXES and shares[key] >= kept / 2:
            with suppress(BadSampleError):  # Nothing needs it, so it only goes unlisted.
                codecs[key] = codec_of(shards, key, names[0])
    cameras = cameras or [k for k, c in codecs.items() if is_camera(k, c.shape, np.dtype(c.dtype))]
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
    return Sharded(episodes=Runs(shards, codecs), stills=True, **common)


def _is_mostly_loose(folder: Path) -> bool:
    """Whether a folder's archives are only a backup beside its images."""
    names = (path.name.lower() for path in walk(folder))
    media = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    return sum(name.endswith(media) - 10 * name.endswith(SUFFIXES) for name in names) > 0


def _scan(files: list[ShardFile]) -> dict[ShardFile, Summary]:
    """Index the first shard, and each other whose size is not known well enough."""
    many = sum(file.declared or 0 for file in files) > _WORTH_COUNTING
    unknown = [f for f in files if f is files[0] or f.declared is None or not (many or f.remote)]
    uris = (file.location for file in unknown)
    summaries = shard_lists.in_parallel(lambda file: TarFile(file).summary(), unknown, uris)
    return dict(zip(unknown, summaries, strict=True))


def _faults(file: ShardFile, summary: Summary) -> list[Problem]:
    count = sum(count for _, count in summary.layouts)
    if summary.fault:
        message = f"{file} {summary.fault}. Only its first {counted(count, 'sample')} can be read."
        return [Problem("error", message, "Copy or download it again.", episode=file.name)]
    if file.declared not in (None, count):
        message = f"{file} holds {counted(count, 'sample')}, not the {file.declared:,} in its list."
        return [Problem("warning", message, "Correct `nsamples`.")]
    return []


def _why(problems: list[Problem], fields: Iterable[str]) -> str:
    if problems:
        return str(problems[0])
    return (
        "A member's field is all that follows the first dot of its name, and here the fields are: "
        f"{a_few(list(fields)) or 'none'}. Name members like 0001.jpg, or unpack the archive."
    )


def _left_out(layouts: Counter[frozenset[str]], schema: Schema, kept: int) -> list[Problem]:
    problems = []
    if lacking := layouts.total() - kept:
        wanted = " or ".join(schema.required)
        message = (
            f"Left out {lacking:,} of {counted(layouts.total(), 'sample')} for lack of {wanted}."
        )
        remedy = "Choose other fields with --read.cameras. If this is no shard, unpack it."
        problems.append(Problem("warning", message, remedy))
    if pickles := [key for key in schema.fields if suffix_of(key) in PICKLES]:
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
