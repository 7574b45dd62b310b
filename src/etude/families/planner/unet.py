"""The temporal U-Net of Janner et al. (2022), as Motion Planning Diffusion has it."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from etude.families.planner.config import GROUPS, NetworkConfig

_TIME_WIDTH = 32


def _convolution(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, 5, padding=2), nn.GroupNorm(GROUPS, outputs), nn.Mish()
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(inputs, outputs), _convolution(outputs, outputs)
        self.time = nn.Linear(_TIME_WIDTH, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        shift = self.time(nn.functional.mish(time))[..., None]
        return self.second(self.first(x) + shift) + self.skip(x)


class Level(nn.Module):
    def __init__(self, inputs: int, outputs: int, resample: nn.Module | None = None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList([Residual(inputs, outputs), Residual(outputs, outputs)])
        self.resample = resample or nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """The output after resampling, and before it."""
        for block in self.blocks:
            x = block(x, time)
        return self.resample(x), x


class TemporalUnet(nn.Module):
    def __init__(self, config: NetworkConfig, channels: int) -> None:
        super().__init__()
        widths = [config.width * 2**level for level in range(config.depth)]
        self.time = nn.Sequential(
            nn.Linear(_TIME_WIDTH, 128), nn.Mish(), nn.Linear(128, _TIME_WIDTH)
        )
        self.down = nn.ModuleList(
            Level(a, b, nn.Conv1d(b, b, 3, stride=2, padding=1) if b != widths[-1] else None)
            for a, b in pairwise([channels, *widths])
        )
        self.middle = Level(widths[-1], widths[-1])
        self.up = nn.ModuleList(
            Level(2 * a, b, nn.ConvTranspose1d(b, b, 4, stride=2, padding=1))
            for a, b in pairwise(reversed(widths))
        )
        self.end = _convolution(config.width, config.width)
        self.head = nn.Conv1d(config.width, channels, 1)

    @property
    def units(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, Residual)]

    def embed(self, level: Tensor) -> Tensor:
        rates = torch.logspace(0, -4, _TIME_WIDTH // 2, device=level.device)
        angles = level[:, None] * rates
        return self.time(torch.cat([angles.sin(), angles.cos()], dim=1))

    def forward(self, noisy: Tensor, level: Tensor) -> Tensor:
        """From (batch, length, channels) and (batch,) to the same shape as the first."""
        x, time, remembered = noisy.mT, self.embed(level), []
        for down in self.down:
            x, before = down(x, time)
            remembered.append(before)
        x, _ = self.middle(x, time)
        for up in self.up:
            x, _ = up(torch.cat([x, remembered.pop()], dim=1), time)
        return self.head(self.end(x)).mT
