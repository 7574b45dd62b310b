"""The levels of noise, as in DDPM (Ho, Jain and Abbeel 2020)."""

import math

import torch
from torch import Tensor, nn

from etude.families.planner.config import DiffusionConfig

_LARGEST_BETA = 0.999
"""The reference's last β is 1 up to rounding, which for some numbers of levels gives NaN."""


def betas_of(config: DiffusionConfig) -> Tensor:
    """The share of the variance that each level replaces with noise, float64 (levels,)."""
    if config.schedule == "exponential":
        betas = torch.logspace(-4, 0, config.levels, dtype=torch.float64)
    else:
        times = torch.linspace(0, 1 + 1 / config.levels, config.levels + 1, dtype=torch.float64)
        kept = torch.cos((times / times[-1] + 0.008) / 1.008 * math.pi / 2) ** 2
        betas = 1 - kept[1:] / kept[:-1]
    return betas.clamp(max=_LARGEST_BETA)


class Schedule(nn.Module):
    """Stored with the weights, so that an imported model keeps its own. Levels are (batch,)."""

    signal: Tensor
    noise: Tensor
    """A noisy trajectory is `signal × clean + noise × unit noise`."""
    from_clean: Tensor
    from_noisy: Tensor
    """The weights in the mean of the level below (eq. 7)."""
    log_variance: Tensor

    def __init__(self, config: DiffusionConfig) -> None:
        super().__init__()
        betas = betas_of(config)
        kept = (1 - betas).cumprod(dim=0)
        before = torch.cat([kept.new_ones(1), kept[:-1]])
        for name, values in {
            "signal": kept.sqrt(),
            "noise": (1 - kept).sqrt(),
            "from_clean": betas * before.sqrt() / (1 - kept),
            "from_noisy": (1 - before) * (1 - betas).sqrt() / (1 - kept),
            "log_variance": (betas * (1 - before) / (1 - kept)).clamp(min=1e-20).log(),
        }.items():
            self.register_buffer(name, values.float())

    def __len__(self) -> int:
        return len(self.signal)

    def add_noise(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return _at(self.signal, level) * clean + _at(self.noise, level) * noise

    def remove_noise(self, noisy: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return (noisy - _at(self.noise, level) * noise) / _at(self.signal, level)

    def mean_below(self, clean: Tensor, noisy: Tensor, level: Tensor) -> Tensor:
        return _at(self.from_clean, level) * clean + _at(self.from_noisy, level) * noisy

    def spaced(self, count: int, highest: float, lowest: float) -> list[int]:
        """The levels nearest to a geometric run of ratios of noise to signal."""
        wanted = torch.linspace(math.log(highest), math.log(lowest), count)
        ratios = (self.noise / self.signal).log().cpu()
        return (ratios - wanted[:, None]).abs().argmin(dim=1).tolist()


def pin(trajectories: Tensor, ends: Tensor) -> Tensor:
    """Replace the first and the last state with those of `ends`, (1 or batch, 2 or more, width)."""
    ends = ends.expand(len(trajectories), -1, -1)
    return torch.cat([ends[:, :1], trajectories[:, 1:-1], ends[:, -1:]], dim=1)


def _at(values: Tensor, level: Tensor) -> Tensor:
    return values[level, None, None]
