"""What is odd about actions, states and timestamps, short of stopping a run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from etude.data.episode import Dataset, Episode
from etude.data.problems import Problem, a_few, counted
from etude.data.survey import CONSTANT_RANGE, numbers_of
from etude.errors import DataError

_DRIFT = 0.01
_QUANTILES = {"q01": 0.01, "q99": 0.99}
_MOST_STEPS_TO_SORT = 1_000_000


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
            f"{key} is constant in {len(constant)} of its "
            f"{counted(len(summary.count), 'dimension')}: {_ranges(constant)}.",
            "Training leaves them unscaled. If they should move, check the recorder.",
            key,
        )


def stale_statistics(stated: Mapping[str, list[float]], actions: Summary) -> Iterator[Problem]:
    margin = 0.01 * (actions.high - actions.low) + CONSTANT_RANGE
    for name, true in (("mean", actions.mean), ("min", actions.low), ("max", actions.high)):
        values = np.array(stated.get(name, np.nan))
        if values.shape == true.shape and (wrong := np.abs(values - true) > margin).any():
            at = wrong.argmax()
            yield Problem(
                "warning",
                f"The stored statistics are stale: the {name} of action dimension {at} is "
                f"{true[at]:.5g}, not {values[at]:.5g}.",
                "Training computes its own. Recompute them for other tools.",
            )
            return


def wrong_quantiles(dataset: Dataset, key: str, actions: Summary) -> Iterator[str]:
    """Only a note: LeRobot averages each episode's quantiles, so they are wrong in most sets."""
    stated = dataset.stated.get(key, {})
    shares = {
        name: q for name, q in _QUANTILES.items() if len(stated.get(name, [])) == len(actions.count)
    }
    if not shares or actions.count.max() > _MOST_STEPS_TO_SORT or not actions.count.all():
        return
    rows = [
        values for _, values in _readable(dataset, key) if values.shape[1] == len(actions.count)
    ]
    values = np.concatenate(rows)
    true = np.nanquantile(
        np.where(np.isfinite(values), values, np.nan), list(shares.values()), axis=0
    )
    errors = np.abs(true - [stated[name] for name in shares]) / (actions.high - actions.low + 1e-3)
    row, at = np.unravel_index(errors.argmax(), errors.shape)
    if errors[row, at] > 0.05:
        name = list(shares)[row]
        yield (
            f"The stored quantiles are off: {name} of action dimension {at} is "
            f"{true[row, at]:.5g}, not {stated[name][at]:.5g}. Training does not use them."
        )


def check_timestamps(dataset: Dataset) -> Iterator[Problem]:
    """The rate is judged by the median period, so that skipped steps are not called drift too."""
    keys = dataset[0].keys() if dataset.episodes and not dataset.stills else []
    key = next((key for key in ("timestamp", "timestamps") if key in keys), None)
    if key is None or not dataset.fps:
        return
    drifts, backward, gaps = {}, [], {}
    for episode, values in _readable(dataset, key):
        periods = np.diff(values[:, 0]) * dataset.fps
        if not len(periods) or not np.isfinite(periods).all():
            continue
        if periods.min() <= 0:
            backward.append(episode.id)
            continue
        usual = np.median(periods)
        if periods.max() > 1.9 * usual:
            gaps[episode.id] = periods.max() / dataset.fps
        if (drift := min(abs(usual - 1), abs(periods.mean() - 1))) > _DRIFT:
            drifts[episode.id] = drift
    if drifts:
        yield Problem(
            "warning",
            f"The timestamps drift from {dataset.fps:g} fps by up to {max(drifts.values()):.1%}, "
            f"in {_episodes(list(drifts))}.",
            "If they are right, give the true rate with --read.fps.",
        )
    if gaps:
        yield Problem(
            "warning",
            f"The timestamps skip steps, for up to {max(gaps.values()):.2g} s, in "
            f"{_episodes(list(gaps))}.",
            "Frames stay paired with rows, but motion looks faster there. Check the recorder.",
        )
    if backward:
        message = f"The timestamps repeat or run backwards in {_episodes(backward)}."
        yield Problem("warning", message, "Check the recorder's clock.")


def _readable(dataset: Dataset, key: str) -> Iterator[tuple[Episode, np.ndarray]]:
    """Float64 (time, width) of each episode that has it. The survey reports the others."""
    for episode in dataset:
        try:
            values = numbers_of(episode, key).astype(np.float64)
        except (DataError, ValueError):
            continue
        yield episode, values


def _ranges(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _episodes(ids: list[str]) -> str:
    return f"episode {ids[0]}" if len(ids) == 1 else f"episodes {a_few(ids, 5)}"
