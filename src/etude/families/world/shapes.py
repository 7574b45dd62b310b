"""What a world model takes from its data: cameras, actions and state. And whether data suits it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from etude.data.episode import Dataset
from etude.data.keys import OUTCOME_KEYS, full_name
from etude.errors import DataError, suggest
from etude.families.inputs import cameras_in as cameras_in
from etude.families.world.config import (
    REFERENCE_HEADS,
    ActionSpace,
    Head,
    SuccessSpec,
    WorldConfig,
    WorldSpec,
)
from etude.families.world.labels import OWN_FLAGS, has_label, label_of

_MOST_CLASSES = 4096


def chosen_cameras(config: WorldConfig, dataset: Dataset) -> tuple[str, ...]:
    if config.cameras == ("all",) or (not config.cameras and config.settings_of(0)[0].cameras):
        return tuple(dataset.cameras)
    cameras = tuple(full_name(camera, dataset.cameras) for camera in config.cameras)
    for camera in cameras:
        if camera not in dataset.cameras:
            hint = suggest(camera, dataset.cameras)
            raise DataError(f"{dataset.source} has no camera {camera!r}. {hint}")
    return cameras or (dataset.cameras[0],)


def unlabelled_heads(
    heads: Sequence[Head], datasets: Sequence[Dataset], success: SuccessSpec = OWN_FLAGS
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


def state_widths(dataset: Dataset) -> dict[str, int]:
    return dataset.state_widths


def actions_of(datasets: Iterable[Dataset]) -> Iterator[np.ndarray]:
    return (episode.actions for dataset in datasets for episode in dataset)


def action_space(datasets: Sequence[Dataset]) -> ActionSpace:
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


def check_state(dataset: Dataset, widths: dict[str, int]) -> None:
    if widths and list((found := state_widths(dataset)).values()) != list(widths.values()):
        raise DataError(
            f"The model predicts a state of the widths {widths}, but {dataset.source} has "
            f"{found or 'none'}. Choose its keys with --read.state."
        )


def check_suits(datasets: Iterable[Dataset], spec: WorldSpec) -> None:
    """Refuse data that a trained model cannot be run on."""
    for dataset in datasets:
        if not _fits(space := _action_space(dataset), spec.actions):
            raise DataError(
                f"The actions of {dataset.source} are {space}, but the model's are "
                f"{spec.actions}. Use data of the robot that it was trained on."
            )
        check_state(dataset, spec.state)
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
    ends = np.array([(actions.min(), actions.max()) for actions in actions_of([dataset])])
    if ends.min() < 0 or ends.max() >= _MOST_CLASSES:
        raise DataError(
            f"The actions of {dataset.source} are integers from {ends.min()} to {ends.max()}. "
            f"Classes must be from 0 to {_MOST_CLASSES - 1}; store quantities as floats."
        )
    return ActionSpace(discrete=True, size=int(ends.max()) + 1)
