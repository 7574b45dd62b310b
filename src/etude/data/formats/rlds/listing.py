"""Which TFRecord files a folder, file, pattern or URL means, by `dataset_info.json`."""

import posixpath
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from etude.data.files.metadata import decode_json, read_json
from etude.data.formats import shard_lists
from etude.data.limits import MAX_METADATA_BYTES
from etude.errors import DataError
from etude.storage import remote
from etude.storage.remote import is_url, shown

FEATURES, INFO = "features.json", "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass(frozen=True)
class Listed:
    """One file, as the metadata declares it."""

    name: str
    split: str
    first: int
    """The number of its first episode within the split."""
    count: int


def locate(source: str) -> tuple[str, str] | None:
    """The folder that holds the metadata, and a pattern of the files in it, if one was given."""
    folder, name = (
        posixpath.split(source) if is_url(source) else (str(Path(source).parent), Path(source).name)
    )
    if ".tfrecord" not in name or Path(source).is_dir():
        folder, name = source.rstrip("/"), ""
    if all(exists(f"{folder}/{file}") for file in (FEATURES, INFO)):
        return folder, name
    if is_url(source) and not name and len(found := remote.find(f"{folder}/*/{FEATURES}")) == 1:
        return posixpath.dirname(found[0]), ""  # The folder of its one version.
    return None


def exists(place: str) -> bool:
    return remote.stat(place) is not None if is_url(place) else Path(place).is_file()


def load(place: str) -> Any:
    if not is_url(place):
        return read_json(Path(place))
    if not (file := remote.stat(place)) or file.size > MAX_METADATA_BYTES:
        raise DataError(f"{shown(place)} is missing, or too large for metadata. Check the URL.")
    return decode_json(file.read(0, file.size), shown(place))


def list_files(folder: str, pattern: str) -> tuple[list[Listed], list[str]]:
    """Those that match the pattern, or else the training split. Also notes on the other splits."""
    files = _declared(load(f"{folder}/{INFO}"), shown(f"{folder}/{INFO}"))
    if pattern:
        patterns = shard_lists.expand(pattern)
        names = set(patterns)
        globs = [each for each in patterns if {*each} & {*"*?["}]
        chosen = [f for f in files if f.name in names or any(fnmatchcase(f.name, g) for g in globs)]
        if not chosen:
            raise DataError(
                f"{pattern} matches none of the files in {shown(folder)}/{INFO}, such as "
                f"{files[0].name}."
            )
        return chosen, []
    examples = {file.split: file.name for file in reversed(files)}
    split = "train" if "train" in examples else files[0].split
    notes = [
        f"Only the split {split} is read. For {other}, give "
        f"'{shown(folder)}/{name.partition('.tfrecord')[0]}.tfrecord*', as --val-data for instance."
        for other, name in examples.items()
        if other != split
    ]
    return [file for file in files if file.split == split], notes


def _declared(info: Any, origin: str) -> list[Listed]:
    files = []
    try:
        if (stored := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise DataError(
                f"{origin} declares {stored} files. Build it with --file_format=tfrecord."
            )
        for split in info["splits"]:
            counts, first = list(map(int, split["shardLengths"])), 0
            for number, count in enumerate(counts):
                name = split.get("filepathTemplate", _TEMPLATE)
                for field, value in {
                    "DATASET": info["name"],
                    "SPLIT": split["name"],
                    "FILEFORMAT": stored,
                    "SHARD_X_OF_Y": f"{number:05d}-of-{len(counts):05d}",
                    "SHARD_INDEX": f"{number:05d}",
                    "NUM_SHARDS": f"{len(counts):05d}",
                }.items():
                    name = name.replace(f"{{{field}}}", value)
                if ".." in name.replace("\\", "/").split("/"):
                    raise DataError(f"{origin} names {name}, which lies outside its folder.")
                files.append(Listed(name, split["name"], first, count))
                first += count
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{origin} does not list splits ({error!r}). Download it again.") from None
    if not files:
        raise DataError(f"{origin} lists no files, so the data set was not built to its end.")
    return files
