"""A folder of images with a table of their angles: `file_name,elevation,object`."""

import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from etude.data.columns import Columns
from etude.data.episode import Dataset, Episode
from etude.data.files.delimited import parse_number
from etude.data.files.images import first_size
from etude.data.files.paths import entries, fingerprint_files, first_bytes
from etude.data.formats.folders import reader as folders
from etude.data.formats.folders.columns import EpisodeRef, FolderStore
from etude.data.formats.folders.layout import DEFAULT_CAMERA, Track, list_media
from etude.data.formats.folders.listing import Listing, comparable
from etude.data.formats.folders.sidecars import OBJECT_KEYS
from etude.data.formats.views.poses import ELEVATION
from etude.data.keys import words
from etude.data.problems import Problem, a_few, counted
from etude.data.read_config import ReadConfig
from etude.errors import DataError
from etude.storage.checksums import digest
from etude.storage.text import decode_text

RENDERED_TABLE = "metadata.csv"
RENDERED_COLUMNS = ("file_name", "elevation", "azimuth", "object", "group")

_RENDERED_START = f"{','.join(RENDERED_COLUMNS)}\r\n00000-".encode()
_SUFFIXES = (".csv", ".tsv", ".jsonl")
_HEAD_BYTES, _HEAD_LINES, _FOLDERS_PROBED = 8192, 12, 8
_ANGLE_WORDS = {"elevation", "elev"}
_STEP_WORDS = {"action", "actions", "episode"}
_RADIANS = {"rad", "radian", "radians"}
_HEADING_WORDS = {*_ANGLE_WORDS, *_RADIANS, "camera", "cam", "angle", "in", "deg", "degrees"}


class View(NamedTuple):
    file: str
    degrees: float
    object: str
    group: str


def detect(source: str) -> bool:
    path = Path(source)
    return bool(_tables(path)) and folders.detect(str(_root(path)))


def read(source: str, options: ReadConfig) -> Dataset:
    is_rendered = first_bytes(Path(source, RENDERED_TABLE), 64).startswith(_RENDERED_START)
    if options.stills is False or not (options.views or is_rendered):
        return folders.read(source, options)
    root, tables = _root(Path(source)), _tables(Path(source))
    problems: list[Problem] = []
    tracks = list_media(root).images
    listing = Listing(root, tracks, problems)
    listing.absorb([table.relative_to(root).as_posix() for table in tables])
    for fault in listing.unreadable.values():
        raise DataError(fault)
    if not listing.by_file or not _angle_key(listing):
        return folders.read(source, options)

    views = _usable(_views(listing, tracks), problems)
    has_unit = {*words(str(_angle_key(listing)))} & {*_RADIANS, "deg", "degrees"}
    largest = max((abs(view.degrees) for view in views), default=0)
    if not (has_unit or is_rendered) and 0 < largest < 1.571:
        message = f"The elevations in {tables[0]} are so small that they may be radians."
        remedy = "Call the column elevation_radians or elevation_degrees."
        problems.append(Problem("error", message, remedy, ELEVATION))
    if not views:
        plain = folders.read(str(root), options)
        return replace(plain, problems=[*plain.problems, *problems])
    notes: list[str] = []
    if not any(view.object for view in views):
        views = _with_guessed_objects(views, tables[0], problems, notes)
    objects = defaultdict(list)
    for view in views:
        objects[view.object or view.file].append(view)
    if unnamed := [view.file for view in views if not view.object]:
        message = f"{tables[0]} names no object for {a_few(unnamed)}, so each is one of its own."
        problems.append(Problem("warning", message, "Fill in every row."))

    files = [root / view.file for view in views]
    store = FolderStore(root, stills=True, sizes={DEFAULT_CAMERA: first_size(files)})
    return Dataset(
        source=source,
        format="views",
        episodes=[episode_of(name, own, store) for name, own in objects.items()],
        cameras=[DEFAULT_CAMERA],
        fingerprint=digest(views, fingerprint_files(root, files)),
        stills=True,
        problems=list(dict.fromkeys(problems)),
        notes=notes,
    )


