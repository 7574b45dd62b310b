"""What a policy takes from its data and from --init: cameras, state, actions and tasks."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os.path import commonprefix

import numpy as np

from etude.data.cached import state_of
from etude.data.episode import Dataset, Episode
from etude.data.keys import full_name
from etude.data.split import Split
from etude.errors import ConfigError, DataError, suggest
from etude.families.family import Origin
from etude.families.inputs import cameras_in, state_keys_in
from etude.families.policy.config import CameraSpec, PolicyConfig, PolicySpec
from etude.families.policy.tasks import plain_name
from etude.families.policy.text import embed_texts
from etude.families.skills import shapes as chunk_shapes
from etude.families.skills.angles import find_wraps
from etude.families.skills.config import SkillsSpec

_SHORTEST_SIDE = 8
_ENOUGH_DROPOUT = 0.25
_ANY_TASK = "Pick it up."
"""Embedded before training, so that an encoder that cannot do so is refused at once."""


def policy_spec(config: PolicyConfig, split: Split, origin: Origin) -> PolicySpec:
    """It lacks its skills while they are still to be trained."""
    if origin.checkpoint:  # Whatever a later release would make of the data.
        return origin.checkpoint.spec(PolicySpec)
    start = origin.init.spec(PolicySpec) if origin.init else None
    skills = origin.parent.spec if origin.parent else None
    fps = (start and start.fps) or (skills and skills.fps) or split.train.fps
    split = split.at_rate(fps)
    datasets = split.datasets
    if start:
        spec = _continued_spec(config, datasets[0], start)
    else:
        spec = _new_spec(config, datasets[0], skills)
    needs_history = spec.senses.history > 1 and config.augment.history_dropout < _ENOUGH_DROPOUT
    spec = replace(spec, fps=fps, subtasks=True, needs_history=needs_history)
    spec = _with_tasks(spec, split)
    check_suits(datasets, spec)
    for dataset in split.train.datasets if spec.state else ():
        _check_commands(dataset, spec)
    if spec.chunk.state and list(spec.chunk.state.items()) != list(spec.state.items()):
        raise DataError(
            f"The skills are relative to the state {spec.chunk.state}, but the policy would read "
            f"{spec.state}. Give both the same --read.state."
        )
    return spec


def tasks_in(datasets: Iterable[Dataset], spec: PolicySpec) -> tuple[str, ...]:
    """In the order that they appear."""
    tasks: dict[str, str] = {}
    for task in dict.fromkeys(t for data in datasets for e in data for t in _tasks_of(e, spec)):
        tasks.setdefault(plain_name(task), task)
    return tuple(tasks.values())


def _with_tasks(spec: PolicySpec, split: Split) -> PolicySpec:
    """It offers only what it is trained on, unless a text encoder may let it do more."""
    tasks, every = tasks_in(split.train.datasets, spec), tasks_in(split.datasets, spec)
    if spec.text_encoder and len(tasks) > 1:
        tasks = every
    known, ordered = {*map(plain_name, tasks)}, sorted(tasks)

    def most_alike(task: str) -> str:
        index = bisect(ordered, task)
        neighbours = ordered[max(index - 1, 0) : index + 1]
        return max(neighbours, key=lambda other: len(commonprefix([task, other])))  # noqa: RUF071

    forgotten = tuple(t for t in (*spec.forgotten, *spec.tasks) if plain_name(t) not in known)
    stand_ins = {plain_name(task): most_alike(task) for task in every[len(tasks) :]}
    return replace(spec, tasks=tasks, forgotten=forgotten, stand_ins=stand_ins)


def _tasks_of(episode: Episode, spec: PolicySpec) -> Iterable[str]:
    return dict.fromkeys(episode.tasks) if spec.subtasks and episode.task_key else [episode.task]


def check_suits(datasets: Sequence[Dataset], spec: PolicySpec) -> None:
    chunk_shapes.check_suits(datasets, spec.chunk)
    for dataset in datasets:
        state_keys_in(dataset, spec.state)
        cameras_in(dataset, list(spec.cameras))


def _check_commands(dataset: Dataset, spec: PolicySpec) -> None:
    sample, keys = chunk_shapes.sample_of(dataset, 16), state_keys_in(dataset, spec.state)
    actions = np.concatenate([episode.actions for episode in sample])
    states = np.concatenate([state_of(episode, keys) for episode in sample])
    copies = []
    for action in actions.T:
        # A command, too, equals the state while it stands still.
        if len(steps := 1 + np.flatnonzero(np.diff(action))[:512]) > len(sample):
            moved = np.abs(action[steps] - action[steps - 1])[:, None]
            is_equal = np.abs(states[steps] - action[steps, None]) < 0.01 * moved
            copies.append(is_equal.mean(axis=0).max() > 0.9)
    if 2 * sum(copies) > len(copies):
        raise DataError(
            f"The actions of {dataset.source} are a copy of the same step's state, so a policy "
            "would learn to stay where it is. Add --read.action-offset 1, for the next step's."
        )


def _continued_spec(config: PolicyConfig, dataset: Dataset, start: PolicySpec) -> PolicySpec:
    """Observations will come as the new data holds them."""
    if config.cameras and _chosen_cameras(config, dataset) != list(start.cameras):
        seen = ", ".join(start.cameras) or "no camera"
        raise ConfigError(f"--init sees {seen}, and that cannot change. Leave out --cameras.")
    rename = start.rename | config.settings_of(0)[0].rename
    parts = {name: getattr(config, name) for name in ("network", "senses", "acting")}
    return replace(start, flip=dataset.flip, rename=rename, **parts)


def _new_spec(config: PolicyConfig, dataset: Dataset, skills: SkillsSpec | None) -> PolicySpec:
    chunk = skills.chunk if skills else chunk_shapes.chunk_spec(config.chunking, dataset)
    cameras = {key: _camera(config, dataset, key) for key in _chosen_cameras(config, dataset)}
    if not cameras and not dataset.state_keys:
        raise DataError(
            f"The policy would see nothing of {dataset.source}. Name --cameras, or the keys of "
            "its state with --read.state. `etude inspect` lists them."
        )
    encoder, keys = config.text_encoder, dataset.state_keys
    states = [state_of(each, keys) for each in chunk_shapes.sample_of(dataset)] if keys else []
    return PolicySpec(
        network=config.network,
        senses=config.senses,
        acting=config.acting,
        chunk=chunk,
        skills=skills,
        cameras=cameras,
        state=dataset.state_widths,
        state_wraps=find_wraps(states) if states else (),
        tasks=(),
        text_encoder=encoder,
        text_width=embed_texts(encoder, [_ANY_TASK]).shape[1] if encoder else 0,
        flip=dataset.flip,
        rename=config.settings_of(0)[0].rename,
    )


def _chosen_cameras(config: PolicyConfig, dataset: Dataset) -> list[str]:
    if config.cameras in ((), ("all",), ("none",)):
        return [] if config.cameras == ("none",) else dataset.cameras
    cameras = [full_name(camera, dataset.cameras) for camera in config.cameras]
    for camera in cameras:
        if camera not in dataset.cameras:
            hint = suggest(camera, ["none", *dataset.cameras])
            raise ConfigError(f"{dataset.source} has no camera {camera!r}. {hint}")
    return cameras


def _camera(config: PolicyConfig, dataset: Dataset, key: str) -> CameraSpec:
    height, width = dataset[0][key].shape[1:3]
    factor = min(1.0, config.senses.image_size / max(height, width))
    rows, columns = (max(round(side * factor), _SHORTEST_SIDE) for side in (height, width))
    return CameraSpec(size=(rows, columns), source=(height, width))
