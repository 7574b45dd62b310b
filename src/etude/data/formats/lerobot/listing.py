"""Where the rows and videos of each listed episode lie, and where the list is wrong."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.columns import Columns
from etude.data.episode import Episode
from etude.data.files.metadata import as_count, as_number
from etude.data.files.parquet import to_numpy
from etude.data.files.paths import require_whole, walk
from etude.data.formats.lerobot.columns import Clip, EpisodeRef, LeRobotStore
from etude.data.formats.lerobot.meta import Meta
from etude.data.problems import DROP_REMEDY, Problem, a_few, counted
from etude.errors import DataError

_SUCCESS_KEYS = ("next.success", "success", "is_success", "is_episode_successful")


@dataclass(frozen=True)
class _Run:
    """The rows of one episode in a file."""

    first_row: int
    length: int
    task_index: int | None
    success: bool | None
    changes_task: bool = False


@dataclass
class Listing:
    """Goes through the episode list once, finding each episode's rows."""

    meta: Meta
    store: LeRobotStore
    refs: list[EpisodeRef] = field(default_factory=list)
    content: Any = field(default_factory=hashlib.sha256)
    """A digest of what only the metadata says."""
    wrong_lengths: list[str] = field(default_factory=list)
    tabled: set[str] = field(default_factory=set)
    """The cameras for which the episode table has columns, and which were therefore recorded."""
    latest: tuple[Path, dict[int | None, _Run]] | None = None
    first_indices: dict[Path, int] = field(default_factory=dict)

    @cached_property
    def task_indices(self) -> dict[str, int]:
        return {text: index for index, text in self.store.tasks.items()}

    def episodes(self) -> Iterator[Episode]:
        steps, problems = 0, self.meta.problems
        for record in self.meta.episodes():
            number, path = record["episode_index"], self.meta.locate(record)
            try:
                path, run = self._find_rows(path, record)
            except DataError as error:
                problems.append(Problem("error", str(error), DROP_REMEDY, None, str(number)))
                continue
            listed = as_count(record.get("length"))
            if listed is not None and listed != run.length:
                self.wrong_lengths.append(
                    f"episode {number} is listed with {counted(listed, 'step')} but has "
                    f"{counted(run.length, 'row')}"
                )
            task, task_index = self._task(record, run)
            clips = tuple(self._clip(record, key) for key in self.store.video_keys)
            file = self._relative(path)
            ref = EpisodeRef(number, file, run.first_row, run.length, steps, task_index, clips)
            self.content.update(
                f"{number} {task} {[clip[1:] for clip in clips]}".encode(errors="replace")
            )
            self.refs.append(ref)
            steps += run.length
            columns = Columns(self.store, ref)
            task_key = "task" if run.changes_task and self.store.tasks else None
            yield Episode(
                str(number), run.length, columns, task, success=run.success, task_key=task_key
            )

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
        ends = [span.stop for span in self.meta.splits.values()]
        if ends and max(ends) > len(episodes):
            wrong.append(f"splits runs to episode {max(ends)}, but there are {len(episodes)}")
        if self.wrong_lengths:
            wrong.append(a_few(self.wrong_lengths, 1))
        if self.meta.major == 2:
            listed = {ref.number for ref in self.refs}
            if unlisted := [n for n in self.meta.numbers_on_disk() if n not in listed]:
                wrong.append(f"the files of episodes {a_few(unlisted)} are not listed, nor read")
        if wrong and complete:
            message = f"The metadata disagrees with the files, which are used: {'; '.join(wrong)}."
            remedy = "Check that the copy is complete, or correct meta/."
            problems.append(Problem("warning", message, remedy))
        for name, paths in self.meta.misplaced.items():
            given, found = map(self._relative, paths)
            message = f"{name} gives paths such as {given}, but that file was found at {found}."
            problems.append(Problem("warning", message, "Correct it in meta/."))

    def _find_rows(self, path: Path, record: dict[str, Any]) -> tuple[Path, _Run]:
        number = record["episode_index"]
        try:
            return path, self._run_in(path, record)
        except DataError:
            # Tools that merge data sets have left wrong file numbers in the episode table.
            if self.meta.major == 2 or number not in self._runs_anywhere:
                raise
        found, run = self._runs_anywhere[number]
        self.meta.misplaced.setdefault("The episode table", (path, found))
        return found, run

    @cached_property
    def _runs_anywhere(self) -> dict[int | None, tuple[Path, _Run]]:
        runs: dict[int | None, tuple[Path, _Run]] = {}
        for path in walk(self.meta.root / "data"):
            with suppress(DataError):
                runs |= {number: (path, run) for number, run in self._runs(path).items()}
        return runs

    def _run_in(self, path: Path, record: dict[str, Any]) -> _Run:
        if self.latest is None or self.latest[0] != path:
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
        require_whole(path)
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
        tasks = values.get("task_index", np.full(rows, None))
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
                as_count(tasks[first]),
                None if success is None else bool((success[first:stop] == 1).any()),
                changes_task=bool((tasks[first:stop] != tasks[first]).any()),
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
        if run.task_index is not None and run.task_index in self.store.tasks:
            return self.store.tasks[run.task_index], run.task_index
        listed = record.get("tasks", record.get("task"))
        text = next(iter(listed), "") if isinstance(listed, list) else listed
        if isinstance(text, int):
            return self.store.tasks.get(text, ""), text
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
        self.tabled.add(key)
        self.store.video_ends[file] = max(end, self.store.video_ends.get(file, 0))
        return Clip(file, start, end)

    def _relative(self, path: Path) -> str:
        return sys.intern(path.relative_to(self.meta.root).as_posix())