def _root(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _tables(path: Path) -> list[Path]:
    """The file itself, or else those in the folder, or else those in its subfolders."""
    if not path.is_dir():
        return [path] if _lists_angles(path) else []
    names = entries(path)
    if found := [path / name for name in names if _lists_angles(path / name)]:
        return found
    found = []
    for number, folder in enumerate(name for name in names if name.endswith("/")):
        if number >= _FOLDERS_PROBED and not found:
            break
        found += filter(_lists_angles, (path / folder / name for name in entries(path / folder)))
    return found


def _lists_angles(path: Path) -> bool:
    """Going by the headings. With actions or episodes, the images are frames."""
    if path.suffix.lower() not in _SUFFIXES or _STEP_WORDS & {*words(path.stem)}:
        return False
    head = first_bytes(path, _HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xfe\xff")
    lines = ({*words(line)} for line in decode_text(head).split("\n")[:_HEAD_LINES])
    return any(line & _ANGLE_WORDS and not line & _STEP_WORDS for line in lines)


def _angle_key(listing: Listing) -> str | None:
    """Such as `elevation` or `Camera elevation (deg)`, but not `sun_elevation` or `elevation_m`."""
    named = [key for key in listing.examples if {*words(key)} & _ANGLE_WORDS]
    return min((key for key in named if {*words(key)} <= _HEADING_WORDS), key=len, default=None)


def _views(listing: Listing, tracks: list[Track]) -> list[View]:
    key = str(_angle_key(listing))
    unit = 180 / np.pi if {*words(key)} & _RADIANS else 1
    naming = next((name for name in OBJECT_KEYS[:-1] if name in listing.examples), "")
    views = []
    for track in tracks:
        labels = listing.labels(track)
        columns = (labels.get(name, [""] * len(track)) for name in (key, naming, "group"))
        views += [
            View(file, unit * _angle(angle), _text(name), _text(group))
            for file, angle, name, group in zip(track.files(), *columns, strict=True)
            if comparable(file) in listing.by_file
        ]
    return views


def _angle(cell: Any) -> float:
    """A column with one `30°` or one typing error in it arrives as text."""
    text = re.sub(r"\s*(°|º|deg(rees?)?)$", "", str(cell).strip(), flags=re.I)
    number = parse_number(text)
    return np.nan if number is None else float(number)


def _text(cell: Any) -> str:
    """Names that look the same must be the same, or an object would be split in two."""
    text = "" if cell != cell else str(cell).removesuffix(".0")
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _usable(views: list[View], problems: list[Problem]) -> list[View]:
    usable = [view for view in views if abs(view.degrees) <= 90]
    if others := [view.file for view in views if not abs(view.degrees) <= 90]:
        count = f"Left out {counted(len(others), 'view')}" if usable else "There are only images"
        message = f"{count} whose elevation is missing or out of range: {a_few(others)}."
        remedy = "Give degrees above the horizontal, from -90 to 90, or pass --read.no-views."
        problems.append(Problem("warning", message, remedy))
    return usable


def _with_guessed_objects(
    views: list[View], table: Path, problems: list[Problem], notes: list[str]
) -> list[View]:
    names = [os.path.dirname(view.file) for view in views]  # noqa: PTH120
    if len({*names}) > 1:
        notes.append("Each folder is taken for one object. If not, add a column `object`.")
    else:
        stems = (PurePosixPath(view.file).stem for view in views)
        names = [re.sub(r"[-_. ].*|(?<=\D)\d+$", "", stem, count=1) for stem in stems]
        taken = f"the starts of the file names are taken for them: {a_few([*dict.fromkeys(names)])}"
        if len({*names}) in (1, len(views)):
            names, taken = [view.file for view in views], "each image is taken for one"
        remedy = (
            "Add a column `object`, or views of one object may land on both sides of the split."
        )
        problems.append(Problem("warning", f"{table} names no objects, so {taken}.", remedy))
    return [view._replace(object=name or ".") for view, name in zip(views, names, strict=True)]


def episode_of(name: str, views: list[View], store: FolderStore) -> Episode:
    track = Track.of("", [view.file for view in views])
    degrees = np.array([view.degrees for view in views], np.float32)
    columns = Columns(store, EpisodeRef({DEFAULT_CAMERA: track}, len(views), {ELEVATION: degrees}))
    group = next((view.group for view in views if view.group), None)
    return Episode(name, len(views), columns, group=group)
