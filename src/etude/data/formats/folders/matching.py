"""Which side-car rows belong to which frames."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from etude.data.episode import Problem
from etude.data.files.images import IMAGE_SUFFIXES
from etude.data.files.metadata import as_count, as_number, read_json
from etude.data.files.paths import inside
from etude.data.files.video import VIDEO_SUFFIXES, nearest
from etude.data.formats.folders.layout import Track, Tracks
from etude.data.formats.folders.sidecars import (
    EPISODE_KEYS,
    FILE_KEYS,
    FRAME_KEYS,
    TIME_KEYS,
    Sidecar,
    from_records,
    read_sidecar,
)
from etude.data.keys import words
from etude.errors import DataError

_MEDIA_SUFFIXES = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)
_SAYS_NOTHING = {
    "",
    "data",
    "meta",
    "metadata",
    "log",
    "steps",
    "labels",
    "annotations",
    "json",
    "csv",
}


def comparable(path: str) -> str:
    """macOS stores accents apart from their letters, and Windows ignores case."""
    return unicodedata.normalize("NFC", path).casefold()


class Listing:
    """Side-cars that name files or episodes row by row, such as `metadata.csv`."""

    def __init__(self, root: Path, tracks: list[Track], problems: list[Problem]) -> None:
        self.root, self.tracks, self.problems = root, tracks, problems
        self.tables: list[Sidecar] = []
        self.by_file: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self.by_episode: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def absorb(self, sidecars: list[str]) -> list[str]:
        """Take in those that are listings or belong to one image each, and return the others."""
        others = []
        for file in self._absorb_records(sidecars):
            try:
                if file.lower().endswith((".npy", ".npz")) or not self._absorb_table(file):
                    others.append(file)
            except DataError as error:
                self.problems.append(Problem("error", str(error)))
        if self.by_file:
            self._report_strays()
        return others

    def rows_of_files(self, track: Track) -> Sidecar:
        """A row for each image, or all the rows that name a video."""
        found = [self.by_file.get(comparable(file), []) for file in track.files()]
        if track.is_video:
            return self._gather([[row] for row in found[0]])
        return self._gather(found)

    def labels(self, track: Track) -> dict[str, np.ndarray]:
        """The same keys for any stills, even those that no row describes."""
        rows = self.rows_of_files(track).rows if self.by_file else {}
        return {key: _blank(like, len(track)) for key, like in self.examples.items()} | rows

    @cached_property
    def examples(self) -> dict[str, np.ndarray]:
        return {key: values for table in self.tables for key, values in table.rows.items()}

    def rows_of_episode(self, episode: str) -> Sidecar:
        rows = self.by_episode.get(_episode_key(episode.rpartition("/")[2]), [])
        return self._gather([[row] for row in self.by_episode.get(comparable(episode), rows)])

    def _gather(self, steps: list[list[tuple[int, int]]]) -> Sidecar:
        """Each step lists the (table, row) pairs that describe it. What none gives is NaN or ""."""
        places = defaultdict(list)
        for step, rows in enumerate(steps):
            for table, row in rows:
                places[table].append((step, row))
        gathered = Sidecar()
        for table, pairs in places.items():
            targets, sources = np.array(pairs).T
            gathered.facts |= self.tables[table].facts
            for key, values in self.tables[table].rows.items():
                if key not in gathered.rows:
                    complete = len({*targets}) == len(steps)
                    blank = _blank(values, len(steps))
                    gathered.rows[key] = np.zeros_like(blank, values.dtype) if complete else blank
                if gathered.rows[key].shape[1:] == values.shape[1:]:
                    gathered.rows[key][targets] = values[sources]
        return gathered

    def _absorb_records(self, sidecars: list[str]) -> Iterator[str]:
        """`0001.json` beside `0001.png`."""
        stems = {file[:-5]: file for file in sidecars if file.lower().endswith(".json")}
        images = (f for track in self.tracks if stems and not track.is_video for f in track.files())
        records, taken = [], set()
        for image in images:
            if file := stems.get(image.rpartition(".")[0]):
                taken.add(file)
                try:
                    record = read_json(self.root / file)
                except DataError as error:
                    self.problems.append(Problem("error", str(error)))
                    continue
                self.by_file[comparable(image)].append((len(self.tables), len(records)))
                records.append(record if isinstance(record, dict) else {"label": record})
        if records:
            self.tables.append(from_records(records, f"The JSON files in {self.root}"))
        yield from (file for file in sidecars if file not in taken)

    def _absorb_table(self, file: str) -> bool:
        path = self.root / file
        table = read_sidecar(path, value_name(file, ""))
        naming = [key for key, values in table.rows.items() if _names_files(key, values)]
        key = table.first_of(EPISODE_KEYS)
        if not naming and not (key and len(set(map(str, table.rows[key]))) > 1):
            return False
        count = len(table.rows[naming[0] if naming else str(key)])
        table.rows = {name: values for name, values in table.rows.items() if len(values) == count}
        for column in naming:
            self._index_files(path, table.rows.pop(column, np.array([])))
        if not naming:
            for row, value in enumerate(table.rows[str(key)]):
                self.by_episode[_episode_key(value)].append((len(self.tables), row))
        self.tables.append(table)
        return True

    def _index_files(self, path: Path, names: np.ndarray) -> None:
        for row, name in enumerate(names):
            if not name:
                continue
            target = inside(path.parent, str(name).strip(), f"Row {row + 1} of {path}")
            if not target.exists() and inside(self.root, str(name), str(path)).exists():
                target = inside(self.root, str(name), str(path))
            rows = self.by_file[comparable(target.relative_to(self.root).as_posix())]
            is_image = target.suffix.lower() not in VIDEO_SUFFIXES
            if is_image and rows and rows[-1][0] == len(self.tables):
                message = f"{path} lists {name} more than once. The first row is used."
                self.problems.append(Problem("warning", message, "Remove the others."))
            else:
                rows.append((len(self.tables), row))

    def _report_strays(self) -> None:
        present = {comparable(file): file for track in self.tracks for file in track.files()}
        if absent := [file for file in self.by_file if file not in present]:
            message = f"Side-cars name files that are missing: {_some(absent)}."
            self.problems.append(Problem("warning", message, "Copy them, or remove their rows."))
        if unlisted := [file for key, file in present.items() if key not in self.by_file]:
            listed = {key.rpartition("/")[0] for key in self.by_file}
            # A second camera's folder need not be listed.
            if unlisted := [f for f in unlisted if comparable(f.rpartition("/")[0]) in listed]:
                message = f"Some files have no row in any side-car: {_some(unlisted)}."
                self.problems.append(Problem("warning", message, "Add rows, or remove the files."))


def assign(sidecars: list[str], episodes: Tracks) -> dict[str | None, list[str]]:
    """The side-cars of each episode, known by folder or by name. Under None are the rest."""
    names: dict[str, list[str]] = defaultdict(list)
    for episode in episodes:
        names[episode.rpartition("/")[2]].append(episode)
    assigned = defaultdict(list)
    for file in sidecars:
        path = PurePosixPath(file)
        cuts = [m.start() for m in re.finditer(r"[-_. ]|$", path.stem)]
        stems = [path.stem[:cut] for cut in cuts[::-1]] + [path.stem[cut + 1 :] for cut in cuts]
        candidates = [
            *(str(path.parent / stem) for stem in stems if stem),
            *map(str, path.parents),
            *(names[stem][0] for stem in stems if len(names.get(stem, [])) == 1),
            *(episodes if len(episodes) == 1 else []),
        ]
        assigned[next((name for name in candidates if name in episodes), None)].append(file)
    return assigned


def value_name(file: str, episode: str) -> str:
    """What a file's place says its values are, as with `ep3_state.npy` or `state/ep3.npy`."""
    path, own = PurePosixPath(file), episode.rpartition("/")[2]
    for name in (path.stem, path.parent.name):
        name = re.sub(rf"(?<![a-z\d]){re.escape(own)}(?![a-z\d])", "", name) if own else name
        if words(name) and (name := name.strip("-_. ").lower()) not in _SAYS_NOTHING:
            return name
    return "action"


