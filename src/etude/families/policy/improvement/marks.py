"""Which recorded actions are worth cloning: those of successes, and a person's corrections."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from etude.data.corpus import Corpus, subset
from etude.data.episode import Dataset, Episode
from etude.data.formats import open_dataset
from etude.data.label_files import read_labels
from etude.data.problems import a_few, counted
from etude.errors import ConfigError, DataError
from etude.families.policy.improvement.config import WHOLE_LABELS, ImproveConfig

log = logging.getLogger(__name__)

INTERVENTION = "intervention"
"""LeRobot's column, which is true at the steps where a person had taken over."""
_LABELS = (
    "Give --labels, with a CSV file of `episode` and `success`, or `none`, for each of --data."
)


class Marks:
    """A data set without any is taken for demonstrations."""

    def __init__(self, config: ImproveConfig) -> None:
        sources = (*config.data, *config.val_data)
        if config.labels and len(config.labels) not in (len(config.data), len(sources)):
            raise ConfigError(
                f"--labels has {counted(len(config.labels), 'value')} for "
                f"{counted(len(sources), 'data set')}. Give one for each, or `none` for one that "
                "needs none."
            )
        self.labels: dict[str, Mapping[str, bool]] = {}
        self.marked: set[str] = set()
        for number, source in enumerate(sources):
            # Opened anew, since a file may label episodes that --pick leaves out.
            whole = open_dataset(config.location(source), config.settings_of(number)[0])
            label = config.labels[number] if number < len(config.labels) else "none"
            labels = self.labels[whole.source] = _labels(label, [episode.id for episode in whole])
            if labels or any(e.success is not None or INTERVENTION in e for e in whole):
                self.marked.add(whole.source)

    def outcomes(self, dataset: Dataset) -> list[bool | None]:
        if dataset.source not in self.marked:
            return [True] * len(dataset)
        return [self.labels[dataset.source].get(e.id, e.success) for e in dataset]

    def cloned(self, dataset: Dataset) -> list[np.ndarray]:
        """For each episode, bool (steps,)."""
        return list(map(_cloned, dataset, self.outcomes(dataset)))

    def successes(self, corpus: Corpus | None) -> Corpus | None:
        """The episodes that are cloned whole, if there are any."""
        datasets = [
            subset(dataset, whole)
            for dataset in (corpus.datasets if corpus else ())
            if len(whole := np.flatnonzero([steps.all() for steps in self.cloned(dataset)]))
        ]
        return replace(corpus, datasets=datasets) if corpus and datasets else None

    def check(self, datasets: Sequence[Dataset]) -> None:
        """Refuse data from which there is nothing to learn but what imitation does."""
        names = a_few([dataset.source for dataset in datasets])
        if not any(dataset.source in self.marked for dataset in datasets):
            raise DataError(f"Nothing in {names} says which episodes succeeded. {_LABELS}")
        failures = any(False in self.outcomes(dataset) for dataset in datasets)
        if not failures and not any(_taken_over(e).any() for data in datasets for e in data):
            raise DataError(
                f"No episode to train on in {names} is marked as a failure, or has an "
                "intervention. Add the policy's own attempts to --data, failures included, as from "
                f"`etude collect episodes --policy`. If they are there: {_LABELS}"
            )
        if not any(steps.any() for dataset in datasets for steps in self.cloned(dataset)):
            raise DataError(
                f"No episode to train on in {names} succeeded. Add the demonstrations to --data. "
                "If they are there, give `all-succeeded` for them in --labels."
            )

    def announce(self, dataset: Dataset) -> None:
        if dataset.source not in self.marked:
            log.info(f"{dataset.source} has no marks, so it is taken for demonstrations.")
            return
        outcomes, human = self.outcomes(dataset), sum(_taken_over(e).sum() for e in dataset)
        found = f"{outcomes.count(True):,} succeeded, {outcomes.count(False):,} failed"
        if unknown := outcomes.count(None):
            found += f", and {unknown:,} without a mark count as failures"
        log.info(f"{dataset.source}: {found}" + f"; a person took {human:,} steps" * bool(human))
        if True not in outcomes and not human:
            log.warning(
                f"Nothing in {dataset.source} succeeded. If it holds demonstrations, give "
                "`all-succeeded` for it in --labels."
            )


def _labels(label: str, ids: Sequence[str]) -> dict[str, bool]:
    if label not in WHOLE_LABELS:
        return read_labels(Path(label), ids)
    return {} if (outcome := WHOLE_LABELS[label]) is None else dict.fromkeys(ids, outcome)


def _cloned(episode: Episode, succeeded: bool | None) -> np.ndarray:
    """A success is no credit to what the policy did before a person had to take over."""
    human = _taken_over(episode)
    needs_help = np.logical_or.accumulate(human[::-1])[::-1]
    return human | (bool(succeeded) & ~needs_help)


def _taken_over(episode: Episode) -> np.ndarray:
    if INTERVENTION not in episode:
        return np.zeros(len(episode), bool)
    marks = np.asarray(episode[INTERVENTION][:])
    if marks.dtype.kind not in "biuf" or marks.size != len(episode):
        raise DataError(
            f"{INTERVENTION} of episode {episode.id} must be true or false at each step, not "
            f"{marks.dtype} {marks.shape[1:]}. Give it another name with --read.rename."
        )
    return marks.reshape(-1) > 0
