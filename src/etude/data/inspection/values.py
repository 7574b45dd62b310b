"""The checks that take too long to run before every training, such as decoding frames."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from etude.data.episode import Column, Dataset, Episode, Problem
from etude.data.files.video import VideoColumn
from etude.data.frames import resize
from etude.data.pixels import Camera, spread
from etude.data.survey import CONSTANT_RANGE, DROP_REMEDY
from etude.errors import DataError
from etude.storage.remote import is_url

_PIXEL_BUDGET = 150_000_000
"""A camera with more than this is sampled, unless all of it is asked for."""
_SAMPLED_EPISODES = 100
_SAMPLED_REMOTE_EPISODES = 4
_SAMPLED_STEPS = 5
_RUN_PIXELS = 2**23
_THUMBNAIL = 48
# In grey levels. They leave room for what a lossy codec adds to a dead picture.
_BLACK = 10
_STILL = 4
_DRIFT = 0.01


@dataclass
class CameraCheck:
    """Decodes one camera's frames, and finds those that are damaged, black or frozen."""

    dataset: Dataset
    key: str
    decoded: int = 0
    problems: list[Problem] = field(default_factory=list)
    affected: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))

    def run(self, size: Sequence[int], steps: int, everything: bool) -> None:
        dataset, remote = self.dataset, is_url(self.dataset.source)
        whole = everything or (steps * size[0] * size[1] <= _PIXEL_BUDGET and not remote)
        most = _SAMPLED_REMOTE_EPISODES if remote else _SAMPLED_EPISODES
        broken = {
            p.episode
            for p in dataset.problems
            if p.severity == "error" and p.key in (None, self.key)
        }
        checked = 0
        for index in spread(len(dataset), len(dataset) if whole else most):
            episode = dataset[index]
            if len(episode) and self.key in episode and episode.id not in broken:
                self._check(episode, whole)
                checked += 1
        for (fault, remedy), ids in self.affected.items():
            where = f"in {len(ids)} of {checked} episodes checked ({_some(ids)})"
            self.problems.append(
                Problem("warning", f"{self.key} {fault} {where}.", remedy, self.key)
            )

    def _check(self, episode: Episode, whole: bool) -> None:
        column, looks = episode[self.key], spread(len(episode), _SAMPLED_STEPS)
        run = 1 if self.dataset.stills else max(_RUN_PIXELS // np.prod(column.shape[1:3]), 1)
        runs = (
            [(s, s + run) for s in range(0, len(episode), run)]
            if whole
            else [(s, s + 1) for s in looks]
        )
        thumbnails = []
        for start, stop in runs:
            try:
                frames = column[start:stop]
            except DataError as error:
                where = "" if self.dataset.stills else f"Episode {episode.id}, {self.key}: "
                self.problems.append(
                    Problem("error", f"{where}{error}", DROP_REMEDY, self.key, episode.id)
                )
                if self.dataset.stills:
                    continue
                return
            self.decoded += len(frames)
            thumbnails += [
                resize(frames[s - start], _THUMBNAIL) for s in looks if start <= s < stop
            ]
        if not thumbnails:
            return
        if fault := _deadness(np.stack(thumbnails), moving=not self.dataset.stills):
            remedy = "Check the camera, or leave it out with --read.cameras."
            self.affected[fault, remedy].append(episode.id)
        if (stored := _stored_frames(column)) not in (None, len(episode)):
            fault = "has more or fewer frames than there are steps"
            remedy = "Frames are matched by time. Check that the recorder dropped none."
            self.affected[fault, remedy].append(f"{episode.id}: {stored} for {len(episode)}")


def _deadness(thumbnails: np.ndarray, moving: bool) -> str:
    if thumbnails.max() <= _BLACK:
        return "is all black"
    if np.ptp(thumbnails, axis=(0, 1, 2)).max() <= _STILL:
        return "is frozen on one blank colour"
    if moving and len(thumbnails) > 2 and np.ptp(thumbnails, axis=0).max() <= _STILL:
        return "is frozen"
    return ""


def _stored_frames(column: Column) -> int | None:
    stored = column.stored if isinstance(column, Camera) else column
    return len(stored.span) if isinstance(stored, VideoColumn) else None


@dataclass
class Summary:
    """Each dimension of a key, over its finite values."""

    count: np.ndarray
    total: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, key: str) -> "Summary | None":
        summary = None
        for _, values in _readable(dataset, key):
            finite = np.isfinite(values)
            if summary is None:
                zeros = np.zeros(values.shape[1])
                summary = cls(zeros.copy(), zeros.copy(), zeros + np.inf, zeros - np.inf)
            if values.shape[1] == len(summary.count):
                summary.count += finite.sum(0)
                summary.total += values.sum(0, where=finite)
                summary.low = np.fmin(summary.low, values.min(0, where=finite, initial=np.inf))
                summary.high = np.fmax(summary.high, values.max(0, where=finite, initial=-np.inf))
        return summary

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.where(self.count, self.count, np.nan)

    @property
    def constant(self) -> list[int]:
        return np.flatnonzero((self.high - self.low < CONSTANT_RANGE) & (self.count > 0)).tolist()


