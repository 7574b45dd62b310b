"""The success classifier: from a frame and its actions, success and the next state.

It has weights of its own and learns from true frames, so it serves any `Dynamics`.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.episode import Dataset
from etude.data.normalizer import Normalizer
from etude.errors import BadSampleError
from etude.families.world.actions import ActionEmbedding
from etude.families.world.clips import Clips
from etude.families.world.config import WorldSpec
from etude.families.world.dynamics.base import Dynamics
from etude.families.world.labels import Labels, fit_known_states
from etude.nn.blocks import FeedForward, NeighbourMixing

_WIDTH = 32
_KEYPOINTS = 4
_HIDDEN = 64
_FRAMES = 4
"""Of a clip of images. One of tokens is short, and is used whole."""
_CODE_NOISE = 0.2
"""In standard deviations of the codes. Imagined frames are never as clean as true ones."""
_STATE_NOISE = 0.1
"""In standard deviations. It teaches the network to correct the last state from the image."""
_WEIGHTS = {"success": 1.0, "state": 0.3, "sight": 0.1, "soon": 1.0}
"""Success is rare, so its loss is small, and the others would crowd it out."""
_SOON = (4, 12)
"""From images, it also learns whether success comes within so many frames. That is a label for
every frame, where success itself marks one in a hundred."""
_EMPHASIS = 20.0
"""From images, a success counts this many times. A shift of the logit undoes that in use."""


class Prediction(NamedTuple):
    logit: Tensor
    """That the frame's actions bring success, (batch,)."""
    state: Tensor
    """After those actions, normalised, (batch, width)."""
    estimated: Tensor
    """The state before them, from the image alone."""
    summary: Tensor


