"""From cameras and state to one vector of features for each step that is seen."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from etude.data.cached import States
from etude.data.episode import Dataset, spread
from etude.data.frames import Frames
from etude.data.normalizer import Normalizer
from etude.errors import BadSampleError
from etude.families.inputs import cameras_in
from etude.families.policy.augment import augment
from etude.families.policy.config import AugmentConfig, PolicySpec
from etude.families.skills.angles import Angles
from etude.families.skills.shapes import states_for

_SAMPLED_STEPS, _SAMPLED_IMAGES = 4096, 64
_DIFFERENCES = 64
_COMPARED = 64
"""Of a wider state, only so many dimensions are compared, since each meets every other."""
_LEAST_AFFINITY = 0.05
_CLOSEST = 12
"""Differences come closest first. So many relate a hand, two objects and a goal in 3-D."""
_FINE = 0.2
"""A difference is resolved finely within this share of its standard deviation."""


class Inputs(NamedTuple):
    """What a policy is given, for a batch."""

    frames: list[Tensor]
    """For each camera, uint8 (batch, history, height, width, 3), at the network's size."""
    state: Tensor
    """(batch, history, width), in the data's units. The width may be 0."""
    task: Tensor
    """Int64 (batch,) for known tasks, or embedded text, (batch, text width)."""


class Differences(nn.Module):
    """Differences between parts of the state that are nearer to each other than in shuffled data.

    Grasping depends on millimetres between a hand and an object, wherever on the table they are.
    A network can learn to subtract, but not from few demonstrations or in few steps.
    """

    pairs: Tensor
    gains: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("pairs", torch.zeros(2, count, dtype=torch.int64))
        self.register_buffer("gains", torch.zeros(count))

    def fit(self, states: Tensor, tasks: Tensor) -> None:
        """From a sample of steps, (steps, width), and a number for the task of each.

        Unused slots output zero.
        """
        columns = _likely_columns(states, max(_COMPARED, math.isqrt(2 * len(self.gains)) + 2))
        states = states[:, columns]
        spreads, shuffled = states.std(dim=0), torch.randperm(len(states))
        floor = 0.02 * torch.minimum(spreads[:, None], spreads)

        def distances(others: Tensor) -> Tensor:
            rows = zip(states.T, floor, strict=True)
            return torch.stack([((x[:, None] - others).abs() + f).log().mean(0) for x, f in rows])

        def affinity(others: Tensor) -> Tensor:
            nearer = distances(states[others]) - distances(states)
            return nearer.where(floor > 0, 0).triu(1).flatten()

        best, indices = affinity(shuffled).topk(len(self.gains))
        # The closest are those that stay so within a task. Otherwise what is merely constant in
        # each, such as an upright object's quaternion, comes before a hand's height above it.
        within = shuffled.clone()
        for task in tasks.unique():
            within[tasks == task] = shuffled[tasks[shuffled] == task]
        order = affinity(within)[indices].argsort(descending=True, stable=True)
        best, indices = best[order], indices[order]
        pairs = torch.stack(torch.unravel_index(indices, floor.shape))
        self.pairs.copy_(columns[pairs])
        sizes = (states[:, pairs[0]] - states[:, pairs[1]]).std(dim=0)
        self.gains.copy_((1 / (_FINE * sizes)).where((best > _LEAST_AFFINITY) & (sizes > 1e-6), 0))

    def forward(self, state: Tensor) -> Tensor:
        apart = state[..., self.pairs[0]] - state[..., self.pairs[1]]
        return _compressed(apart * self.gains) / 1.5


