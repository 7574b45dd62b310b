"""The few-step sampler, and its twin without a model. Ends are (2, dof): start and goal."""

from itertools import pairwise

import torch
from torch import Tensor

from etude.families.planner.config import DiffusionConfig, SamplerConfig
from etude.families.planner.denoiser import Denoiser
from etude.families.planner.diffusion import pin
from etude.families.planner.guidance import Guide
from etude.families.planner.mlp import sine_waves
from etude.families.planner.splines import spline_of

_HIGHEST, _LOWEST = 1.7, 0.08
"""Ratios of noise to signal. Above, nothing is decided yet; below, guidance does the rest."""
_MOSTLY_COOL = 8
"""The power by which the temperature rises from the first sample to the last."""
_WANDER = 0.8
"""The size of the longest wave on a straight line, as a share of each joint's half range."""


def sample_few_step(
    denoiser: Denoiser, guide: Guide, ends: Tensor, config: SamplerConfig, noise: Tensor
) -> Tensor:
    """Waypoints, (n, horizon, dof), from unit noise in the shape of n trajectories.

    This is DDIM (Song, Meng and Ermon 2021), with guidance on each estimate of the clean path.
    """
    schedule, spline = denoiser.schedule, denoiser.spline
    levels = schedule.spaced(config.passes or denoiser.passes, _HIGHEST, _LOWEST)
    line = denoiser.from_points(spline.line(*ends)[None])
    signal, spread = schedule.signal, schedule.noise
    # The cool samples give short paths, and the hot ones the detours that new obstacles call for.
    coolest = min(config.temperature, 1)
    shares = torch.linspace(0, 1, len(noise), device=noise.device) ** _MOSTLY_COOL
    heat = coolest + (config.temperature - coolest) * shares
    noisy = signal[levels[0]] * line + spread[levels[0]] * heat[:, None, None] * noise
    for number, (level, below) in enumerate(pairwise(levels)):
        clean = denoiser(pin(noisy, line), level)
        noise = (noisy - signal[level] * clean) / spread[level]
        if number and config.guided and config.steps_between:
            points = _guided(guide, denoiser.to_points(clean, ends), config.steps_between)
            clean = denoiser.from_points(points)
        noisy = signal[below] * clean + spread[below] * noise
    points = denoiser.to_points(denoiser(pin(noisy, line), levels[-1]), ends)
    return spline.waypoints(_guided(guide, points, config.steps_after if config.guided else 0))


def sample_without_model(
    guide: Guide, ends: Tensor, config: SamplerConfig, count: int, generator: torch.Generator
) -> Tensor:
    """The baseline: as many steps of guidance, from the straight line plus smooth noise.

    The first sample is the line itself, and each further one strays more.
    """
    spline, scene = spline_of(guide.spline.points, guide.spline.horizon), guide.checker.scene
    lower, upper = torch.tensor([scene.lower, scene.upper], dtype=torch.float32)
    inner = spline.points - 2
    waves = torch.randn(count, inner, scene.dof, generator=generator)
    waves *= torch.arange(1, inner + 1)[:, None] ** -1.5 * (upper - lower) / 2
    waves *= torch.linspace(0, _WANDER * (inner / 2) ** 0.5, count)[:, None, None]
    points = spline.line(*ends) + torch.nn.functional.pad(sine_waves(inner) @ waves, (0, 0, 1, 1))
    passes = config.passes or DiffusionConfig.passes
    steps = config.steps_after + config.steps_between * max(passes - 2, 0)
    limits = torch.from_numpy(guide.checker.limits)
    return spline.waypoints(_guided(guide, points.clamp(*limits), steps))


def _guided(guide: Guide, points: Tensor, steps: int) -> Tensor:
    return torch.from_numpy(guide(points.numpy(), steps))
