"""LeRobot v2.0, v2.1 and v3.0. The files outrank whatever `meta/` says about them."""

import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.columns import Columns
from etude.data.episode import Dataset, Episode, Problem
from etude.data.files.metadata import as_count, as_number
from etude.data.files.parquet import to_numpy
from etude.data.files.paths import fingerprint_files, require_whole
from etude.data.formats.lerobot.columns import Clip, LeRobotStore, Place
from etude.data.formats.lerobot.features import describe_columns, describe_videos
from etude.data.formats.lerobot.meta import Meta
from etude.data.keys import find_action, find_state, is_camera
from etude.data.read_config import ReadConfig
from etude.data.survey import DROP_REMEDY
from etude.errors import DataError
from etude.storage.checksums import digest

_SUCCESS_KEYS = ("next.success", "success", "is_success")


def detect(source: str) -> bool:
    info = Path(source, "meta", "info.json")
    return info.is_symlink() or info.exists()


def read(source: str, options: ReadConfig) -> Dataset:
    meta = Meta.load(Path(source))
    declared = [key for key, feature in meta.features.items() if feature.get("dtype") == "video"]
    store = LeRobotStore(meta.root, meta.fps, [key for key in declared if not meta.is_depth(key)])
    listing = _Listing(meta, store, meta.tasks())
    episodes = list(listing.episodes())
    places = [episode.columns.place for episode in episodes]  # type: ignore[attr-defined]
    listing.report_disagreements(episodes)

    if places:
        store.features = describe_videos(meta, store, places) | describe_columns(
            meta, store, places
        )
        store.parts = {
            name: (key, chosen)
            for name, (key, chosen) in meta.modalities().items()
            if key in store.features
        }
    columns = {key: store.column(places[0], key) for key in store.features}
    files = {place.file: None for place in places} | {c.file: None for p in places for c in p.clips}
    return Dataset(
        source=source,
        format=f"lerobot-{meta.version}",
        episodes=episodes,
        cameras=[
            key
            for key, (kind, shape, dtype) in store.features.items()
            if kind in ("video", "image") or (kind == "values" and is_camera(key, shape, dtype))
        ],
        state_keys=find_state(columns),
        action_key=find_action(columns),
        fps=meta.fps,
        fingerprint=digest(
            fingerprint_files(meta.root, (meta.root / file for file in files)),
            listing.content.hexdigest(),
            meta.fps,
        ),
        masks={
            name: [episode.id for episode in episodes if int(episode.id) in span]
            for name, span in _splits(meta).items()
        },
        stated=meta.statistics(),
        problems=meta.problems,
        notes=[
            f"{key} is a depth video, not a camera, and is left out."
            for key in declared
            if meta.is_depth(key)
        ],
    )


@dataclass(frozen=True)
class _Run:
    """The rows of one episode in a file."""

    first_row: int
    length: int
    task_index: int | None
    success: bool | None


