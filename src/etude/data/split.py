"""From a run's config to its training and held-out episodes."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict

import numpy as np

from etude.data.checks import EVERYTHING, Use, keys_for, sound_episodes
from etude.data.compatibility import check_alike
from etude.data.config import DataConfig, PickConfig
from etude.data.corpus import Corpus as Corpus
from etude.data.corpus import subset
from etude.data.episode import Dataset
from etude.data.formats import open_dataset
from etude.data.holdout import episode_digests, held_by_content, held_by_id, units
from etude.data.idle import without_idle
from etude.data.problems import a_few, counted
from etude.errors import ConfigError, DataError, suggest
from etude.storage.checksums import digest
from etude.storage.home import expanded

log = logging.getLogger(__name__)


class SplitRecord(TypedDict):
    """What a run and its models store of the split. See `episode_digests`."""

    trained: str
    """The training episodes' digests, between spaces."""
    held_out: list[dict[str, str]]
    """For each of `data + val_data`, the digests of its held-out episodes by id."""


@dataclass(frozen=True)
class Split:
    train: Corpus
    val: Corpus | None
    """Has no weights, so that each held-out example counts once."""
    record: SplitRecord

    @property
    def fingerprint(self) -> str:
        return digest(self.train.fingerprint, self.val and self.val.fingerprint)

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """What a run compares on resume. None of it changes when the data is moved or copied."""
        each = (dataset.fingerprint for dataset in self.train.datasets)
        checksums = (dataset.files.checksum() for dataset in self.datasets)
        return {"data": " ".join([self.fingerprint, *each]), "data's content": digest(*checksums)}

    @property
    def datasets(self) -> list[Dataset]:
        return [*self.train.datasets, *(self.val.datasets if self.val else ())]

    def at_rate(self, fps: float | None) -> "Split":
        val = self.val.at_rate(fps) if self.val else None
        return replace(self, train=self.train.at_rate(fps), val=val)


def open_split(
    config: DataConfig, uses: Collection[Use] = EVERYTHING, *, skip_bad: bool = False
) -> Split:
    """Open, check and divide a run's data.

    Args:
        uses: What the model reads. Faults in other keys stop nothing.
        skip_bad: Whether unreadable examples will be replaced.
    """
    train, val, trained, seen = [], [], [], set[str]()
    held_digests: list[dict[str, str]] = [{} for _ in (*config.data, *config.val_data)]
    fraction = 0 if config.val_data else config.val_fraction
    for number in [*_drawn(config), *range(len(config.data), len(held_digests))]:
        dataset, picked = _open(config, number, uses, skip_bad)
        digests, (_, pick) = episode_digests(dataset), config.settings_of(number)
        examples = config.examples_in(dataset, digests)
        if number < len(config.data):
            if config.split_by == "id":
                is_held = held_by_id(list(units(dataset)), picked, fraction)
            else:
                is_held = held_by_content(dataset, examples, picked, fraction)
            held = np.flatnonzero(is_held)
            kept = _first_per_task(dataset, picked & ~is_held, pick.per_task)
            own = subset(dataset, kept)
            train.append(without_idle(own) if pick.trim_idle else own)
            trained += [digests[index] for index in kept.tolist()]
            seen.update(examples[index] for index in kept.tolist())
            if fraction and not len(held):
                log.warning(f"{dataset.source} is too small to divide, so nothing is held out.")
            log.info(_summary(dataset, uses, f"{len(kept):,} to train on, {len(held):,} held out"))
        else:
            if not config.include_trained:
                picked = _unseen(dataset, examples, picked, seen)
            held = _first_per_task(dataset, picked, pick.per_task)
            log.info(_summary(dataset, uses, f"{len(held):,} to validate on"))
        held_digests[number] = {dataset[index].id: digests[index] for index in held.tolist()}
        val += [subset(dataset, held)] if len(held) else []
    if not config.allow_mismatch:
        compared = [*train, *val] if config.val_data else train
        for use in (use for use in uses if use in ("actions", "state")):
            check_alike(compared, [keys_for(dataset, use) for dataset in compared], use)
    return Split(
        _weighted(train, config, skip_bad),
        Corpus(val, (), config.shuffle_window, skip_bad) if val else None,
        SplitRecord(trained=" ".join(trained), held_out=held_digests),
    )


def open_held_out(
    config: DataConfig, record: SplitRecord, uses: Collection[Use], *, skip_bad: bool = False
) -> Corpus:
    """The very episodes that a run held out, from data that may have moved or grown since."""
    datasets = []
    for number, stored in enumerate(record["held_out"]):
        if not stored:
            continue
        dataset = _read(config, number)
        picked = np.fromiter((episode.id in stored for episode in dataset), bool, len(dataset))
        datasets.append(held := subset(dataset, np.flatnonzero(picked)))
        found = dict(zip((episode.id for episode in held), episode_digests(held), strict=True))
        if lost := [name for name in stored if found.get(name) != stored[name]]:
            raise DataError(
                f"{dataset.source} is not what the model was trained on: it no longer has the "
                f"held-out {a_few(lost)}, or has changed around them."
            )
        pick = PickConfig(episodes=tuple(stored))
        sound_episodes(dataset, picked, uses, pick, skip=skip_bad)
    return Corpus(datasets, (), config.shuffle_window, skip_bad)


