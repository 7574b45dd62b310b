"""The faithful horizon: for how many frames rollouts show the right things in the right places.

PSNR prefers a blur to a sharp object two pixels off, and hardly misses a small one. This compares
outlines instead, forgives a small shift, and goes by the worst region of the worst camera.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from etude.data.corpus import Corpus
from etude.data.episode import spread
from etude.data.frames import Frames, resize
from etude.errors import BadSampleError
from etude.families.inputs import cameras_in
from etude.families.tokenizer.panels import labelled_rows
from etude.families.world.config import PROMPT, WorldSpec, shrunk
from etude.families.world.imagination import First, Imagination, Prompt
from etude.families.world.labels import robot_states
from etude.families.world.networks import WorldNetworks
from etude.report.evaluation import Figure
from etude.storage.media import Picture

_ROLLOUTS = 24
_LONGEST = 600
"""Frames of a rollout, which bounds the memory."""
_SIDE = 64
"""Frames are compared with this many pixels on their longer side, whatever the model's size."""
_LARGEST_SIDE = 128
_SHIFT, _REGION = 5, 16
"""In those pixels: how far an outline may be off, and the side of a region."""
_FAINT = 0.06
"""Root mean square contrast of a region with nothing in it but noise. On training episodes of push
and of a wrist camera, anything from 0.04 to 0.08 gives much the same horizons."""
_COLOUR_WEIGHT = 0.25
"""Lets a plain region be off by an eighth of full brightness, as a camera's exposure drifts."""
_MOST_ERROR = 0.5
_MOST_OF_REPEATING = 0.75
_PATIENCE = 3
"""Wrong frames in a row that end a rollout."""
_SECONDS_SHOWN = (0, 1, 2, 5, 10)