@dataclass
class _Listing:
    """Goes through the episode list once, finding each episode's rows."""

    meta: Meta
    store: LeRobotStore
    tasks: dict[int, str]
    content: Any = field(default_factory=hashlib.sha256)
    wrong_lengths: list[tuple[int, int, int]] = field(default_factory=list)
    latest: tuple[Path, dict[int | None, _Run]] | None = None
    first_indices: dict[Path, int] = field(default_factory=dict)

    @cached_property
    def task_indices(self) -> dict[str, int]:
        return {text: index for index, text in self.tasks.items()}

    def episodes(self) -> Iterator[Episode]:
        steps = 0
        for record in self.meta.episodes():
            number, path = record["episode_index"], self.meta.locate(record)
            try:
                run = self._find_rows(path, record)
            except DataError as error:
                self.meta.problems.append(
                    Problem("error", str(error), DROP_REMEDY, None, str(number))
                )
                continue
            listed = as_count(record.get("length"))
            if listed is not None and listed != run.length:
                self.wrong_lengths.append((number, listed, run.length))
            task, task_index = self._task(record, run)
            clips = tuple(self._clip(record, key) for key in self.store.video_keys)
            file = self._relative(path)
            place = Place(number, file, run.first_row, run.length, steps, task_index, clips)
            self.content.update(
                f"{number} {task} {[clip[1:] for clip in clips]}".encode(errors="replace")
            )
            steps += run.length
            columns = Columns(self.store, place)
            yield Episode(str(number), run.length, columns, task, success=run.success)

    def report_disagreements(self, episodes: list[Episode]) -> None:
        info, problems = self.meta.info, self.meta.problems
        complete = not any(problem.severity == "error" for problem in problems)
        if not episodes and complete:
            raise DataError(f"{self.meta.root} lists no episodes. Record some, or copy it again.")
        counted = {"total_episodes": len(episodes), "total_frames": sum(map(len, episodes))}
        wrong = [
            f"{name} is {info[name]}, not {count}"
            for name, count in counted.items()
            if name in info and as_count(info[name]) != count
        ]
        ends = [span.stop for span in _splits(self.meta).values()]
        if ends and max(ends) > len(episodes):
            wrong.append(f"splits runs to episode {max(ends)}, but there are {len(episodes)}")
        if self.wrong_lengths:
            number, listed, rows = self.wrong_lengths[0]
            others = f", and {len(self.wrong_lengths) - 1} more lengths are wrong"
            wrong.append(
                f"episode {number} is listed with {listed} steps but has {rows} rows"
                + others * (len(self.wrong_lengths) > 1)
            )
        if wrong and complete:
            message = f"The metadata disagrees with the files, which are used: {'; '.join(wrong)}."
            remedy = "Check that the copy is complete, or correct meta/."
            problems.append(Problem("warning", message, remedy))
        for name, paths in self.meta.misplaced.items():
            given, found = map(self._relative, paths)
            message = f"{name} gives paths such as {given}, but that file was found at {found}."
            problems.append(Problem("warning", message, "Correct the template in meta/info.json."))

    def _find_rows(self, path: Path, record: dict[str, Any]) -> _Run:
        if self.latest is None or self.latest[0] != path:
            require_whole(path)
            self.latest = path, self._runs(path)
        runs, number = self.latest[1], record["episode_index"]
        if number in runs:
            return runs[number]
        if self.meta.major == 2 and len(runs) == 1:
            # Files that were renumbered often keep their old episode_index.
            return next(iter(runs.values()))
        if None in runs:
            return self._run_by_index(path, record, runs[None].length)
        raise DataError(f"{path} has no rows of episode {number}. Copy or download it again.")

    def _runs(self, path: Path) -> dict[int | None, _Run]:
        table = self.store.tables.file(path).whole(["episode_index", "task_index", *_SUCCESS_KEYS])
        rows = len(self.store.tables.file(path))
        if not rows:
            return {}
        values = {
            key: to_numpy(table[key].combine_chunks(), f"{key} in {path}").reshape(rows, -1)[:, 0]
            for key in table.column_names
        }
        numbers = values.get("episode_index", np.full(rows, None))
        success = next((values[key] for key in _SUCCESS_KEYS if key in values), None)
        edges = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), rows]
        runs: dict[int | None, _Run] = {}
        for first, stop in pairwise(edges):
            number = as_count(numbers[first])
            if number in runs:
                raise DataError(
                    f"The rows of {path} are not grouped by episode. Sort them by index."
                )
            runs[number] = _Run(
                first,
                stop - first,
                as_count(values["task_index"][first]) if "task_index" in values else None,
                None if success is None else bool(success[first:stop].any()),
            )
        return runs

    def _run_by_index(self, path: Path, record: dict[str, Any], rows: int) -> _Run:
        """Without an episode_index column, the range of the global index must tell."""
        start, stop = (as_count(record.get(f"dataset_{end}_index")) for end in ("from", "to"))
        if start is not None and stop is not None:
            first = start - self.first_indices.setdefault(path, start)
            if 0 <= first < first + stop - start <= rows:
                return _Run(first, stop - start, None, None)
        raise DataError(f"{path} does not say which rows are which episode's. Convert it again.")

    def _task(self, record: dict[str, Any], run: _Run) -> tuple[str, int]:
        if run.task_index is not None and run.task_index in self.tasks:
            return self.tasks[run.task_index], run.task_index
        listed = record.get("tasks", record.get("task"))
        text = next(iter(listed), "") if isinstance(listed, list) else listed
        if isinstance(text, int):
            return self.tasks.get(text, ""), text
        text = sys.intern(text if isinstance(text, str) else "")
        return text, self.task_indices.get(text, 0)

    def _clip(self, record: dict[str, Any], key: str) -> Clip:
        file = self._relative(self.meta.locate(record, key))
        if self.meta.major == 2:
            return Clip(file)
        start, end = (as_number(record.get(f"videos/{key}/{e}_timestamp")) for e in ("from", "to"))
        if start is None or end is None or not 0 <= start <= end:
            file = f"{file}#{record['episode_index']}"
            self.store.faults[file] = (
                f"The episode table does not say where episode {record['episode_index']} lies in "
                f"the videos of {key}. Convert or download it again."
            )
            return Clip(file)
        self.store.video_ends[file] = max(end, self.store.video_ends.get(file, 0))
        return Clip(file, start, end)

    def _relative(self, path: Path) -> str:
        return sys.intern(path.relative_to(self.meta.root).as_posix())


def _splits(meta: Meta) -> dict[str, range]:
    splits = meta.info.get("splits")
    spans = {}
    for name, text in splits.items() if isinstance(splits, dict) else []:
        start, stop = map(as_count, str(text).partition(":")[::2])
        if start is not None and stop is not None:
            spans[name] = range(start, stop)
    return spans
