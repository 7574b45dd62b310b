"""The examples of a world model: runs of frames, with the actions and labels between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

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
from etude.families.inputs import cameras_in, state_keys_in
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.tokens import Tokens
from etude.families.world.config import HORIZON, PROMPT, WorldSpec
from etude.families.world.labels import KnownStates, Labels, label_of

_STATES = ("state", "followed_state")
"""The keys of the state head, and those that the network or the success classifier follows."""


@dataclass(frozen=True)
class Clips:
    """A batch. Tensors start with (batch, time), and time counts the model's frames."""

    actions: Tensor
    """Those that follow each frame, (..., stride[, width])."""
    real: Tensor
    """False where a frame is padding, beyond the ends of its episode."""
    tokens: Tensor
    """(..., cameras, rows, columns). Like the next two, it has no cameras unless asked for."""
    frames: list[Tensor]
    """For each camera, uint8 (..., height, width, 3)."""
    first: list[Tensor]
    """For each camera, the episode's first frame, or its tokens, with a time axis of 1."""
    first_state: Tensor
    """The `robot_state` at that frame, without a time axis."""
    states: dict[str, Tensor]
    labels: dict[str, Tensor]
    """What followed each frame's actions: the next state, the total reward, whether any of them
    succeeded or ended the episode. NaN where that is not known."""

    @classmethod
    def of(cls, batch: Mapping[str, Tensor], stride: int) -> "Clips":
        """From collated examples of `clips_of`."""
        actions = batch["actions"]
        mask = batch.get("mask", actions.new_ones(actions.shape[:2], dtype=torch.bool))
        steps, labels = mask.unflatten(1, (-1, stride)), {}
        real, states = steps[..., 0], {name: batch[name] for name in _STATES if name in batch}
        for name in OUTCOME_KEYS.keys() & batch.keys():
            total = (batch[name].view_as(steps) * steps).sum(dim=2)
            labels[name] = total.masked_fill(~real, torch.nan)
        for name, values in states.items():
            known = values.masked_fill(~real[..., None], torch.nan)
            labels[name] = torch.cat([known[:, 1:], torch.nan * known[:, :1]], dim=1)

        tokens, frames, first = (
            [values for name, values in batch.items() if name.startswith(kind)]
            for kind in ("tokens", "frames", "first")
        )
        stacked = torch.stack(tokens, dim=2) if tokens else steps[..., :0]
        actions = actions.unflatten(1, (-1, stride))
        first_state = batch.get("initial_state", steps[..., :0].float())[:, 0]
        return cls(actions, real, stacked, frames, first, first_state, states, labels)

    @property
    def robot_state(self) -> Tensor:
        """NaN where it is unknown. Its width may be 0."""
        return self.states.get("followed_state", self.real[..., None][..., :0].float())

    def during(self, start: int, stop: int) -> "Clips":
        return self._with(lambda values: values[:, start:stop])

    def at(self, times: Tensor) -> "Clips":
        """Some frames of each clip, int64 (batch, n)."""
        rows = torch.arange(len(times), device=times.device)[:, None]
        return self._with(lambda values: values[rows, times])

    def prompt(self) -> list[np.ndarray]:
        """Each camera's first `PROMPT` frames."""
        return [frames[:, :PROMPT].cpu().numpy() for frames in self.frames]

    def _with(self, pick: Callable[[Tensor], Tensor]) -> "Clips":
        states, labels = ({k: pick(v) for k, v in d.items()} for d in (self.states, self.labels))
        actions, real, tokens = map(pick, (self.actions, self.real, self.tokens))
        frames, firsts = [*map(pick, self.frames)], (self.first, self.first_state)
        return Clips(actions, real, tokens, frames, *firsts, states, labels)


def clips_of(
    corpus: Corpus,
    spec: WorldSpec,
    length: int,
    *,
    real: range,
    tokenizer: Tokenizer | None = None,
    sizes: Sequence[tuple[int, int]] = (),
    hop: int = 1,
) -> Mixture:
    """Examples of `length` frames, which `Clips.of` reads.

    Args:
        real: The frames that must lie within the episode. The others may be padding.
        tokenizer: Given one, examples hold tokens.
        sizes: Given each camera's, they hold frames.
        hop: Steps of the data from one example to the next.
    """

    def fields(dataset: Dataset) -> dict[str, CachedField]:
        found: dict[str, CachedField] = {"actions": Actions(dataset)}
        for number, camera in enumerate(cameras_in(dataset, spec.cameras)):
            if tokenizer:
                found[f"tokens {number}"] = Tokens(dataset, camera, tokenizer)
            if sizes:
                found[f"frames {number}"] = Frames(dataset, camera, sizes[number])
            seen = found.get(f"{'tokens' if spec.tokenizer else 'frames'} {number}")
            if seen and (spec.judge or spec.network.needs_first_frame):
                found[f"first {number}"] = _AtFirstStep(seen)
        if spec.judge:
            found["success"] = Labels(dataset, "success", spec.success, lenient=True)
        if followed := spec.robot_state or (spec.judge and spec.judge.state):
            found["followed_state"] = KnownStates(dataset, followed)
        if spec.robot_state:  # Names that start with "first" are those of cameras.
            found["initial_state"] = _AtFirstStep(found["followed_state"])
        if spec.state:
            found["state"] = States(dataset, state_keys_in(dataset, spec.state))
        for label in [label_of(head) for head in spec.trained_heads if head != "state"]:
            found[label] = Labels(dataset, label, spec.success)
        return found

    stride, steps = spec.stride, length * spec.stride
    seen = [f"{kind} {n}" for kind in ("tokens", "frames") for n in range(len(spec.cameras))]
    firsts = [f"first {number}" for number in range(len(spec.cameras))]
    return windows_of(
        corpus,
        fields,
        steps,
        hop=hop,
        pad=(real[0] * stride, steps - 1 - real[-1] * stride),
        steps=dict.fromkeys([*seen, *_STATES], range(0, steps, stride))
        | dict.fromkeys([*firsts, "initial_state"], range(1)),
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
