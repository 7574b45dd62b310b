"""Side-cars that name files or episodes row by row, such as `metadata.csv`."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from etude.data.files.images import IMAGE_SUFFIXES
from etude.data.files.metadata import as_count, read_json
from etude.data.files.paths import inside
from etude.data.files.video import VIDEO_SUFFIXES
from etude.data.formats.folders.layout import Track
from etude.data.formats.folders.matching import value_name
from etude.data.formats.folders.sidecars import (
    EPISODE_KEYS,
    FILE_KEYS,
    MOST_SPARSE_KEYS,
    Sidecar,
    from_records,
    read_sidecar,
)
from etude.data.problems import Problem, a_few
from etude.errors import DataError

_MEDIA_SUFFIXES = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)


def comparable(path: str) -> str:
    """macOS stores accents apart from their letters, and Windows ignores case."""
    return unicodedata.normalize("NFKC", path).casefold()


class Listing:
    """The rows of all such side-cars, as pairs of table and row number."""

    def __init__(self, root: Path, tracks: list[Track], problems: list[Problem]) -> None:
        self.root, self.tracks, self.problems = root, tracks, problems
        self.tables: list[Sidecar] = []
        self.absent: list[str] = []
        self.unreadable: dict[str, str] = {}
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
                self.unreadable[file] = str(error)
                others.append(file)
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
        """The usual keys for any stills, even those that no row describes."""
        rows = self.rows_of_files(track).rows if self.by_file else {}
        return {key: _blank(like, len(track)) for key, like in self.examples.items()} | rows

    @cached_property
    def examples(self) -> dict[str, np.ndarray]:
        examples = {key: values for table in self.tables for key, values in table.rows.items()}
        counts = Counter(key for table in self.tables for key in table.rows)
        widest = max((len(table.rows) for table in self.tables), default=0)
        usual = dict(counts.most_common(MOST_SPARSE_KEYS + widest))
        return {key: values for key, values in examples.items() if key in usual}

    def rows_of_episode(self, episode: str) -> Sidecar:
        rows = self.by_episode.get(_episode_key(episode.rpartition("/")[2]), [])
        return self._gather([[row] for row in self.by_episode.get(comparable(episode), rows)])

    def _gather(self, steps: list[list[tuple[int, int]]]) -> Sidecar:
        """Each step lists the (table, row) pairs that describe it. What none gives is NaN or ""."""
        by_table = defaultdict(list)
        for step, rows in enumerate(steps):
            for table, row in rows:
                by_table[table].append((step, row))
        gathered = Sidecar()
        for table, pairs in by_table.items():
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
        records: list[dict[str, Any]] = []
        taken = set()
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
        number = len(self.tables)
        self.tables.append(table)
        for names in [table.rows.pop(column, np.array([])) for column in naming]:
            self._index_files(path, number, names)
        if not naming:
            for row, value in enumerate(table.rows[str(key)]):
                self.by_episode[_episode_key(value)].append((number, row))
        return True

    def _index_files(self, path: Path, table: int, names: np.ndarray) -> None:
        for row, name in enumerate(names):
            if not name:
                continue
            file = self._locate(str(name).strip(), path, row)
            if file not in self._present and file not in self.by_file:
                self.absent.append(name)
            rows, is_image = self.by_file[file], PurePosixPath(file).suffix not in VIDEO_SUFFIXES
            if is_image and rows and rows[-1][0] == table:
                self._report_repeat(f"{path} lists {name} more than once", *rows[-1], row)
            else:
                rows.append((table, row))

    def _report_repeat(self, fault: str, table: int, first: int, other: int) -> None:
        self.problems.append(Problem("warning", f"{fault}.", "The first row is used."))
        for key, values in self.tables[table].rows.items():
            is_label = key in ("action", "actions", "state", "elevation")
            if is_label and not np.array_equal(values[first], values[other]):
                message = f"{fault}, each time with another {key}."
                self.problems.append(Problem("error", message, "Remove the wrong rows.", key))

    def _locate(self, name: str, path: Path, row: int) -> str:
        """From the side-car's folder, else from the root, else the only file of that name."""
        name = name.replace("\\", "/")
        if name.startswith(root := f"{self.root.absolute()}/"):
            name = name.removeprefix(root)
        elif not (os.path.isabs(name) or ":" in name):  # noqa: PTH117
            beside = posixpath.normpath(f"{path.parent.relative_to(self.root).as_posix()}/{name}")
            if comparable(beside) in self._present or name.startswith(".."):
                name = beside
        target = inside(self.root, name, f"Row {row + 1} of {path}")
        file = comparable(target.relative_to(self.root).as_posix())
        return file if file in self._present else self._by_name.get(file) or file

    @cached_property
    def _present(self) -> dict[str, str]:
        return {comparable(file): file for track in self.tracks for file in track.files()}

    @cached_property
    def _by_name(self) -> dict[str, str | None]:
        files: dict[str, str | None] = {}
        for file in self._present:
            name = file.rpartition("/")[2]
            files[name] = None if name in files else file
        return files

    def _report_strays(self) -> None:
        present = self._present
        if self.absent:
            message = f"Side-cars name files that are missing: {a_few(self.absent)}."
            self.problems.append(Problem("warning", message, "Copy them, or remove their rows."))
        if unlisted := [file for key, file in present.items() if key not in self.by_file]:
            listed = {key.rpartition("/")[0] for key in self.by_file}
            # A second camera's folder need not be listed.
            if unlisted := [f for f in unlisted if comparable(f.rpartition("/")[0]) in listed]:
                message = f"Some files have no row in any side-car: {a_few(unlisted)}."
                self.problems.append(Problem("warning", message, "Add rows, or remove the files."))


def _blank(like: np.ndarray, count: int) -> np.ndarray:
    value, dtype = ("", object) if like.dtype.kind == "O" else (np.nan, float)
    return np.full((count, *like.shape[1:]), value, dtype)


def _names_files(key: str, values: np.ndarray) -> bool:
    if values.dtype.kind != "O" or not (key in FILE_KEYS or key.endswith(("file_name", "_path"))):
        return False
    return key.endswith("file_name") or str(values[0]).lower().endswith(_MEDIA_SUFFIXES)


def _episode_key(value: object) -> str:
    """`episode_007`, `7` and `7.0` all name one episode."""
    number, match = as_count(value), re.fullmatch(r"\D*(\d{1,15})", str(value))
    if number is None and match:
        number = int(match[1])
    return comparable(str(value if number is None else number))
