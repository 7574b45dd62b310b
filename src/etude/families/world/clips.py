"""The examples of a world model: runs of frames, with the actions and labels between them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from etude.data.cached import Actions, CachedField, States
from etude.data.corpus import Corpus
from etude.data.episode import Dataset
from etude.data.frames import Frames
from etude.data.keys import OUTCOME_KEYS
from etude.data.mixture import Mixture
from etude.data.windows import windows_of
from etude.errors import DataError
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.tokens import Tokens
from etude.families.world.config import HORIZON, PROMPT, WorldSpec
from etude.families.world.labels import KnownStates, Labels, label_of
from etude.families.world.shapes import cameras_in

_STATES = {"state", "judged_state"}


@dataclass(frozen=True)
class Clips:
    """A batch. Every tensor starts with (batch, time), and time counts the model's frames."""

    actions: Tensor
    """Those that follow each frame, (..., stride[, width])."""
    real: Tensor
    """False where a frame is padding, beyond the ends of its episode."""
    tokens: Tensor
    """(..., cameras × rows, columns): the cameras' grids, one above the other. May be empty."""
    frames: list[Tensor] = field(default_factory=list)
    """For each camera, uint8 (..., height, width, 3)."""
    state: Tensor | None = None
    labels: dict[str, Tensor] = field(default_factory=dict)
    """What followed each frame's actions: the next state, the total reward, whether any of them
    succeeded or ended the episode. NaN where that is not known."""
    judged_state: Tensor | None = None
    """As `state`, of the keys that the judge follows. NaN where the data lacks them."""
    first: Tensor | None = None
    """The tokens of each episode's first frame, without an axis of time."""

    @classmethod
    def of(cls, batch: Mapping[str, Tensor], stride: int) -> "Clips":
        """From collated examples of `clips_of`."""

        def grouped(steps: Tensor) -> Tensor:
            return steps.unflatten(1, (-1, stride))

        def of_cameras(kind: str) -> list[Tensor]:
            return [values for name, values in batch.items() if name.startswith(kind)]

        actions = batch["actions"]
        steps = grouped(batch.get("mask", actions.new_ones(actions.shape[:2], dtype=torch.bool)))
        real, labels = steps[..., 0], {}
        for name in OUTCOME_KEYS.keys() & batch.keys():
            total = (grouped(batch[name]) * steps).sum(dim=2)
            labels[name] = total.masked_fill(~real, torch.nan)
        for name in _STATES & batch.keys():
            known = batch[name].masked_fill(~real[..., None], torch.nan)
            labels[name] = torch.cat([known[:, 1:], torch.nan * known[:, :1]], dim=1)
        tokens = torch.cat(of_cameras("tokens") or [real[..., None][..., :0]], dim=2)
        frames, state, judged = of_cameras("frames"), batch.get("state"), batch.get("judged_state")
        first = torch.cat(of_cameras("first"), dim=2)[:, 0] if "first 0" in batch else None
        return cls(grouped(actions), real, tokens, frames, state, labels, judged, first)

    def during(self, start: int, stop: int) -> "Clips":
        span = (slice(None), slice(start, stop))
        return Clips(
            self.actions[span],
            self.real[span],
            self.tokens[span],
            [frames[span] for frames in self.frames],
            None if self.state is None else self.state[span],
            {name: values[span] for name, values in self.labels.items()},
            None if self.judged_state is None else self.judged_state[span],
            self.first,
        )


def clips_of(
    corpus: Corpus,
    spec: WorldSpec,
    length: int,
    *,
    real: range,
    tokenizer: Tokenizer | None = None,
    with_frames: bool = False,
    hop: int = 1,
) -> Mixture:
    """Examples of `length` frames, which `Clips.of` reads.

    Args:
        real: The frames that must lie within the episode. The others may be padding.
        tokenizer: Given one, examples hold tokens.
        hop: Steps of the data from one example to the next.
    """

    def fields(dataset: Dataset) -> dict[str, CachedField]:
        found: dict[str, CachedField] = {"actions": Actions(dataset)}
        for number, camera in enumerate(cameras_in(dataset, spec.cameras)):
            if tokenizer:
                found[f"tokens {number}"] = tokens = Tokens(dataset, camera, tokenizer)
                if spec.judge or spec.network.recall:
                    found[f"first {number}"] = _AtFirstStep(tokens)
            if with_frames:
                found[f"frames {number}"] = Frames(dataset, camera, spec.tokenizer.image_size)
        if spec.judge:
            found["success"] = Labels(dataset, "success", spec.success, lenient=True)
        if spec.judge and spec.judge.state:
            found["judged_state"] = KnownStates(dataset, spec.judge.state)
        for label in map(label_of, spec.trained_heads):
            is_state = label == "state"
            found[label] = States(dataset) if is_state else Labels(dataset, label, spec.success)
        return found

    stride, steps = spec.stride, length * spec.stride
    seen = [f"{kind} {n}" for kind in ("tokens", "frames") for n in range(len(spec.cameras))]
    return windows_of(
        corpus,
        fields,
        steps,
        hop=hop,
        pad=(real[0] * stride, steps - 1 - real[-1] * stride),
        steps=dict.fromkeys([*seen, *sorted(_STATES)], range(0, steps, stride))
        | {f"first {number}": range(1) for number in range(len(spec.cameras))},
    )


class _AtFirstStep(CachedField):
    """At every step, another field's value at the start of the episode. It stores nothing."""

    def __init__(self, field: CachedField) -> None:
        super().__init__(field.dataset, field.kind, ("first", field.key), field.shape, field.dtype)
        self.field, self.step_bytes = field, 0

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        return self.field.read(index, 0, 1).repeat(stop - start, axis=0)

    def read(self, index: int, start: int, stop: int) -> np.ndarray:
        return self.compute(index, start, stop)

    def prepare(self) -> None:
        pass


def frame_counts(corpus: Corpus, stride: int) -> list[int]:
    """How many frames each episode has for a model of this stride."""
    return [-(-len(episode) // stride) for dataset in corpus.datasets for episode in dataset]


def horizon_of(corpus: Corpus, stride: int) -> int:
    """How many imagined frames to score: the usual number, unless no episode has room."""
    longest = max(frame_counts(corpus, stride))
    if longest <= PROMPT:
        spaced = f" at --stride {stride}" * (stride > 1)
        raise DataError(
            f"The longest episode to use from {corpus.datasets[0].source} has {longest} "
            f"frames{spaced}. A world model needs at least {PROMPT + 1}."
        )
    return min(HORIZON, longest - PROMPT)