class SuccessClassifier(nn.Module):
    mean: Tensor
    spread: Tensor
    positions: Tensor
    outcomes: Tensor
    """How many training episodes failed, and how many succeeded."""
    longest: Tensor
    """The steps of the longest."""

    def __init__(self, spec: WorldSpec, code_shape: tuple[int, int, int]) -> None:
        super().__init__()
        assert spec.judge is not None
        self.spec, self.widths = spec, spec.judge.state
        state, (rows, columns, channels) = sum(self.widths.values()), code_shape
        grid = (len(spec.cameras) * rows, columns)
        self.actions = ActionEmbedding(spec.actions, spec.stride, 2 * _WIDTH)
        self.look = nn.Conv2d(channels, _WIDTH, kernel_size=3, padding=1)
        self.recall = nn.Conv2d(channels, _WIDTH, kernel_size=3, padding=1, bias=False)
        self.position = nn.Embedding.from_pretrained(torch.zeros(grid[0] * grid[1], _WIDTH), False)
        self.neighbours = NeighbourMixing(_WIDTH)
        self.think = FeedForward(_WIDTH, _WIDTH)
        self.points = nn.Linear(_WIDTH, 3 * _KEYPOINTS)
        summary = 2 * _WIDTH + 2 * _KEYPOINTS
        self.success = _head(summary, 1)
        self.soon = None if spec.tokenizer else _head(summary, len(_SOON))
        if state:
            self.sight = nn.Linear(2 * _KEYPOINTS, state)
            self.trust = nn.Parameter(torch.zeros(state))
            self.change = _head(summary + state, state)
        self.state = Normalizer(state)
        positions = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in grid))
        self.register_buffer("positions", positions, persistent=False)
        self.register_buffer("mean", torch.zeros(*grid, channels))
        self.register_buffer("spread", torch.ones(1))
        self.register_buffer("outcomes", torch.zeros(2, dtype=torch.int64))
        self.register_buffer("longest", torch.zeros(1, dtype=torch.int64))

    def fit(self, datasets: Sequence[Dataset], codes: Tensor | None) -> None:
        """`codes` are those of some training clips."""
        if codes is not None:
            codes = codes.flatten(2, 3)
            self.mean.copy_(codes.mean(dim=(0, 1)))
            self.spread.copy_((codes - self.mean).square().mean().sqrt().clamp_min(1e-3))
        fit_known_states(self.state, datasets, self.widths)
        for dataset in datasets:
            labels = Labels(dataset, "success", self.spec.success, lenient=True)
            for index, length in enumerate(labels.lengths.tolist()):
                with suppress(BadSampleError):  # Training applies --bad-samples to the same fault.
                    steps = labels.read(index, 0, length)
                    self.longest.clamp_(min=length)
                    self.outcomes[int((steps > 0).any())] += bool(np.isfinite(steps).any())

    def inherited(self, weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
        """Another model's classifier if it has a like one, and else this one as it is."""
        own = self.state_dict(prefix=prefix)
        if not all(name in weights and weights[name].shape == own[name].shape for name in own):
            return own
        taken = {name: weights[name] for name in own}
        for name, join in ((f"{prefix}outcomes", torch.add), (f"{prefix}longest", torch.maximum)):
            taken[name] = join(taken[name], own[name].cpu())
        return taken

    def forward(self, first: Tensor, codes: Tensor, actions: Tensor, state: Tensor) -> Prediction:
        """A prediction on each frame of some episodes, with batch and time as one axis.

        Args:
            first: The codes of each episode's first frame, without a time axis. It
                still shows a goal that has since been covered, or that imagining has worn away.
            codes: (batch, time, cameras, rows, columns, channels).
            actions: Those taken after each frame, (batch, time, stride[, width]).
            state: At each frame, normalised, (batch, time, width).
        """
        first, codes = first.flatten(1, 2), codes.flatten(2, 3)
        seen, state = ((codes - self.mean) / self.spread).flatten(0, 1), state.flatten(0, 1)
        if self.training:
            noise = _CODE_NOISE * torch.rand_like(seen[:, :1, :1, :1])
            seen = seen + noise * torch.randn_like(seen)
            state = state + _STATE_NOISE * torch.randn_like(state)
        local, overall = self.actions(actions).flatten(0, 1).chunk(2, dim=-1)
        before = self.recall(((first - self.mean) / self.spread).movedim(-1, 1)).movedim(1, -1)
        now = self.look(seen.movedim(-1, 1)).movedim(1, -1).unflatten(0, codes.shape[:2])
        grid = F.gelu(now + before[:, None]).flatten(0, 1)
        grid = (grid + self.neighbours(grid)).flatten(1, 2)
        grid = grid + self.think(grid + self.position.weight + local[:, None])

        # A keypoint is a weighted mean of positions, each moved by what its patch shows.
        points = self.points(grid).float().unflatten(-1, (_KEYPOINTS, 3))
        weights = (3 * points[..., :1]).softmax(dim=1)
        positions = self.positions[:, None] + points[..., 1:] / 8
        keypoints = 2 * (weights * positions).sum(dim=1).flatten(1)
        summary, estimated = torch.cat([grid.amax(dim=1), keypoints, overall], dim=-1), state
        if self.widths:
            # Adding up changes drifts away from the image, so the state is drawn back to it.
            estimated = self.sight(keypoints).float()
            state = state + self.trust.sigmoid() * (estimated.detach() - state)
            state = state + self.change(torch.cat([summary, state], dim=-1)).float() / 4
        return Prediction(self.success(summary).float()[:, 0], state, estimated, summary)

    def losses(self, clips: Clips, network: Dynamics) -> dict[str, Tensor]:
        """For each clip, a mean over its frames. Those without a label count as 0."""
        weights = torch.ones_like(clips.labels["success"])
        if self.soon:
            clips, weights = _telling_frames(clips)
        first, codes = network.codes_of(clips)
        success = clips.labels["success"].flatten()
        last = after = codes.new_zeros(*codes.shape[:2], 0)
        if self.widths:
            last, after = (self.state(d["followed_state"]) for d in (clips.states, clips.labels))
        prediction = self(first, codes, clips.actions, last.nan_to_num(0, 0, 0))
        last, after = last.flatten(0, 1), after.flatten(0, 1)
        happened = (success > 0).float()
        emphasis = _EMPHASIS if self.soon else 1.0
        nll = _nll(prediction.logit + math.log(emphasis), happened)
        losses = {"success": nll * (1 + (emphasis - 1) * happened) * success.isfinite()}
        if self.soon:
            soon = clips.labels["soon"].flatten(0, 1)
            nll = _nll(self.soon(prediction.summary).float(), soon.nan_to_num())
            losses["soon"] = (nll * soon.isfinite()).mean(dim=1) / weights.flatten()
        if self.widths:
            known = (last + after).isfinite().all(dim=-1)
            losses["state"] = _distance(prediction.state, after) * known
            losses["sight"] = _distance(prediction.estimated, last) * known
        means = {k: (loss.view(len(codes), -1) * weights).mean(dim=1) for k, loss in losses.items()}
        total = torch.stack([_WEIGHTS[name] * mean for name, mean in means.items()]).sum(dim=0)
        # Under names of their own, since a recipe's `counts` weights those of the heads.
        return {"loss": total} | {f"{name}_loss": mean for name, mean in means.items()}

    @torch.no_grad()
    def read(
        self, first: Tensor, codes: Tensor, actions: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For one frame of each: the probability of success, and the next state in its units."""
        last = self.state(state).nan_to_num(0, 0, 0)
        prediction = self(first, codes[:, None], actions[:, None], last[:, None])
        return prediction.logit.sigmoid(), self.state.restore(prediction.state, clip=True)


def _telling_frames(clips: Clips) -> tuple[Clips, Tensor]:
    """A few frames of long clips, mostly those that lead up to a success, and their weights.

    The weights undo that preference, so the probabilities stay calibrated.
    """
    success = clips.labels["success"]
    happened = (success > 0).float()
    # NaN where the clip ends too soon to tell, or the frame has no label.
    ahead = (F.pad(happened, (0, n - 1), value=math.nan).unfold(1, n, 1).amax(2) for n in _SOON)
    soon = torch.stack([*ahead], dim=2) + 0 * success[..., None]
    clips = replace(clips, labels=clips.labels | {"soon": soon})
    odds = success.isfinite() * (1 + 5 * soon[..., 0].nan_to_num() + 5 * happened) + 1e-6
    shares = odds / odds.sum(dim=1, keepdim=True)
    times = torch.multinomial(shares, _FRAMES, replacement=True)
    return clips.at(times), 1 / (shares.gather(1, times) * shares.shape[1])


def _nll(logits: Tensor, labels: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, labels, reduction="none")


def _distance(guess: Tensor, true: Tensor) -> Tensor:
    return ((guess - true.nan_to_num(0, 0, 0)).square().mean(dim=-1) + 1e-5).sqrt()


def _head(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, outputs))
