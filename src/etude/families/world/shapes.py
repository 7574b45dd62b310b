"""What a world model's spec takes from its data, and whether other data suits it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.corpus import Corpus
from etude.data.episode import Dataset
from etude.data.formats import open_dataset
from etude.data.keys import OUTCOME_KEYS, full_name
from etude.data.label_files import read_labels
from etude.data.split import Split
from etude.errors import ConfigError, DataError, RunError, suggest
from etude.families.inputs import cameras_in as cameras_in
from etude.families.inputs import state_keys_in
from etude.families.world.config import (
    REFERENCE_HEADS,
    ActionSpace,
    ClassifierSpec,
    Head,
    SuccessSpec,
    ViewSpec,
    WorldConfig,
    WorldSpec,
    shrunk,
)
from etude.families.world.labels import has_label, label_of, pays_only_for_success
from etude.storage.models import StoredModel

_MOST_CLASSES = 4096
_DETAIL = 1.5
"""A camera is scored with a shorter side of this many times the longer one that it trains at."""


def fields_from(
    config: WorldConfig, split: Split, checkpoint: StoredModel | None
) -> dict[str, Any]:
    """The fields of the spec that come from the data. `split` is at the model's rate."""
    train = split.train.datasets
    actions, cameras = _shared_actions(split.datasets), _cameras(config, train[0])
    success, judge = _success_and_classifier(config, split, checkpoint)
    unlabelled = _unlabelled_heads(config.heads, train, success)
    state = max((data.state_widths for data in train), key=len) if "state" in config.heads else {}
    for dataset in split.datasets:
        cameras_in(dataset, cameras)
        state_keys_in(dataset, state)
    found = {"actions": actions, "cameras": cameras, "state": state, "success": success}
    if not config.uses_parent:
        views = tuple(_view(config, train[0], camera) for camera in cameras)
        found |= {"views": views, "robot_state": _followed_state(train)}
    return found | {"fps": split.train.fps, "unlabelled_heads": unlabelled, "judge": judge}


def _success_and_classifier(
    config: WorldConfig, split: Split, checkpoint: StoredModel | None
) -> tuple[SuccessSpec, ClassifierSpec | None]:
    train, files = split.train.datasets, [Path(file) for file in config.labels if file != "none"]
    if checkpoint:  # It holds the labels, whose files may be gone by now.
        begun, can_compare = checkpoint.spec(WorldSpec), files and all(map(Path.exists, files))
        if can_compare and _labels(config, split.train.fps) != begun.success.labels:
            raise RunError(
                f"{config.out} holds a run with other --labels. Restore the old ones to resume "
                "it, or choose a new --out."
            )
        return begun.success, begun.judge

    success = SuccessSpec(labels=_labels(config, split.train.fps), reward=config.success_reward)
    if success.reward is not None and not any(has_label(data, "reward") for data in train):
        raise DataError(
            f"--success-reward needs rewards, but {train[0].source} has none. If they have "
            "another name, give --read.rename KEY reward."
        )
    is_known = any(has_label(data, "success", success) for data in train)
    if not is_known and (config.judge or "success" in config.heads):
        is_known = pays_only_for_success(train)
        success = SuccessSpec(reward=1.0 if is_known else None)
    if not (config.judge and is_known):
        return success, None
    return success, ClassifierSpec(state=_followed_state(train) if config.uses_parent else {})


def _followed_state(datasets: Sequence[Dataset]) -> dict[str, int]:
    states = (d.state_widths for d in datasets if all(key in d[0] for key in d.state_keys))
    return next(filter(None, states), {})


def _view(config: WorldConfig, dataset: Dataset, camera: str) -> ViewSpec:
    height, width = dataset[0][camera].shape[1:3]
    source = height, width
    shorter = _DETAIL * max(config.network.training_size(source))
    return ViewSpec(size=shrunk(source, shorter / min(source)), source=source)