def match_rows(
    sidecar: Sidecar, rows: int, frames: int, seconds: np.ndarray | None
) -> tuple[np.ndarray, str] | None:
    """The row for each frame and how it was found. None if these rows cannot be the frames'."""

    def column(keys: tuple[str, ...]) -> np.ndarray | None:
        values = sidecar.rows.get(sidecar.first_of(keys) or "")
        usable = values is not None and values.shape == (rows,) and values.dtype.kind in "iuf"
        return values if usable and np.isfinite(values).all() else None  # type: ignore[arg-type]

    if (numbers := column(FRAME_KEYS)) is not None:
        distinct, firsts = np.unique(numbers, return_index=True)
        if len(distinct) == frames:
            return firsts, "" if rows == frames else "the first row of each frame is used"
    if rows in (frames, frames + 1):
        return np.arange(frames), "" if rows == frames else "the last row has no frame"
    if rows == frames - 1 > 0:
        return np.arange(rows), "the last frame has no row, and is left out"
    times = column(TIME_KEYS)
    if times is None and (rate := as_number(sidecar.facts.get("hz", sidecar.facts.get("rate")))):
        times = np.arange(rows) / rate
    if times is not None and seconds is not None and rows > 1 and (np.diff(times) >= 0).all():
        # Seconds, or else milli-, micro- or nanoseconds: whichever spans the video.
        for unit in (1, 1e-3, 1e-6, 1e-9):
            elapsed = (times - times[0]) * unit
            if abs(elapsed[-1] - seconds[-1]) <= 0.1 * seconds[-1] + 2 * seconds[-1] / frames:
                return nearest(elapsed, seconds), "each frame takes the row nearest in time"
    every = round(rows / frames)
    if every > 1 and (frames - 1) * every < rows <= (frames + 1) * every and frames > 2:
        return np.arange(frames) * every, f"one row in {every} is used"
    if rows > 1.2 * frames > 2.4:
        return np.arange(frames) * rows // frames, "the rows are taken to span the frames evenly"
    return None


def _blank(like: np.ndarray, count: int) -> np.ndarray:
    is_text = like.dtype.kind == "O"
    return np.full(
        (count, *like.shape[1:]), "" if is_text else np.nan, object if is_text else float
    )


def _names_files(key: str, values: np.ndarray) -> bool:
    if values.dtype.kind != "O" or not (key in FILE_KEYS or key.endswith(("file_name", "_path"))):
        return False
    return key.endswith("file_name") or str(values[0]).lower().endswith(_MEDIA_SUFFIXES)


def _episode_key(value: object) -> str:
    """`episode_007`, `7` and `7.0` all name one episode."""
    if (number := as_count(value)) is None and (
        match := re.fullmatch(r"\D*(\d{1,15})", str(value))
    ):
        number = int(match[1])
    return comparable(str(value if number is None else number))


def _some(files: list[str]) -> str:
    return ", ".join(files[:3]) + f" and {len(files) - 3:,} more" * (len(files) > 3)
