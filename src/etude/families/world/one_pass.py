"""Predicting how a frame's codes change, all in one pass.

Fine codes vary smoothly as an object moves, so the change is regressed rather than classified.
That learns in minutes and keeps objects whole, but gives one future: the average one.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from etude.families.world.actions import ActionFeatures
from etude.families.world.config import NetworkConfig, WorldSpec
from etude.nn.blocks import NeighbourMixing

_SMALLEST_SCALE = 1e-3
"""For a camera in which nothing moves."""
_SHUT = -3
"""The logit of an untrained gate."""


class Layer(nn.Module):
    """The action scales and shifts the features (FiLM): motion is their product, not their sum."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.width
        self.neighbours = NeighbourMixing(width)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.modulation = _zeroed(nn.Linear(width, 2 * width))
        # Most of a frame is still, and the quickest way to say so is to switch every unit off, for
        # good. The inner norm keeps half of them on.
        inner = config.expansion * width
        self.feed_forward = nn.Sequential(
            nn.Linear(width, inner),
            nn.LayerNorm(inner, elementwise_affine=False),
            nn.GELU(),
            _zeroed(nn.Linear(inner, width)),
            nn.Dropout(config.dropout),
        )

    def forward(self, grid: Tensor, action: Tensor) -> Tensor:
        grid = grid + self.neighbours(grid)
        scale, shift = self.modulation(action).chunk(2, dim=-1)
        return grid + self.feed_forward(torch.addcmul(shift, self.norm(grid), 1 + scale))


class OnePassNetwork(nn.Module):
    """Codes are (batch, [time,] rows, columns, channels)."""

    mean: Tensor
    spread: Tensor
    change: Tensor
    """The root mean square of the change in a code from one frame to the next."""
    limit: Tensor
    """No code is larger."""

    def __init__(self, spec: WorldSpec, grid: tuple[int, int], channels: int) -> None:
        super().__init__()
        width = spec.network.width
        self.summary_width, self.recalls = 3 * width, spec.network.recall
        self.actions = ActionFeatures(spec.actions, spec.stride)
        self.embed_frames = nn.Conv2d(
            (2 + self.recalls) * channels, width, kernel_size=3, padding=1
        )
        self.embed_action = nn.Sequential(
            nn.Linear(self.actions.width, 2 * width), nn.GELU(), nn.Linear(2 * width, 2 * width)
        )
        self.position = nn.Embedding.from_pretrained(torch.zeros(math.prod(grid), width), False)
        self.reach = nn.Embedding.from_pretrained(_plane_waves(grid, width), freeze=False)
        self.layers = nn.ModuleList(Layer(spec.network) for _ in range(spec.network.layers))
        # An untrained network repeats the last frame.
        self.head = _zeroed(nn.Linear(width, channels + self.recalls))
        self.register_buffer("mean", torch.zeros(*grid, channels))
        for name in ("spread", "change", "limit"):
            self.register_buffer(name, torch.ones(1))

    def fit(self, codes: Tensor) -> None:
        """Take the scales of inputs and outputs from a sample of training clips."""
        self.mean.copy_(codes.mean(dim=(0, 1)))
        self.limit.copy_(codes.abs().max().clamp_min(1))
        for scale, values in [(self.spread, codes - self.mean), (self.change, codes.diff(dim=1))]:
            scale.copy_(values.square().mean().sqrt().clamp_min(_SMALLEST_SCALE))

    def forward(
        self, prompt: Tensor, actions: Tensor, first: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Continue two frames, given t actions from the first of them on.

        Predictions are fed back unrounded, so that slow motion adds up.

        Args:
            first: The codes of the frame to recall. By default the prompt's first.

        Returns:
            t − 1 further codes, and the summary of each step, (batch, t − 1, summary_width).
        """
        previous, current = prompt.unbind(dim=1)
        first = previous if first is None else first
        imagined, summaries = [], []
        for action in self.embed_action(self.actions(actions)).unbind(dim=1):
            following, summary = self._next(first, previous, current, action)
            previous, current = current, following
            imagined.append(following)
            summaries.append(summary)
        return torch.stack(imagined, dim=1), torch.stack(summaries, dim=1)

    def _next(
        self, first: Tensor, previous: Tensor, current: Tensor, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        seen = [(current - self.mean) / self.spread, (current - previous) / (2 * self.change)]
        if self.recalls:
            seen.append((first - self.mean) / self.spread)
        grid = self.embed_frames(torch.cat(seen, dim=-1).movedim(-1, 1)).movedim(1, -1)
        # One half of the action acts everywhere alike; the other paints a map over the frame.
        everywhere, painted = action.chunk(2, dim=-1)
        places = torch.addcmul(self.position.weight, painted[:, None], self.reach.weight)
        grid = grid + places.view(grid.shape)
        for layer in self.layers:
            grid = layer(grid, everywhere[:, None, None])
        change = self.head(grid)
        if self.recalls:
            # A gate copies the first frame exactly, which a sum of learned changes never would.
            change, gate = change[..., :-1], (change[..., -1:] + _SHUT).sigmoid()
            current = current + gate * (first - current)
        following = (current + change * (self.change / 2)).clamp(-self.limit, self.limit)
        return following, torch.cat([grid.mean(dim=(1, 2)), grid.amax(dim=(1, 2)), everywhere], -1)


class OnePassMemory:
    """The codes of the first frame and of the last two, and the actions between those.

    Args:
        codes: Of p true frames.
        actions: The p − 1 between them.
    """

    def __init__(self, network: OnePassNetwork, codes: Tensor, actions: Tensor) -> None:
        self.network = network
        self.at_rest = torch.full((len(codes),), codes.shape[1] == 1, device=codes.device)
        self.first = codes[:, 0].clone()
        self.codes = codes[:, [max(0, codes.shape[1] - 2), -1]]
        self.action = actions[:, -1:].sum(dim=1)

    def step(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """The next frame's codes, and the summary."""
        # As at the start of a training episode, the first action stands in for those before it.
        at_rest = self.at_rest.view(-1, *[1] * (action.ndim - 1))
        before = torch.where(at_rest, action[:, :1], self.action)
        actions = torch.stack([before, action], dim=1)
        following, summary = self.network(self.codes, actions, self.first)
        self.codes = torch.cat([self.codes[:, 1:], following], dim=1)
        self.action, self.at_rest = action.clone(), torch.zeros_like(self.at_rest)
        return following[:, 0], summary[:, 0]

    def replace(self, rows: np.ndarray, other: "OnePassMemory") -> None:
        self.codes[rows], self.action[rows] = other.codes, other.action
        self.first[rows], self.at_rest[rows] = other.first, other.at_rest

    def keep(self, rows: np.ndarray) -> None:
        self.codes, self.action = self.codes[rows], self.action[rows]
        self.first, self.at_rest = self.first[rows], self.at_rest[rows]


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _plane_waves(grid: tuple[int, int], count: int) -> Tensor:
    """Smooth random patterns over the grid, (positions, count)."""
    places = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in grid))
    return (places @ (2.5 * torch.randn(2, count)) + 2 * math.pi * torch.rand(count)).sin()
