"""Opening an RLDS data set: its episodes, their instructions, and the keys to train on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from etude.data.columns import Columns, LazyColumn
from etude.data.episode import Column, Dataset, Episode
from etude.data.files.handles import Recent
from etude.data.files.images import decode_images, image_size
from etude.data.formats import shard_lists
from etude.data.formats.rlds import listing
from etude.data.formats.rlds.features import STEPS, Feature, parse_features
from etude.data.formats.rlds.shard import Shard
from etude.data.keys import INSTRUCTION_KEYS, find_action, find_cameras, find_state, words
from etude.data.problems import DROP_REMEDY, Problem, a_few, counted
from etude.data.read_config import ReadConfig
from etude.errors import BadSampleError, DataError
from etude.storage.checksums import digest
from etude.storage.remote import is_url, shown

_OBSERVATION = "observation/"
_AGAIN = "Copy or download it again."

Place = tuple[Shard, int, int]
"""The file, the record in it, and its steps."""


def detect(source: str) -> bool:
    return listing.locate(source) is not None


def read(source: str, options: ReadConfig) -> Dataset:
    folder, pattern = listing.locate(source) or (source, "")
    origin = f"{folder}/{listing.FEATURES}"
    features, skipped = parse_features(listing.load(origin), shown(origin))
    listed, notes = listing.list_files(folder, pattern)
    if skipped := [name.removeprefix(STEPS) for name in skipped if name.startswith(STEPS)]:
        notes.append(f"Depth images and values of varying shape are not read: {a_few(skipped)}.")
    shards, problems = _open_shards(folder, listed, features)

    store = _Store(features)
    episodes = [e for each, shard in shards.items() for e in store.episodes(each, shard, problems)]
    if not episodes:
        raise DataError(f"{shown(source)} holds no episodes. {problems[0] if problems else ''}")
    columns = dict(episodes[0].columns)
    observed = {
        k.removeprefix(_OBSERVATION): c for k, c in columns.items() if k.startswith(_OBSERVATION)
    }
    return Dataset(
        source=source,
        format="rlds",
        episodes=episodes,
        cameras=[key for key in find_cameras(columns) if "goal" not in words(key)],
        state_keys=[_OBSERVATION + key for key in find_state(observed)]
        or [key for key in columns if key == "observation" and not find_cameras(columns)],
        action_key=None if options.action else _action_key(columns),
        fingerprint=digest(
            shard_lists.fingerprint([s.file for s in shards.values()]), repr(features)
        ),
        problems=problems,
        notes=notes,
    )


def _action_key(columns: Mapping[str, Column]) -> str | None:
    # RT-1's `terminate_episode` marks the end, and moves nothing.
    key = find_action({k: c for k, c in columns.items() if "terminate" not in words(k)})
    parts = [
        part for part in (key or "").split("+") if part and not {"left", "right"} & {*words(part)}
    ]
    if len(whole := [part for part in parts if math.prod(columns[part].shape[1:]) >= 6]) > 1:
        raise DataError(
            f"Each of {', '.join(whole)} could command the arm. Choose with --read.action."
        )
    return key


def _open_shards(
    folder: str, listed: Sequence[listing.Listed], features: Mapping[str, Feature]
) -> tuple[dict[listing.Listed, Shard], list[Problem]]:
    places = {f"{folder}/{each.name}": each for each in listed}
    # People often download only the first files, and are told so once.
    present = [place for place in places if is_url(place) or listing.exists(place)]
    problems = []
    if absent := [places[place].name for place in sorted(places.keys() - set(present))]:
        share = f"{len(absent):,} of {counted(len(places), 'file')}"
        message = f"{shown(folder)} lacks {share}: {a_few(absent, 1)}."
        if not present:
            raise DataError(f"{message} Download them.")
        problems.append(Problem("error", message, f"Download them. {DROP_REMEDY}", None, absent[0]))
    files, faults = shard_lists.open_files(dict.fromkeys(present))
    shards = [Shard.of(file, features) for file in files]
    shard_lists.in_parallel(lambda shard: len(shard.load_entries()), shards, present)
    by_name = {each.name.rpartition("/")[2]: each for each in listed}
    return {
        by_name[shard.file.name.rpartition("/")[2]]: shard for shard in shards
    }, problems + faults


class _Store:
    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.features = features
        self.keys = [name.removeprefix(STEPS) for name in features if name.startswith(STEPS)]
        self.recent: Recent[Any] = Recent(128 * 2**20, _weight)
        self.sizes: dict[str, tuple[int, ...]] = {}
        texts = [name for name, f in features.items() if f.kind == "text" or _is_spelled(name, f)]
        named = [name for key in INSTRUCTION_KEYS for name in texts if _leaf(name) == key]
        named += [name for name in texts if "instruction" in words(_leaf(name))]
        self.instruction = next(iter(named), None)
        flags = (name for name, f in features.items() if f.kind == "tensor" and not f.shape)
        self.success = next((name for name in flags if "success" in words(_leaf(name))), None)

    def episodes(
        self, listed: listing.Listed, shard: Shard, problems: list[Problem]
    ) -> Iterator[Episode]:
        entries = shard.entries()
        lost = max(listed.count - len(entries), 0)
        for record, entry in enumerate(entries):
            id = f"{listed.split}/{listed.first + record}"
            if record >= listed.count:  # Its number would be that of an episode in the next file.
                id = f"{listed.name}/{record}"
            if entry.fault:
                is_last = lost and record == len(entries) - 1
                rest = (
                    f" The {counted(lost, 'record')} after it cannot be found." if is_last else ""
                )
                message = f"Record {record} of {shard.file} (episode {id}) {entry.fault}.{rest}"
                problems.append(Problem("error", message, _AGAIN, episode=id))
            elif entry.steps:
                yield self._episode(id, (shard, record, entry.steps))
            else:
                problems.append(Problem("warning", f"Episode {id} has no steps, and is left out."))
        if lost and not (entries and entries[-1].fault):
            message = (
                f"{shard.file} ends after {len(entries):,} of {counted(listed.count, 'record')}."
            )
            problems.append(Problem("error", message, _AGAIN, episode=listed.name))

    def names(self, place: Place) -> Sequence[str]:
        return self.keys

    def column(self, place: Place, key: str) -> Column:
        return _Steps(self, place, STEPS + key)

    def shape(self, place: Place, name: str) -> tuple[int, ...]:
        """Of one step. An image of undeclared size takes that of the first that is met."""
        feature = self.features[name]
        if feature.kind != "image":
            return feature.shape
        if min(feature.shape[:2]) < 0 and name not in self.sizes:
            self.sizes[name] = image_size(self.values(place, name)[0], _label(place, name))
        return (*self.sizes.get(name, feature.shape[:2]), 3)

    def values(self, place: Place, name: str) -> Any:
        """Decoded, except for images."""
        (shard, record, _), feature = place, self.features[name]

        def load() -> Any:
            try:
                values = shard.values(record, name)
                return values if feature.kind == "image" else feature.decode(values)
            except (ValueError, TypeError) as error:
                message = f"{_label(place, name)} does not match features.json ({error})."
                raise BadSampleError(message) from error

        return self.recent.get((shard.key, record, name), load)

    def _episode(self, id: str, place: Place) -> Episode:
        texts: list[str] = []
        task_key = None
        if name := self.instruction:
            values = self.values(place, name)
            is_text = values.dtype == object
            texts = [
                v if is_text else bytes(v[v > 0].astype(np.uint8)).decode(errors="replace")
                for v in values
            ]
            task_key = name.removeprefix(STEPS) if is_text and len({*texts} - {""}) > 1 else None
        success = bool(self.values(place, self.success).any()) if self.success else None
        task = next(filter(None, texts), "")
        return Episode(id, place[2], Columns(self, place), task, success=success, task_key=task_key)


class _Steps(LazyColumn):
    def __init__(self, store: _Store, place: Place, name: str) -> None:
        self.store, self.place, self.name = store, place, name
        self.shape = (place[2], *store.shape(place, name))
        self.dtype = np.dtype(store.features[name].dtype)

    def read(self, start: int, stop: int) -> np.ndarray:
        values = self.store.values(self.place, self.name)[start:stop]
        if isinstance(values, np.ndarray):
            return values.copy()
        labels = [f"Step {step} of {_label(self.place, self.name)}" for step in range(start, stop)]
        return decode_images(values, labels, (self.shape[1], self.shape[2]))


def _is_spelled(name: str, feature: Feature) -> bool:
    """Language Table keeps its instructions as UTF-8 codes, padded with zeros."""
    return _leaf(name) == "instruction" and feature.dtype == "int32" and len(feature.shape) == 1


def _leaf(name: str) -> str:
    return name.rpartition("/")[2]


def _label(place: Place, name: str) -> str:
    return f"{name} in record {place[1]} of {place[0].file}"


def _weight(values: Any) -> int:
    return 1000 + (values.nbytes if isinstance(values, np.ndarray) else sum(map(len, values)))
