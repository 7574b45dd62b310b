"""How unlike the demonstrations an observation is, for the controller's alarm."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from etude.data.episode import Dataset, spread
from etude.data.frames import Frames, resize
from etude.errors import BadSampleError
from etude.families.inputs import cameras_in
from etude.families.policy.config import PolicySpec
from etude.families.skills.shapes import states_for

_SIDE, _AXES = 8, 16
_EPISODES, _STEPS = 64, 32
_FALSE_ALARMS = 0.05


class Novelty(nn.Module):
    """The Mahalanobis distance of thumbnails and state under probabilistic PCA."""

    center: Tensor
    scale: Tensor
    axes: Tensor
    variances: Tensor
    """Along each axis, and last along every other direction."""
    threshold: Tensor

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.spec = spec
        width = len(spec.cameras) * 3 * _SIDE**2 + sum(spec.state.values())
        shapes = {"center": (width,), "scale": (width,), "axes": (_AXES, width)}
        for name, shape in (shapes | {"variances": (_AXES + 1,)}).items():
            self.register_buffer(name, torch.ones(shape))
        self.register_buffer("threshold", torch.zeros(()))

    def fit(self, train: Sequence[Dataset], held_out: Sequence[Dataset]) -> None:
        """The threshold is conformal, over each held-out episode's largest distance."""
        episodes, others = list(self._episodes(train)), list(self._episodes(held_out))
        if not episodes or not others:
            return
        rows = torch.cat(episodes).double()
        center, scale = rows.mean(dim=0), rows.std(dim=0, correction=0)
        # Pixels that never change would otherwise alarm at any flicker.
        scale = scale.clamp(min=1e-3)
        scale[: len(self.spec.cameras) * 3 * _SIDE**2].clamp_(min=8)
        scaled = (rows - center) / scale
        variances, axes = torch.linalg.eigh(scaled.T @ scaled / len(rows))
        variances, axes = variances.flip(0), axes.T.flip(0)[:_AXES]
        axes = axes * axes.gather(1, axes.abs().argmax(dim=1, keepdim=True)).sign()
        self.center[:], self.scale[:], self.axes[:] = center, scale, 0
        self.axes[: len(axes)] = axes
        self.variances[: len(axes)] = variances[:_AXES] + 1e-2
        self.variances[-1] = variances[_AXES:].mean().nan_to_num() + 1e-2
        largest = sorted(float(self._distance(episode).max()) for episode in others)
        rank = math.ceil((len(largest) + 1) * (1 - _FALSE_ALARMS))
        self.threshold.fill_(largest[min(rank, len(largest)) - 1])

    def score(self, frames: Sequence[np.ndarray], state: np.ndarray) -> float | None:
        """Of the last step, as a share of the threshold. None if nothing was held out."""
        distance = self._distance(_features([each[-1:] for each in frames], state[-1:]))
        return float(distance / self.threshold) if self.threshold else None

    def _distance(self, rows: Tensor) -> Tensor:
        scaled = (rows.to(self.center.device) - self.center) / self.scale
        along = scaled @ self.axes.T
        beside = (scaled - along @ self.axes).square().sum(dim=1, keepdim=True)
        return (torch.cat([along.square(), beside], dim=1) / self.variances).sum(dim=1).sqrt()

    def _episodes(self, datasets: Sequence[Dataset]) -> Iterator[Tensor]:
        for dataset in datasets:
            keys = zip(
                cameras_in(dataset, list(self.spec.cameras)),
                self.spec.cameras.values(),
                strict=True,
            )
            cameras = [Frames(dataset, key, camera.size) for key, camera in keys]
            states = states_for(dataset, self.spec.state) if self.spec.state else None
            for index in spread(len(dataset), -(-_EPISODES // len(datasets))):
                length = len(dataset[index])
                steps = spread(length, _STEPS)
                try:
                    frames = [camera.read(index, 0, length)[steps] for camera in cameras]
                    state = states.read(index, 0, length) if states else np.zeros((length, 0))
                    yield _features(frames, state[steps])
                except BadSampleError:  # Training meets it too, and applies --bad-samples.
                    continue


def _features(frames: Sequence[np.ndarray], state: np.ndarray) -> Tensor:
    thumbnails = [resize(each, _SIDE).reshape(len(each), -1) for each in frames]
    return torch.from_numpy(np.concatenate([*thumbnails, state], axis=1, dtype=np.float32))