def constant_dimensions(key: str, summary: Summary) -> Iterator[Problem]:
    if constant := summary.constant:
        yield Problem(
            "warning",
            f"{key} is constant in {len(constant)} of its {len(summary.count)} dimensions: "
            f"{_ranges(constant)}.",
            "Training leaves them unscaled. If they should move, check the recorder.",
            key,
        )


def stale_statistics(stated: Mapping[str, list[float]], actions: Summary) -> Iterator[Problem]:
    margin = 0.01 * (actions.high - actions.low) + CONSTANT_RANGE
    for name, true in (("mean", actions.mean), ("min", actions.low), ("max", actions.high)):
        values = np.array(stated.get(name, true))
        if values.shape == true.shape and (wrong := np.abs(values - true) > margin).any():
            at = wrong.argmax()
            yield Problem(
                "warning",
                f"The stored statistics are stale: the {name} of action dimension {at} is "
                f"{true[at]:.5g}, not {values[at]:.5g}.",
                "Training computes its own. Recompute them for other tools.",
            )
            return


def check_timestamps(dataset: Dataset) -> Iterator[Problem]:
    keys = dataset[0].keys() if dataset.episodes and not dataset.stills else []
    key = next((key for key in ("timestamp", "timestamps") if key in keys), None)
    if key is None or not dataset.fps:
        return
    drifts, late, backward, gaps = {}, {}, [], []
    for episode, values in _readable(dataset, key):
        periods = np.diff(values[:, 0]) * dataset.fps
        if not len(periods) or not np.isfinite(periods).all():
            continue
        if abs(periods.mean() - 1) > _DRIFT:
            drifts[episode.id] = periods.mean()
        if 0.5 < values[0, 0] * dataset.fps < 10:
            late[episode.id] = values[0, 0]
        if periods.min() <= 0:
            backward.append(episode.id)
        elif periods.max() > 1.9 * np.median(periods):
            gaps.append(episode.id)
    paired = "Frames are paired with rows by number, not by time."
    if drifts:
        worst = max(drifts.values(), key=lambda period: abs(period - 1))
        yield Problem(
            "warning",
            f"The timestamps drift from {dataset.fps:g} fps by up to {abs(worst - 1):.1%}, in "
            f"{_episodes(list(drifts))}.",
            f"{paired} If the timestamps are right, give the true rate with --read.fps.",
        )
    if late:
        start = max(late.values())
        message = f"The timestamps start at {start:.3g} s, not 0, in {_episodes(list(late))}."
        yield Problem("warning", message, f"{paired} Nothing needs mending.")
    for ids, fault in ((backward, "repeat or run backwards"), (gaps, "skip steps")):
        if ids:
            message = f"The timestamps {fault} in {_episodes(ids)}."
            yield Problem("warning", message, "Check the recorder, or use --pick.exclude.")


def _readable(dataset: Dataset, key: str) -> Iterator[tuple[Episode, np.ndarray]]:
    """Float64 (time, width) of each episode that has it. The survey reports the others."""
    for episode in dataset:
        try:
            values = np.asarray(episode[key][:], np.float64).reshape(len(episode), -1)
        except (DataError, ValueError):
            continue
        yield episode, values


def _ranges(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _episodes(ids: list[str]) -> str:
    return f"episode{'s' * (len(ids) > 1)} {_some(ids)}"


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:5]) + f" and {len(ids) - 5:,} more" * (len(ids) > 5)