def without_trained(corpus: Corpus, record: SplitRecord, own_sources: Sequence[str]) -> Corpus:
    """Leave out what a run trained on. `own_sources` are the places where its data lay."""
    trained, datasets = {*record["trained"].split()}, []
    known = trained.union(*(held.values() for held in record["held_out"]))
    for dataset in corpus.datasets:
        digests = episode_digests(dataset)
        if known.isdisjoint(digests) and _place(dataset.source) in map(_place, own_sources):
            raise DataError(
                f"{dataset.source} has changed since the model was trained on it, so which "
                "episodes it saw is unknown. To score all of them, add --include-trained."
            )
        picked = _unseen(dataset, digests, np.ones(len(dataset), bool), trained)
        datasets.append(subset(dataset, np.flatnonzero(picked)))
    return replace(corpus, datasets=datasets)


def open_corpus(
    config: DataConfig, uses: Collection[Use] = EVERYTHING, *, skip_bad: bool = False
) -> Corpus:
    """All that a config picks from its `data`, with nothing held out."""
    datasets = [_whole(config, number, uses, skip_bad) for number in _drawn(config)]
    return _weighted(datasets, config, skip_bad)


def _place(source: str) -> Path:
    return expanded(source).resolve()


def _unseen(
    dataset: Dataset, digests: Sequence[str], picked: np.ndarray, trained: Collection[str]
) -> np.ndarray:
    unseen = picked & np.fromiter((each not in trained for each in digests), bool, len(digests))
    if not unseen.any():
        raise DataError(
            f"Every episode of {dataset.source} is also training data, so its figures would not "
            "be held-out ones. Name other data, or add --include-trained."
        )
    if count := int(picked.sum() - unseen.sum()):
        log.info(f"Leaving out {counted(count, 'training episode')} in {dataset.source}")
    return unseen


def _drawn(config: DataConfig) -> list[int]:
    if not config.data:
        raise ConfigError("There is no data. Name a data set with --data.")
    if len(config.sources) > (count := len(config.data) + len(config.val_data)):
        raise ConfigError(
            f"--sources has {len(config.sources)} entries for {counted(count, 'data set')}."
        )
    weights = config.weights or [1] * len(config.data)
    return [number for number, weight in enumerate(weights) if weight]


def _weighted(datasets: list[Dataset], config: DataConfig, skip_bad: bool) -> Corpus:
    weights = [weight for weight in config.weights if weight]
    return Corpus(datasets, weights, config.shuffle_window, skip_bad)


def _read(config: DataConfig, number: int) -> Dataset:
    source = (*config.data, *config.val_data)[number]
    return open_dataset(config.location(source), config.settings_of(number)[0])


def _open(
    config: DataConfig, number: int, uses: Collection[Use], skip_bad: bool
) -> tuple[Dataset, np.ndarray]:
    dataset, pick = _read(config, number), config.settings_of(number)[1]
    for note in dataset.notes:
        log.info(note)
    picked = _picked(dataset, pick)
    picked = sound_episodes(dataset, picked, uses, pick, skip=skip_bad)
    if not picked.any():
        raise DataError(
            f"No episode of {dataset.source} is left to use, out of {len(dataset):,}. "
            "Check the --pick flags, and what `etude inspect` says."
        )
    return dataset, picked


def _whole(config: DataConfig, number: int, uses: Collection[Use], skip_bad: bool) -> Dataset:
    dataset, picked = _open(config, number, uses, skip_bad)
    return subset(dataset, _first_per_task(dataset, picked, config.settings_of(number)[1].per_task))


def _picked(dataset: Dataset, pick: PickConfig) -> np.ndarray:
    only, never = set(pick.episodes), set(pick.exclude)
    if only or never:
        ids = [episode.id for episode in dataset]
        if unknown := (only | never) - {*ids, *(problem.episode for problem in dataset.problems)}:
            raise ConfigError(
                f"{dataset.source} has no episode {min(unknown)!r}. Its ids are {a_few(ids, 5)}."
                + " Separate them by spaces." * ("," in min(unknown))
            )
    if pick.mask is not None and pick.mask not in dataset.masks:
        hint = suggest(pick.mask, dataset.masks) if dataset.masks else "It has no masks."
        raise ConfigError(f"{dataset.source} has no mask {pick.mask!r}. {hint}")
    if pick.successes and all(episode.success is None for episode in dataset):
        raise ConfigError(f"{dataset.source} does not mark successes. Leave out --pick.successes.")
    masked = set(dataset.masks[pick.mask]) if pick.mask is not None else None
    wanted = (
        len(episode) > 0
        and episode.id not in never
        and (not only or episode.id in only)
        and (masked is None or episode.id in masked)
        and (not pick.successes or bool(episode.success))
        for episode in dataset
    )
    return np.fromiter(wanted, bool, len(dataset))


def _first_per_task(dataset: Dataset, chosen: np.ndarray, limit: int | None) -> np.ndarray:
    indices = np.flatnonzero(chosen)
    if limit is None or dataset.stills:  # Images in a mixture have no tasks.
        return indices
    seen: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return np.array([i for i in indices.tolist() if next(seen[dataset[i].task]) < limit])


def _summary(dataset: Dataset, uses: Collection[Use], counts: str) -> str:
    chosen = {use: ", ".join(keys_for(dataset, use)) for use in uses}
    keys = "".join(f"; {use}: {names}" for use, names in chosen.items() if names)
    unit = "groups of images" if dataset.stills else "episodes"
    return f"{dataset.source} ({dataset.format}) {unit}: {counts}{keys}"
