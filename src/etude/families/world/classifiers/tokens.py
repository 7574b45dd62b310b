"""From a tokenizer's codes: success, and the next state, which those networks do not predict."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.episode import Dataset
from etude.data.normalizer import Normalizer
from etude.families.world.classifiers.base import SuccessClassifier
from etude.families.world.clips import Clips
from etude.families.world.config import WorldSpec
from etude.families.world.dynamics.base import Dynamics
from etude.families.world.labels import fit_known_states
from etude.nn.blocks import FeedForward, NeighbourMixing

_WIDTH = 32
_KEYPOINTS = 4
_HIDDEN = 64
_CODE_NOISE = 0.2
"""In standard deviations of the codes. Imagined frames are never as clean as true ones."""
_STATE_NOISE = 0.1
"""In standard deviations. It teaches the network to correct the last state from the image."""
_WEIGHTS = {"success": 1.0, "state": 0.3, "sight": 0.1}
"""Success is rare, so its loss is small, and the others would crowd it out."""


class Prediction(NamedTuple):
    logit: Tensor
    """That the frame's actions bring success, (batch,)."""
    state: Tensor
    """After those actions, normalised, (batch, width)."""
    estimated: Tensor
    """The state before them, from the image alone."""


class TokenClassifier(SuccessClassifier):
    mean: Tensor
    spread: Tensor
    positions: Tensor

    def __init__(self, spec: WorldSpec, code_shape: tuple[int, int, int]) -> None:
        super().__init__(spec)
        state, (rows, columns, channels) = sum(self.widths.values()), code_shape
        grid = (len(spec.cameras) * rows, columns)
        self.look = nn.Conv2d(channels, _WIDTH, kernel_size=3, padding=1)
        self.recall = nn.Conv2d(channels, _WIDTH, kernel_size=3, padding=1, bias=False)
        self.position = nn.Embedding.from_pretrained(torch.zeros(grid[0] * grid[1], _WIDTH), False)
        self.neighbours = NeighbourMixing(_WIDTH)
        self.think = FeedForward(_WIDTH, _WIDTH)
        self.points = nn.Linear(_WIDTH, 3 * _KEYPOINTS)
        summary = 2 * _WIDTH + 2 * _KEYPOINTS
        self.success = _head(summary, 1)
        if state:
            self.sight = nn.Linear(2 * _KEYPOINTS, state)
            self.trust = nn.Parameter(torch.zeros(state))
            self.change = _head(summary + state, state)
        self.state = Normalizer(state)
        positions = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in grid))
        self.register_buffer("positions", positions, persistent=False)
        self.register_buffer("mean", torch.zeros(*grid, channels))
        self.register_buffer("spread", torch.ones(1))

    def fit(self, datasets: Sequence[Dataset], codes: Tensor | None) -> None:
        if codes is not None:
            codes = codes.flatten(2, 3)
            self.mean.copy_(codes.mean(dim=(0, 1)))
            self.spread.copy_((codes - self.mean).square().mean().sqrt().clamp_min(1e-3))
        fit_known_states(self.state, datasets, self.widths)
        super().fit(datasets, codes)

    def forward(self, first: Tensor, codes: Tensor, actions: Tensor, state: Tensor) -> Prediction:
        """A prediction on each frame of some episodes, with batch and time as one axis.

        The arguments are those of `read`, but the state is normalised, and all except `first` have
        a time axis after the batch.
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
        return Prediction(self.success(summary).float()[:, 0], state, estimated)

    def losses(self, clips: Clips, network: Dynamics) -> dict[str, Tensor]:
        first, codes = network.codes_of(clips)
        success = clips.labels["success"].flatten()
        last = after = codes.new_zeros(*codes.shape[:2], 0)
        if self.widths:
            last, after = (self.state(d["followed_state"]) for d in (clips.states, clips.labels))
        prediction = self(first, codes, clips.actions, last.nan_to_num(0, 0, 0))
        last, after = last.flatten(0, 1), after.flatten(0, 1)
        happened = (success > 0).float()
        nll = F.binary_cross_entropy_with_logits(prediction.logit, happened, reduction="none")
        losses = {"success": nll * success.isfinite()}
        if self.widths:
            known = (last + after).isfinite().all(dim=-1)
            losses["state"] = _distance(prediction.state, after) * known
            losses["sight"] = _distance(prediction.estimated, last) * known
        means = {k: loss.view(len(codes), -1).mean(dim=1) for k, loss in losses.items()}
        total = torch.stack([_WEIGHTS[name] * mean for name, mean in means.items()]).sum(dim=0)
        return {"loss": total} | {f"{name}_loss": mean for name, mean in means.items()}

    @torch.no_grad()
    def read(
        self, first: Tensor, codes: Tensor, actions: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        last = self.state(state).nan_to_num(0, 0, 0)
        prediction = self(first, codes[:, None], actions[:, None], last[:, None])
        return prediction.logit.sigmoid(), self.state.restore(prediction.state, clip=True)


def _distance(guess: Tensor, true: Tensor) -> Tensor:
    return ((guess - true.nan_to_num(0, 0, 0)).square().mean(dim=-1) + 1e-5).sqrt()


def _head(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, outputs))
