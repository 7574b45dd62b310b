"""The data of a world model: runs of frames or tokens with their actions."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from etude.data.corpus import Corpus
from etude.data.derived import Actions, Derived
from etude.data.episode import Dataset
from etude.data.frames import Frames
from etude.data.mixture import Mixture
from etude.data.windows import windows_of
from etude.errors import DataError
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.tokens import Tokens
from etude.families.world.config import HORIZON, PROMPT, ActionSpace, WorldSpec

_MOST_CLASSES = 4096


def token_clips(corpus: Corpus, spec: WorldSpec, tokenizer: Tokenizer, length: int) -> Mixture:
    """Examples of `tokens` and `actions`."""

    def fields(dataset: Dataset) -> dict[str, Derived]:
        tokens = Tokens(dataset, camera_of(dataset, spec), tokenizer)
        return {"tokens": tokens, "actions": Actions(dataset)}

    return windows_of(corpus, fields, length)


def frame_clips(corpus: Corpus, spec: WorldSpec, *, hop: int = 1, extra: int = 0) -> Mixture:
    """Examples of `frames` and `actions`, long enough to score.

    Args:
        extra: Further steps, of which `mask` marks those that lie within the episode.
    """

    def fields(dataset: Dataset) -> dict[str, Derived]:
        frames = Frames(dataset, camera_of(dataset, spec), spec.tokenizer.image_size)
        return {"frames": frames, "actions": Actions(dataset)}

    length = PROMPT + horizon_of(corpus) + extra
    return windows_of(corpus, fields, length, hop=hop, pad=(0, extra))


def horizon_of(corpus: Corpus) -> int:
    """How many imagined frames to score: the usual number, unless no episode has room."""
    longest = max(len(episode) for dataset in corpus.datasets for episode in dataset)
    if longest <= PROMPT:
        raise DataError(
            f"The longest episode to use from {corpus.datasets[0].source} has {longest} steps. "
            f"A world model needs at least {PROMPT + 1}."
        )
    return min(HORIZON, longest - PROMPT)


def camera_of(dataset: Dataset, spec: WorldSpec) -> str:
    """The model's camera, or in data that names its cameras otherwise, the first."""
    return spec.camera if spec.camera in dataset.cameras else dataset.cameras[0]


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


def check_suits(corpus: Corpus, spec: WorldSpec) -> None:
    """Refuse data that a trained model cannot be run on."""
    for dataset in corpus.datasets:
        if not _fits(space := _action_space(dataset), spec.actions):
            raise DataError(
                f"The actions of {dataset.source} are {space}, but the model's are "
                f"{spec.actions}. Use data of the robot that it was trained on."
            )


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
