"""From images: success, mostly by where the scene's colours lie relative to each other.

Success is often a matter of a pixel or two between an object and its goal. A convolutional network
does not learn to measure that from a few hundred successes, so it is given the measurements.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.episode import Dataset
from etude.families.world.classifiers.base import SuccessClassifier
from etude.families.world.clips import Clips
from etude.families.world.colours import colour_clusters
from etude.families.world.config import WorldSpec
from etude.families.world.dynamics.base import Dynamics
from etude.nn.blocks import DenseLayer
from etude.nn.precision import plain_float32
from etude.nn.vision.convolutional import KeypointEncoder

_COLOURS, _KEYPOINTS, _WIDTH = 6, 8, 64
_FRAMES = 6
"""Of each clip."""
_CLIP = 34
"""Longer clips are cut to this, or padding would dilute their successes."""
_SOON = (2, 4, 12)
"""It also learns whether success comes within so many frames. That is a label for every frame,
where success itself marks one in a hundred."""
_EMPHASIS = 10.0
"""A success counts this many times. A shift of the logit undoes that in use."""
_NOISE = 0.05
"""On the measurements. Imagined frames are never as clean as true ones."""


class Blobs(nn.Module):
    """The image moments of each of a camera's usual colours."""

    width = 6 * _COLOURS + 3 * (math.comb(_COLOURS, 2) + _COLOURS**2)
    logits: Tensor
    powers: Tensor
    pairs: Tensor

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        y, x = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in size)).T
        powers = torch.stack([x, y, x * x, y * y, x * y, torch.ones_like(x)], dim=1) / len(x)
        # Each colour now, with each other one now, and with every one in the first frame.
        one, other = torch.eye(2 * _COLOURS)[torch.triu_indices(_COLOURS, 2 * _COLOURS, 1)]
        self.register_buffer("logits", torch.zeros(_COLOURS, 4))
        self.register_buffer("powers", powers, persistent=False)
        self.register_buffer("pairs", one - other, persistent=False)

    def fit(self, images: Tensor) -> None:
        centres, _ = colour_clusters(images.flatten(0, -2), _COLOURS)
        sharpness = 20 / torch.cdist(centres, centres).square().median().clamp_min(0.01)
        bias = -centres.square().sum(dim=1, keepdim=True)
        self.logits.copy_(sharpness * torch.cat([2 * centres, bias], dim=1))

    def forward(self, first: Tensor, images: Tensor) -> Tensor:
        """From (batch, height, width, 3) and the same with a time axis, (batch, time, width)."""
        # A frame at a time, which stays in the processor's cache.
        moments = torch.stack([self._moments(each) for each in (first, *images.unbind(1))], dim=1)
        sums, area = moments.split(5, dim=-1)
        centres, squares = (sums / (area + 1e-4)).split([2, 3], dim=-1)
        spreads = squares - centres[..., [0, 1, 0]] * centres[..., [0, 1, 1]]
        shapes = torch.cat([centres, spreads.mul(30).asinh(), (area + 1e-3).log() / 2], dim=-1)
        now = centres[:, 1:]
        apart = self.pairs @ torch.cat([now, centres[:, :1].expand_as(now)], dim=2)
        squared = apart.square().sum(dim=-1, keepdim=True) + 1e-3
        between = torch.cat([apart * squared.rsqrt(), squared.log() + 1], dim=-1)
        return torch.cat([shapes[:, 1:].flatten(2), between.flatten(2)], dim=2)

    def _moments(self, images: Tensor) -> Tensor:
        weights, bias = self.logits.expand(len(images), -1, -1).split(3, dim=2)
        return torch.baddbmm(bias, weights, images.flatten(1, 2).mT).softmax(dim=1) @ self.powers


class ImageClassifier(SuccessClassifier):
    def __init__(self, spec: WorldSpec, code_shape: tuple[int, int, int]) -> None:
        super().__init__(spec)
        size = code_shape[:2]
        self.blobs: Any = nn.ModuleList(Blobs(size) for _ in spec.cameras)
        self.encoders: Any = nn.ModuleList(
            KeypointEncoder(size, 16, 1, _KEYPOINTS) for _ in spec.cameras
        )
        self.embed = nn.Linear(len(spec.cameras) * (Blobs.width + 2 * _KEYPOINTS), _WIDTH)
        self.layers = nn.ModuleList(DenseLayer(_WIDTH, condition=_WIDTH) for _ in range(2))
        self.logits = nn.Linear(_WIDTH, 1 + len(_SOON))

    def fit(self, datasets: Sequence[Dataset], codes: Tensor | None) -> None:
        if codes is not None:
            views = codes.flatten(0, 1).unbind(dim=1)
            for blobs, encoder, images in zip(self.blobs, self.encoders, views, strict=True):
                blobs.fit(images)
                encoder.fit(images.movedim(-1, 1))
        super().fit(datasets, codes)

    def forward(self, first: Tensor, codes: Tensor, actions: Tensor) -> Tensor:
        """The logits of success, emphasised, and of success soon: (batch, time, 1 + 3)."""
        features = []
        for number, (blobs, encoder) in enumerate(zip(self.blobs, self.encoders, strict=True)):
            images = codes[:, :, number]
            with plain_float32(codes.device):
                measured = blobs(first[:, number], images)
            if self.training:
                measured = measured + _NOISE * torch.randn_like(measured)
            keypoints = encoder(images.flatten(0, 1).movedim(-1, 1)).view(*images.shape[:2], -1)
            features += [measured, keypoints / 3]
        hidden, taken = self.embed(torch.cat(features, dim=2)), self.actions(actions)
        for layer in self.layers:
            hidden = layer(hidden, taken)
        return self.logits(hidden).float()

    def losses(self, clips: Clips, network: Dynamics) -> dict[str, Tensor]:
        clips, weights = _telling_frames(clips.during(0, _CLIP))
        labels = clips.labels["soon"]
        logits = self(*network.codes_of(clips), clips.actions)
        nll = F.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), reduction="none")
        nll = nll * labels.isfinite()
        weights = weights * (1 + (_EMPHASIS - 1) * (labels[..., 0] > 0))
        success, soon = (nll[..., 0] * weights).mean(dim=1), nll[..., 1:].mean(dim=(1, 2))
        return {"loss": success + soon, "success_loss": success, "soon_loss": soon}

    @torch.no_grad()
    def read(
        self, first: Tensor, codes: Tensor, actions: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits = self(first, codes[:, None], actions[:, None])
        return (logits[:, 0, 0] - math.log(_EMPHASIS)).sigmoid(), state


def _telling_frames(clips: Clips) -> tuple[Clips, Tensor]:
    """A few frames of long clips, mostly those that lead up to a success, and their weights.

    The weights undo that preference, so the probabilities stay calibrated.
    """
    success = clips.labels["success"]
    happened = (success > 0).float()
    # NaN where the clip ends too soon to tell, or the frame has no label.
    padded = ((n, F.pad(happened, (0, n - 1), value=math.nan)) for n in (1, *_SOON))
    soon = torch.stack([each.unfold(1, n, 1).amax(dim=2) for n, each in padded], dim=2)
    clips = replace(clips, labels=clips.labels | {"soon": soon + 0 * success[..., None]})
    odds = success.isfinite() * (1 + 3 * soon[..., :3].nan_to_num().sum(dim=2)) + 1e-6
    shares = odds / odds.sum(dim=1, keepdim=True)
    times = torch.multinomial(shares, _FRAMES, replacement=True)
    return clips.at(times), 1 / (shares.gather(1, times) * shares.shape[1])