@dataclass(frozen=True)
class Rollouts:
    """Recorded episodes, each from a frame in motion to its end, and padded with its last step."""

    frames: np.ndarray
    """Uint8 (rollouts, time, cameras, height, width, 3), beginning with the prompt."""
    actions: np.ndarray
    """(rollouts, time, stride[, width])."""
    lengths: np.ndarray
    """Frames after the prompt."""
    prompt: Prompt | None = None
    """With each camera at its own size. In `frames`, all have the first one's."""

    @classmethod
    def of(cls, corpus: Corpus, spec: WorldSpec, count: int = _ROLLOUTS) -> "Rollouts | None":
        """None if nothing moves. With few episodes, each gives several, from its first half."""
        zoom, stride = math.ceil(_SIDE / max(spec.sizes[0])), spec.stride
        sizes, parts, prompts = (
            [(zoom * rows, zoom * across) for rows, across in spec.sizes],
            [],
            [],
        )
        size = shrunk(sizes[0], _LARGEST_SIDE / max(sizes[0]))
        episodes = [
            (dataset, index) for dataset in corpus.datasets for index in range(len(dataset))
        ]
        for dataset, index in (episodes[n] for n in spread(len(episodes), count)):
            length = min(len(dataset[index]), 2 * _LONGEST * stride)
            keys = zip(cameras_in(dataset, spec.cameras), sizes, strict=True)
            with suppress(*[BadSampleError] * corpus.skip_bad):
                views = [Frames(dataset, *key).read(index, 0, length)[::stride] for key in keys]
                frames = np.stack([resize(view, size) for view in views], axis=1)
                views.append(robot_states(dataset[index], spec)[::stride])
                steps = np.arange(len(frames) * stride).reshape(-1, stride).clip(max=length - 1)
                actions, moving = dataset[index].actions[steps], _moving(frames)
                for start in moving[spread(len(moving), count // len(episodes) or 1)]:
                    span = slice(start + 1 - PROMPT, start + 1 + _LONGEST)
                    parts.append((frames[span], actions[span]))
                    prompts.append([view[[0, *range(span.start, start + 1)]] for view in views])
        if not parts:
            return None
        lengths = np.array([len(frames) for frames, _ in parts])
        held = [np.arange(lengths.max()).clip(max=length - 1) for length in lengths]
        frames, actions = (
            np.stack([part[steps] for part, steps in zip(kind, held, strict=True)])
            for kind in zip(*parts, strict=True)
        )
        dtype = np.int64 if spec.actions.discrete else np.float32
        *cameras, state = (np.stack(kind) for kind in zip(*prompts, strict=True))
        first = First([each[:, 0] for each in cameras], state[:, 0])
        cameras, state = [each[:, 1:] for each in cameras], state[:, 1:]
        prompt = Prompt(cameras, actions[:, :0], robot_state=state, first=first)
        return cls(frames, actions.astype(dtype), lengths - PROMPT, prompt)

    def imagined(self, model: WorldNetworks, actions: np.ndarray) -> Iterator[np.ndarray]:
        """Each frame after the prompt, (rollouts, cameras, height, width, 3)."""
        assert self.prompt
        imagination = Imagination(model, replace(self.prompt, actions=actions[:, : PROMPT - 1]))
        height, width = self.frames.shape[3:5]
        for action in actions[:, PROMPT - 1 : -1].swapaxes(0, 1):
            imagination.advance(action)
            yield np.stack([resize(each, (height, width)) for each in imagination.draw()], axis=1)

    def faithful_frames(self, predictions: Iterable[np.ndarray]) -> np.ndarray:
        """For each rollout. It reads no more predictions than it needs."""
        counts, going = np.zeros_like(self.lengths), np.arange(len(self.lengths))
        last, errors = _planes(self.frames[:, PROMPT - 1]), torch.zeros(2, len(going))
        for ahead, frames in enumerate(predictions, 1):
            true, predicted = (
                _planes(self.frames[going, PROMPT - 1 + ahead]),
                _planes(frames[going]),
            )
            # Motion smaller than the shift that is forgiven must still be followed. Pixels count
            # by how much they changed, so that a still background's noise does not decide.
            change = (last[going] - true).square()
            squares = torch.stack([(predicted - true).square(), change])
            errors[:, going] += (squares * change).flatten(2).mean(dim=2)
            follows = errors[0, going] <= _MOST_OF_REPEATING * errors[1, going]
            counts[going[(follows & (outline_error(predicted, true) < _MOST_ERROR)).numpy()]] = (
                ahead
            )
            going = going[(ahead - counts[going] < _PATIENCE) & (ahead < self.lengths[going])]
            if not len(going):
                break
        return counts

    def horizon(self, predictions: Iterable[np.ndarray]) -> int:
        """The median, by Kaplan and Meier: a rollout that is right to its end has not failed."""
        counts, surviving = self.faithful_frames(predictions), 1.0
        for count in np.unique(counts[counts < self.lengths]).tolist():
            at_risk = (counts >= count) & (self.lengths > count)
            surviving *= 1 - (counts[at_risk] == count).mean()
            if surviving <= 0.5:
                return count
        return int(counts.max())


def outline_error(predicted: Tensor, true: Tensor) -> Tensor:
    """The share of contrast that is missing or invented, in the region where that is largest.

    Both are (batch, cameras, 3, height, width), and the result is (batch,).
    """

    def features(images: Tensor) -> Tensor:
        padded = F.pad(images.flatten(0, 1), (1, 1, 1, 1), "replicate")
        across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
        down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        signed = torch.cat([across, down, _COLOUR_WEIGHT * images.flatten(0, 1)], dim=1)
        return signed.contiguous(memory_format=torch.channels_last)

    def by_region(values: Tensor) -> Tensor:
        sides = [min(_REGION, side) for side in values.shape[2:]]
        return F.avg_pool2d(values.square().sum(dim=1, keepdim=True) / 3, sides, _REGION // 4)

    def unmatched(own: Tensor, other: Tensor) -> Tensor:
        beyond = own - own.clamp(-_highest_nearby(-other), _highest_nearby(other))
        return by_region(beyond) / (by_region(own[:, :6]) + _FAINT**2)

    first, second = features(predicted), features(true)
    errors = unmatched(first, second).maximum(unmatched(second, first))
    return errors.view(len(true), -1).amax(dim=1).sqrt()


def horizon_figures(model: WorldNetworks, corpus: Corpus) -> list[Figure]:
    key, label = "faithful_horizon", "Faithful horizon"
    if (rollouts := Rollouts.of(corpus, model.spec)) is None:
        return [Figure(key, label, math.nan, "frames")]
    others = np.roll(rollouts.actions, len(rollouts.actions) // 2, axis=0)
    own, other = (rollouts.horizon(rollouts.imagined(model, a)) for a in (rollouts.actions, others))
    return [
        Figure(key, label, own, "frames"),
        Figure(f"{key}_shuffled_actions", "Another clip's actions", other, "frames", key),
        Figure(f"{key}_longest", "The true frames", int(rollouts.lengths.max()), "frames", key),
    ]


def truth_beside_imagination(model: WorldNetworks, corpus: Corpus) -> dict[str, Picture]:
    """Three rollouts, at the times that `frames_shown` picks."""
    if (rollouts := Rollouts.of(corpus, model.spec, count=3)) is None:
        return {}
    fps = model.frame_rate
    ahead, true = frames_shown(rollouts.lengths.max(), fps), rollouts.frames[:, PROMPT - 1 :]
    imagined = np.stack(
        [true[:, 0], *islice(rollouts.imagined(model, rollouts.actions), ahead[-1])], 1
    )
    rows = {}
    for number, length in enumerate(rollouts.lengths):
        shown = ", ".join(f"{frame / fps:.2g}" for frame in ahead[ahead <= length])
        for label, video in {f"True at {shown} s": true, "Imagined": imagined}.items():
            stills = video[number, ahead] * (ahead <= length).reshape(-1, 1, 1, 1, 1)
            rows[f"{number + 1}. {label}"] = np.concatenate(stills.swapaxes(0, 1), axis=1)
    caption = f"The model gets the episode's first frame, {PROMPT} at 0 s, and then only actions."
    return {"horizon": Picture(labelled_rows(rows), caption)}


def frames_shown(length: int, fps: float) -> np.ndarray:
    """Those at `_SECONDS_SHOWN`, or in a rollout too short for most of them, evenly spaced ones."""
    frames = (fps * np.array(_SECONDS_SHOWN)).round()
    if (frames <= length).mean() < 0.5:
        frames = np.linspace(0, length, len(frames)).round()
    return np.unique(frames[frames <= length]).astype(int)


def _highest_nearby(values: Tensor) -> Tensor:
    """As `max_pool2d` within `_SHIFT`, but four times as fast, by doubling the window."""
    values = F.pad(values, (_SHIFT,) * 4, value=-math.inf)
    for dim in (2, 3):
        window = 1
        while step := min(window, 2 * _SHIFT + 1 - window):
            length, window = values.shape[dim] - step, window + step
            values = values.narrow(dim, 0, length).maximum(values.narrow(dim, step, length))
    return values


def _moving(frames: np.ndarray) -> np.ndarray:
    """The frames of the first half that differ from the next by at least half of the mean.

    They are found at one size, so that they hardly depend on the model's.
    """
    frames = resize(frames, shrunk(frames.shape[2:4], _SIDE / max(frames.shape[2:4])))
    change = np.array([np.square(a.astype(np.float32) - b).mean() for a, b in pairwise(frames)])
    moving = np.flatnonzero(change > change.sum() / (2 * len(frames)))
    moving = moving[moving >= PROMPT - 1]
    return moving[moving <= max(len(frames) // 2, *moving[:1], 0)]


def _planes(frames: np.ndarray) -> Tensor:
    """Uint8 (batch, cameras, height, width, 3) to floats, (batch, cameras, 3, rows, columns)."""
    planes = torch.from_numpy(frames).movedim(-1, 2) / 255
    size = [round(side * _SIDE / max(frames.shape[2:4])) for side in frames.shape[2:4]]
    small = F.interpolate(planes.flatten(0, 1), size, mode="bilinear", antialias=True)
    return small.unflatten(0, frames.shape[:2])
