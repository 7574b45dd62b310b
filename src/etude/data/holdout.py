"""Which episodes are held out, and the digests by which a run knows them again."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from xxhash import xxh3_64_hexdigest

from etude.data.cached import id_hash
from etude.data.episode import Dataset, Episode
from etude.data.shards import Sharded, shard_name
from etude.data.survey import numbers_of
from etude.errors import DataError
from etude.storage.checksums import digest

_SLACK = 0.2
"""How far the number of held-out episodes may be from the asked one, as a share of it."""
_MANY_SHARDS = 100
_FEW_STEPS = 8
_DIGEST_LENGTH = 12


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


def units(dataset: Dataset) -> Iterator[str]:
    """For each episode, the name of what goes to one side as a whole."""
    if isinstance(dataset, Sharded) and len(dataset.shards) > _MANY_SHARDS:
        # Otherwise every validation would fetch every shard.
        return map(shard_name, dataset)
    return (episode.group or episode.id for episode in dataset)


def held_by_id(names: Sequence[str], picked: np.ndarray, fraction: float) -> np.ndarray:
    """Bool (episodes,), given each episode's unit."""
    # Dividing the whole set first keeps an episode on its side, whatever each stage picks.
    hashes = np.fromiter(map(id_hash, names), np.uint64)
    held = held_out(hashes, fraction) & picked
    if held.sum() in (0, picked.sum()):
        held[picked] = held_out(hashes[picked], fraction)
    return held


def held_by_content(
    dataset: Dataset, digests: Sequence[str], picked: np.ndarray, fraction: float
) -> np.ndarray:
    """As by id, but copies stay together, and the next in line replaces an unsuitable unit.

    That is one that training cannot spare, as the last of its task, or a false start of few steps.
    """
    names = _with_copies_joined(list(units(dataset)), digests)
    held = held_by_id(names, picked, fraction)
    if dataset.stills or not held.any():
        return held
    indices, tasks, lengths = np.flatnonzero(picked).tolist(), {}, {}
    members = defaultdict(list)
    for index in indices:
        tasks[index], lengths[index] = (episode := dataset[index]).task, len(episode)
        members[names[index]].append(index)
    left, shortest = Counter(tasks.values()), min(_FEW_STEPS, np.median([*lengths.values()]) / 2)
    chosen, wanted = list[list[int]](), len({names[index] for index in np.flatnonzero(held)})
    for name in sorted(members, key=id_hash):
        taken = Counter(tasks[index] for index in members[name])
        is_spare = all(left[task] > count for task, count in taken.items())
        if len(chosen) < wanted and is_spare and max(lengths[i] for i in members[name]) >= shortest:
            chosen.append(members[name])
            left.subtract(taken)
    if 2 * len(chosen) < wanted:  # Nearly every episode has an instruction of its own.
        return held
    return np.isin(np.arange(len(held)), np.concatenate(chosen))


def episode_digests(dataset: Dataset) -> list[str]:
    """One for each episode, of its actions and states: the same in a copied or grown data set.

    An episode that those do not tell from others is known only within this very data set.
    """
    keys = [*filter(None, [dataset.action_key]), *dataset.state_keys]
    if dataset.stills or (isinstance(dataset, Sharded) and dataset.remote):
        keys = []
    return [
        (_numbers_digest(episode, keys) or digest(dataset.fingerprint, episode.id))[:_DIGEST_LENGTH]
        for episode in dataset
    ]


def _numbers_digest(episode: Episode, keys: Sequence[str]) -> str:
    with suppress(DataError):  # A model that reads these keys is told of it elsewhere.
        parts = [numbers_of(episode, key) for key in keys if len(episode)]
        # Constants, and a few discrete actions, are the same in unrelated episodes.
        if any(part.dtype.kind == "f" and (part != part[0]).any() for part in parts):
            return xxh3_64_hexdigest(np.hstack(parts).astype(np.float32).tobytes())
    return ""


def _with_copies_joined(names: list[str], digests: Sequence[str]) -> list[str]:
    firsts: dict[str, str] = {}
    joined: dict[str, str] = {}

    def root(name: str) -> str:
        while name in joined:
            name = joined[name]
        return name

    for name, content in zip(names, digests, strict=True):
        if (first := root(firsts.setdefault(content, name))) != root(name):
            joined[root(name)] = first
    roots = list(map(root, names))
    # If all are alike, the arm replays one motion, and it is the scenes that differ.
    return roots if len({*roots}) > 1 else names
