"""A denoiser that sees a whole trajectory at once.

It describes a trajectory by the sine waves in its departure from the straight line. Paths are
smooth, so most waves are tiny, and a linear filter removes most of the noise. The network only
corrects that filter, scaled wave by wave as Karras et al. (2022) scale whole images. Untrained, it
is a Gaussian prior over smooth paths from start to goal.
"""

import math

import torch
from torch import Tensor, nn

from etude.families.planner.config import NetworkConfig
from etude.families.planner.diffusion import Schedule
from etude.nn.blocks import FeedForward

_FEATURES = 16
"""Sines, and as many cosines, of each end, shared out among its coordinates."""


def sine_waves(count: int) -> Tensor:
    """An orthonormal basis, (count, count), of the shapes that vanish just beyond both ends."""
    numbers = torch.arange(1, count + 1)
    return torch.sin(numbers[:, None] * numbers * math.pi / (count + 1)) * (2 / (count + 1)) ** 0.5


class Block(nn.Module):
    """Not a `DenseLayer`, which projects a vector to its scale and shift, and starts as the
    identity. With a few levels of noise a table is cheaper, and makes the norm's own weights idle.
    """

    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        self.modulation = nn.Embedding(levels, 2 * width)
        nn.init.zeros_(self.modulation.weight)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.feed_forward = FeedForward(width, 2 * width)

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        scale, shift = self.modulation(level).chunk(2, dim=1)
        return x + self.feed_forward(self.norm(x) * (1 + scale) + shift)


class WaveMlp(nn.Module):
    places: Tensor
    waves: Tensor
    signal: Tensor
    ratio: Tensor
    rates: Tensor
    spread: Tensor
    """Of each wave in each channel of the training data."""

    def __init__(
        self, config: NetworkConfig, places: Tensor, channels: int, schedule: Schedule
    ) -> None:
        """`places` says how far along the straight line each state of a trajectory lies."""
        super().__init__()
        inner, octaves = len(places) - 2, max(_FEATURES // channels, 1)
        for name, values in {
            "places": places[:, None],
            "waves": sine_waves(inner),
            "signal": schedule.signal[:, None, None],
            "ratio": (schedule.noise / schedule.signal)[:, None, None],
            "rates": 1.5 * torch.arange(1, octaves + 1),
        }.items():
            self.register_buffer(name, values.clone(), persistent=False)
        self.register_buffer("spread", torch.ones(inner, channels))
        self.embed = nn.Linear((inner + 2 + 4 * octaves) * channels, config.width)
        self.layers = nn.ModuleList(Block(config.width, len(schedule)) for _ in range(config.depth))
        self.head = nn.Linear(config.width, inner * channels)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    @property
    def units(self) -> list[nn.Module]:
        return list(self.layers)

    def fit(self, clean: Tensor) -> None:
        waves = self.waves @ (clean[:, 1:-1] - self._line(clean))
        self.spread.copy_(waves.square().mean(dim=0).sqrt().clamp(min=1e-3))

    def forward(self, noisy: Tensor, level: Tensor) -> Tensor:
        """The clean trajectory, from a noisy one, (batch, length, channels), with clean ends."""
        line, ratio = self._line(noisy), self.ratio[level]
        variance = self.spread.square() + ratio.square()
        with torch.autocast(noisy.device.type, enabled=False):
            waves = self.waves @ (noisy[:, 1:-1] / self.signal[level] - line)
        filtered, ends = waves * (self.spread / variance), noisy[:, [0, -1]].flatten(1)
        angles = (ends[..., None] * self.rates).flatten(1)

        x = self.embed(torch.cat([filtered.flatten(1), 2 * ends, angles.sin(), angles.cos()], 1))
        for layer in self.layers:
            x = layer(x, level)
        correction = self.head(x).float().view(waves.shape) * (ratio * variance.rsqrt())

        with torch.autocast(noisy.device.type, enabled=False):
            inner = line + self.waves @ (self.spread * (filtered + correction))
        return torch.cat([noisy[:, :1], inner, noisy[:, -1:]], dim=1)

    def _line(self, trajectories: Tensor) -> Tensor:
        return torch.lerp(trajectories[:, :1], trajectories[:, -1:], self.places[1:-1])