def _labels(config: WorldConfig, fps: float | None) -> dict[str, dict[str, bool]]:
    sources, labels = (*config.data, *config.val_data), {}
    if config.labels and len(config.labels) not in (len(config.data), len(sources)):
        raise ConfigError(
            f"--labels has {len(config.labels)} files for {len(sources)} data sets. Give one for "
            "each, or `none` for one that needs none."
        )
    for number, file in enumerate(config.labels):
        if file != "none":
            # Opened anew, since the file may label episodes that --pick leaves out.
            whole = open_dataset(sources[number], config.settings_of(number)[0])
            [dataset] = Corpus([whole]).at_rate(fps).datasets
            labels[dataset.fingerprint] = read_labels(Path(file), [e.id for e in dataset])
    return labels


def _cameras(config: WorldConfig, dataset: Dataset) -> tuple[str, ...]:
    if config.cameras == ("all",) or (not config.cameras and config.settings_of(0)[0].cameras):
        return tuple(dataset.cameras)
    cameras = tuple(full_name(camera, dataset.cameras) for camera in config.cameras)
    for camera in cameras:
        if camera not in dataset.cameras:
            hint = suggest(camera, dataset.cameras)
            raise DataError(f"{dataset.source} has no camera {camera!r}. {hint}")
    return cameras or (dataset.cameras[0],)


def _unlabelled_heads(
    heads: Sequence[Head], datasets: Sequence[Dataset], success: SuccessSpec
) -> tuple[Head, ...]:
    """Refuses a head that was asked for in vain."""
    lacking = [
        head for head in heads if not any(has_label(d, label_of(head), success) for d in datasets)
    ]
    for head in lacking:
        if head not in REFERENCE_HEADS:
            names = f" under {', '.join(OUTCOME_KEYS[head])}" if head in OUTCOME_KEYS else ""
            flag = f"--read.rename KEY {head}" if head in OUTCOME_KEYS else "--read.state KEY"
            raise DataError(
                f"--heads asks for {head}, but {datasets[0].source} has none{names}. "
                f"If it has another name, give {flag}."
            )
    return tuple(lacking)


def _shared_actions(datasets: Sequence[Dataset]) -> ActionSpace:
    """What actions the data sets share. Refuses any that a world model cannot learn from."""
    spaces = [_action_space(dataset) for dataset in datasets]
    widest = max(spaces, key=lambda space: space.size)
    for dataset, space in zip(datasets, spaces, strict=True):
        if not _fits(space, widest):
            raise DataError(
                f"The actions of {dataset.source} are {space}, but those of "
                f"{datasets[spaces.index(widest)].source} are {widest}. Mix data of one robot only."
            )
    return widest


def check_suits(datasets: Iterable[Dataset], spec: WorldSpec) -> None:
    """Refuse data that a trained model cannot be run on."""
    for dataset in datasets:
        if not _fits(space := _action_space(dataset), spec.actions):
            raise DataError(
                f"The actions of {dataset.source} are {space}, but the model's are "
                f"{spec.actions}. Use data of the robot that it was trained on."
            )
        state_keys_in(dataset, spec.state)
        cameras_in(dataset, spec.cameras)


def _fits(space: ActionSpace, within: ActionSpace) -> bool:
    return space == within or (space.discrete and within.discrete and space.size < within.size)


def _action_space(dataset: Dataset) -> ActionSpace:
    if not dataset.cameras or dataset.action_key is None:
        raise DataError(
            f"{dataset.source} has no {'actions' if dataset.cameras else 'cameras'}, and a world "
            "model needs frames with actions. `etude inspect` lists what it holds."
        )
    first = dataset[0].actions
    if first.ndim == 2:
        return ActionSpace(discrete=False, size=first.shape[1])
    ends = np.array([(episode.actions.min(), episode.actions.max()) for episode in dataset])
    if ends.min() < 0 or ends.max() >= _MOST_CLASSES:
        raise DataError(
            f"The actions of {dataset.source} are integers from {ends.min()} to {ends.max()}. "
            f"Classes must be from 0 to {_MOST_CLASSES - 1}; store quantities as floats."
        )
    return ActionSpace(discrete=True, size=int(ends.max()) + 1)
