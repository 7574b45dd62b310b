"""An action head: a Gaussian over the chunk, with a learned deviation for each value.

etude train policy-mlp --network.architecture gaussian --data DATA --out RUN
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from etude.families.policy.heads.config import HeadConfig
from etude.families.policy.heads.head import ActionHead, Context, Setup, Targets, Trunk
from etude.nn.sampling import Sampler


@dataclass(frozen=True, kw_only=True)
class GaussianConfig(HeadConfig):
    sampling = ("temperature",)

    architecture: Literal["gaussian"] = "gaussian"
    min_std: float = 0.05
    """The least deviation, of normalised actions."""

    def build(self, setup: Setup) -> ActionHead:
        return GaussianHead(setup, self)


class GaussianHead(ActionHead):
    def __init__(self, setup: Setup, config: GaussianConfig) -> None:
        super().__init__()
        self.shape, self.min_std = (setup.chunk.length, setup.chunk.width), config.min_std
        self.noise_size = setup.chunk.length * setup.chunk.width
        self.trunk = Trunk(setup, config.width, config.layers, config.dropout)
        self.output = nn.Linear(config.width, 2 * self.noise_size)

    def forward(self, context: Context) -> tuple[Tensor, Tensor]:
        """Means and deviations, each (batch, length, action width)."""
        mean, raw = self.output(self.trunk(context)).unflatten(1, (2, *self.shape)).unbind(1)
        return mean, nn.functional.softplus(raw) + self.min_std

    def loss(self, context: Context, targets: Targets) -> dict[str, Tensor]:
        mean, std = self(context)
        nll = (((targets.actions - mean) / std).square() / 2 + std.log()).mean(dim=2)
        mask = torch.ones_like(nll) if targets.mask is None else targets.mask
        return {"loss": (nll * mask).sum(dim=1) / mask.sum(dim=1)}

    def sample(self, context: Context, noise: Tensor, sampler: Sampler) -> Tensor:
        mean, std = self(context)
        if not sampler.temperature:
            return mean
        normal = torch.special.ndtri(noise.clamp_min(1e-7)).view_as(mean)
        return mean + sampler.temperature * std * normal