class Motion(nn.Module):
    """How far each earlier state lies from the next, in units of a usual step.

    One step changes a state by so little of its range that a network would hardly notice.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.normalizer = Normalizer(width)

    def fit(self, episodes: Iterable[np.ndarray]) -> None:
        self.normalizer.fit(np.diff(states, axis=0, prepend=states[:1]) for states in episodes)

    def forward(self, state: Tensor) -> Tensor:
        """(batch, history, width) to (batch, history − 1, width)."""
        return _compressed(self.normalizer(state[:, 1:] - state[:, :-1]))


class ObservationEncoder(nn.Module):
    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.spec, senses, width = spec, spec.senses, sum(spec.state.values())
        encoders = [senses.encoder.build(camera.size) for camera in spec.cameras.values()]
        self.cameras: Any = nn.ModuleList(encoders)
        self.normalizer, self.angles = Normalizer(width), Angles(spec.state_wraps, width)
        self.motion = Motion(width) if senses.motion and senses.history > 1 else None
        # Beside cameras, they are a way to tell the episodes apart without looking.
        wanted = (
            _DIFFERENCES * (not spec.cameras) if senses.differences is None else senses.differences
        )
        pairs = min(wanted, math.comb(width, 2))
        self.differences = Differences(pairs)
        embedded = spec.state.values() if senses.state_embedding else ()
        self.embeddings = nn.ModuleList(nn.Linear(n, senses.state_embedding) for n in embedded)
        self.features = sum(each.tokens * each.width for each in encoders) + pairs
        self.features += len(embedded) * senses.state_embedding or width

    def fit(self, datasets: Sequence[Dataset]) -> None:
        keys = [cameras_in(dataset, list(self.spec.cameras)) for dataset in datasets]
        for number, camera in enumerate(self.spec.cameras.values()):
            sources = zip(datasets, keys, strict=True)
            views = (Frames(dataset, names[number], camera.size) for dataset, names in sources)
            if images := [image for view in views for image in _some_images(view)]:
                self.cameras[number].fit(torch.tensor(np.concatenate(images)).movedim(-1, 1) / 255)
        if not self.spec.state:
            return
        fields = [states_for(dataset, self.spec.state) for dataset in datasets]

        def unwrapped() -> Iterator[np.ndarray]:
            episodes = (torch.from_numpy(each) for field in fields for each in field.episodes())
            return (self.angles.unwrap(episode).numpy() for episode in episodes)

        self.normalizer.fit(unwrapped())
        for wrap in self.spec.state_wraps:  # The range is that of the states as they come.
            self.normalizer.low[wrap.index] = wrap.start
            self.normalizer.high[wrap.index] = wrap.start + wrap.turn
        if self.motion:
            self.motion.fit(unwrapped())
        if len(self.differences.gains):
            sample = [each for field in fields for each in _some_steps(field)]
            names = [task for task, steps in sample for _ in steps]
            self.differences.fit(
                self.angles.unwrap(
                    torch.from_numpy(np.concatenate([steps for _, steps in sample]))
                ),
                torch.from_numpy(np.unique(names, return_inverse=True)[1]),
            )

    def forward(self, inputs: Inputs, augmentation: AugmentConfig | None = None) -> Tensor:
        """(batch, history, features)."""
        if augmentation and augmentation.history_dropout:
            inputs = _without_history(inputs, augmentation.history_dropout)
        parts, state = [], self.angles.unwrap(inputs.state)
        for encoder, frames in zip(self.cameras, inputs.frames, strict=True):
            seen = frames if self.spec.senses.image_history else frames[:, -1:]
            images = encoder.foreground(seen.flatten(0, 1))
            images = augment(images, augmentation) if augmentation else images / 255
            features = encoder(rearrange(images, "n height width rgb -> n rgb height width"))
            features = features.flatten(1).unflatten(0, (-1, seen.shape[1]))
            parts.append(features.expand(-1, self.spec.senses.history, -1))
        if not self.spec.state:
            return torch.cat(parts, dim=2)

        fine = augmentation.state_noise if augmentation else 0.0
        coarse = max(fine, augmentation.place_noise) if augmentation else 0.0
        normalised = self.normalizer(state)
        if self.motion:
            normalised = torch.cat([self.motion(state), normalised[:, -1:]], dim=1)
        normalised = _noisy(normalised, coarse, coarse)
        if self.embeddings:
            by_key = normalised.split(list(self.spec.state.values()), dim=2)
            parts += [embed(key) for embed, key in zip(self.embeddings, by_key, strict=True)]
        else:
            parts.append(normalised)
        if len(self.differences.gains):
            parts.append(_noisy(self.differences(state), fine, coarse))
        return torch.cat(parts, dim=2)


def _likely_columns(states: Tensor, most: int) -> Tensor:
    """Those that are most often next to one other in value, beyond what their ranges explain."""
    width, some = states.shape[1], states[:: max(len(states) // 512, 1)]
    if width <= most:
        return torch.arange(width)

    def neighbours(values: Tensor) -> Tensor:
        pairs = values.argsort(dim=1, stable=True).unfold(1, 2, 1)
        return (pairs.amin(dim=2) * width + pairs.amax(dim=2)).flatten()

    shuffled = some.gather(0, torch.rand(some.shape).argsort(dim=0))
    pairs, which = torch.cat([neighbours(some), neighbours(shuffled)]).unique(return_inverse=True)
    real, unrelated = (half.bincount(minlength=len(pairs)) for half in which.chunk(2))
    excess = (real - unrelated) / (real + unrelated).sqrt()
    scores = torch.zeros(width)
    for members in (pairs // width, pairs % width):
        scores.scatter_reduce_(0, members, excess, "amax")
    return scores.topk(most).indices.sort().values


def _without_history(inputs: Inputs, share: float) -> Inputs:
    """Some examples as they look when the robot is at rest, or when no history is given."""
    dropped = torch.rand(len(inputs.state), device=inputs.state.device) < share

    def at_rest(steps: Tensor) -> Tensor:
        if steps.shape[1] == 1:
            return steps
        return torch.where(dropped.view(-1, *[1] * (steps.ndim - 1)), steps[:, -1:], steps)

    return Inputs([at_rest(each) for each in inputs.frames], at_rest(inputs.state), inputs.task)


def _compressed(values: Tensor) -> Tensor:
    """Linear near 0, and logarithmic far from it."""
    return values.sign() * values.abs().log1p()


def _noisy(features: Tensor, first: float, rest: float) -> Tensor:
    """With one deviation of noise on the first `_CLOSEST` features, and another on the rest."""
    if not rest:
        return features
    noise = torch.randn_like(features)
    return features + torch.cat([first * noise[..., :_CLOSEST], rest * noise[..., _CLOSEST:]], -1)


def _some_images(frames: Frames) -> Iterator[np.ndarray]:
    """From all over the episodes, however few those are."""
    ends = frames.lengths.cumsum()
    for step in np.sort(np.random.randint(ends[-1], size=_SAMPLED_IMAGES)).tolist():
        index = int(ends.searchsorted(step, "right"))
        at = step - ends.item(index) + frames.lengths.item(index)
        with suppress(BadSampleError):  # Training applies --bad-samples to the same fault.
            yield frames.read(index, at, at + 1)


def _some_steps(states: States) -> Iterator[tuple[str, np.ndarray]]:
    """Episodes' tasks, each with some of its states."""
    indices = spread(len(states.lengths), _SAMPLED_STEPS // 4)
    for index in indices:
        episode = states.read(index, 0, states.lengths.item(index))
        chosen = np.random.randint(len(episode), size=_SAMPLED_STEPS // len(indices))
        yield states.dataset[index].task, episode[chosen]
