"""From a run's config to its training and held-out episodes."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from etude.data.cached import id_hash
from etude.data.checks import EVERYTHING, Use, keys_for, sound_episodes
from etude.data.config import DataConfig, PickConfig
from etude.data.corpus import Corpus as Corpus
from etude.data.corpus import subset
from etude.data.episode import Dataset
from etude.data.formats import open_dataset
from etude.data.problems import a_few, counted
from etude.data.shards import Sharded, shard_name
from etude.errors import ConfigError, DataError, suggest
from etude.storage.checksums import digest

log = logging.getLogger(__name__)

_SLACK = 0.2
"""How far the number of held-out episodes may be from the asked one, as a share of it."""
_MANY_SHARDS = 100


@dataclass(frozen=True)
class Split:
    train: Corpus
    val: Corpus | None
    """Has no weights, so that each held-out example counts once."""

    @property
    def fingerprint(self) -> str:
        return digest(self.train.fingerprint, self.val and self.val.fingerprint)

    @property
    def datasets(self) -> list[Dataset]:
        return [*self.train.datasets, *(self.val.datasets if self.val else ())]

    def at_rate(self, fps: float | None) -> "Split":
        return Split(self.train.at_rate(fps), self.val.at_rate(fps) if self.val else None)


def open_split(
    config: DataConfig, uses: Collection[Use] = EVERYTHING, *, skip_bad: bool = False
) -> Split:
    """Open, check and divide a run's data.

    Args:
        uses: What the model reads. Faults in other keys stop nothing.
        skip_bad: Whether unreadable examples will be replaced.
    """
    train, val = [], []
    for number in _drawn(config):
        dataset, picked = _open(config, number, uses, skip_bad)
        held = _held_among(dataset, picked, 0 if config.val_data else config.val_fraction)
        kept = _first_per_task(dataset, picked & ~held, config.settings_of(number)[1].per_task)
        train.append(subset(dataset, kept))
        if held.any():
            val.append(subset(dataset, np.flatnonzero(held)))
        elif config.val_fraction and not config.val_data:
            log.warning(f"{dataset.source} is too small to divide, so nothing is held out.")
        log.info(_summary(train[-1], uses, f"{len(kept):,} to train on, {held.sum():,} held out"))
    for number in range(len(config.data), len(config.data) + len(config.val_data)):
        val.append(_whole(config, number, uses, skip_bad))
        log.info(_summary(val[-1], uses, f"{len(val[-1]):,} to validate on"))
        _warn_of_overlap(train, val[-1])
    held_corpus = Corpus(val, (), config.shuffle_window, skip_bad) if val else None
    return Split(_weighted(train, config, skip_bad), held_corpus)


def open_corpus(
    config: DataConfig, uses: Collection[Use] = EVERYTHING, *, skip_bad: bool = False
) -> Corpus:
    """All that a config picks from its `data`, with nothing held out."""
    datasets = [_whole(config, number, uses, skip_bad) for number in _drawn(config)]
    return _weighted(datasets, config, skip_bad)


def held_out(hashes: np.ndarray, fraction: float) -> np.ndarray:
    """Which episodes to hold out, as bools, given the `id_hash` of each.

    They are those whose hash falls in the lowest `fraction` of its range, whatever other episodes
    exist. Only if that count is far from the asked share, as it can be in a small set, does the
    threshold move.
    """
    distinct = np.unique(hashes)
    if fraction == 0 or len(distinct) < 2:
        return np.zeros(len(hashes), bool)
    asked = fraction * len(distinct)
    count = np.count_nonzero(distinct < fraction * 2.0**64)
    count = np.clip(count, round(asked * (1 - _SLACK)), round(asked * (1 + _SLACK)))
    return hashes <= distinct[np.clip(count, 1, len(distinct) - 1) - 1]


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


def _open(
    config: DataConfig, number: int, uses: Collection[Use], skip_bad: bool
) -> tuple[Dataset, np.ndarray]:
    read, pick = config.settings_of(number)
    dataset = open_dataset((*config.data, *config.val_data)[number], read, views="views" in uses)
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


def _held_among(dataset: Dataset, picked: np.ndarray, fraction: float) -> np.ndarray:
    # Dividing the whole set first keeps an episode on its side, whatever each stage picks.
    hashes = np.fromiter(map(id_hash, units(dataset)), np.uint64)
    held = held_out(hashes, fraction) & picked
    if held.sum() in (0, picked.sum()):
        held[picked] = held_out(hashes[picked], fraction)
    return held


def units(dataset: Dataset) -> Iterator[str]:
    """For each episode, the name of what goes to one side as a whole."""
    if isinstance(dataset, Sharded) and len(dataset.shards) > _MANY_SHARDS:
        # Otherwise every validation would fetch every shard.
        return map(shard_name, dataset)
    return (episode.group or episode.id for episode in dataset)


def _first_per_task(dataset: Dataset, chosen: np.ndarray, limit: int | None) -> np.ndarray:
    places = np.flatnonzero(chosen)
    if limit is None or dataset.stills:  # Pictures in a mixture have no tasks.
        return places
    seen: Counter[str] = Counter()
    kept = []
    for place in places.tolist():
        task = dataset[place].task
        seen[task] += 1
        if seen[task] <= limit:
            kept.append(place)
    return np.array(kept)


def _summary(dataset: Dataset, uses: Collection[Use], counts: str) -> str:
    chosen = {use: ", ".join(keys_for(dataset, use)) for use in uses}
    keys = "".join(f"; {use}: {names}" for use, names in chosen.items() if names)
    unit = "groups of images" if dataset.stills else "episodes"
    return f"{dataset.source} ({dataset.format}) {unit}: {counts}{keys}"


def _warn_of_overlap(train: list[Dataset], val: Dataset) -> None:
    same = (dataset for dataset in train if dataset.fingerprint == val.fingerprint)
    trained = {episode.id for dataset in same for episode in dataset}
    if count := sum(episode.id in trained for episode in val):
        log.warning(
            f"--val-data {val.source} has {counted(count, 'episode')} also trained on, so its "
            "figures are not held-out ones."
        )
