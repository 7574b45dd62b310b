"""Latent regression: how all of a frame's codes change, from one forward pass.

Fine codes vary smoothly as an object moves, so the change is regressed rather than classified.
That learns in minutes and keeps objects whole, but gives one future: the average one.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from etude.data.episode import Dataset
from etude.families.tokenizer.model import Tokenizer
from etude.families.world.actions import ActionFeatures, LastAction
from etude.families.world.clips import Clips
from etude.families.world.config import PROMPT, WorldSpec
from etude.families.world.dynamics.base import Memory, Sample
from etude.families.world.dynamics.config import RegressionConfig
from etude.families.world.dynamics.tokens import TokenDynamics
from etude.families.world.heads import Heads
from etude.nn.blocks import NeighbourMixing, plane_waves, zeroed

_SMALLEST_SCALE = 1e-3
"""For a camera in which nothing moves."""
_SHUT = -3
"""The logit of an untrained gate."""
_SMOOTHING = 1e-3
"""Keeps the root's gradient finite on frames in which nothing moves."""
_HEAD_WEIGHT = 0.2
"""A small network has little to spare from its frames."""


class Layer(nn.Module):
    """The action scales and shifts the features (FiLM): motion is their product, not their sum."""

    def __init__(self, config: RegressionConfig) -> None:
        super().__init__()
        width = config.width
        self.neighbours = NeighbourMixing(width)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.modulation = zeroed(nn.Linear(width, 2 * width))
        # Most of a frame is still, and the quickest way to say so is to switch every unit off, for
        # good. The inner norm keeps half of them on.
        inner = config.expansion * width
        self.feed_forward = nn.Sequential(
            nn.Linear(width, inner),
            nn.LayerNorm(inner, elementwise_affine=False),
            nn.GELU(),
            zeroed(nn.Linear(inner, width)),
            nn.Dropout(config.dropout),
        )

    def forward(self, grid: Tensor, action: Tensor) -> Tensor:
        grid = grid + self.neighbours(grid)
        scale, shift = self.modulation(action).chunk(2, dim=-1)
        return grid + self.feed_forward(torch.addcmul(shift, self.norm(grid), 1 + scale))


class LatentRegression(TokenDynamics):
    """Inside, the cameras' grids lie one above the other, as one."""

    mean: Tensor
    spread: Tensor
    change: Tensor
    """The root mean square of the change in a code from one frame to the next."""
    limit: Tensor
    """No code is larger."""

    def __init__(self, config: RegressionConfig, spec: WorldSpec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        width, channels = config.width, tokenizer.channels
        grid = (len(spec.cameras) * tokenizer.grid[0], tokenizer.grid[1])
        self.summary_width, self.recalls = 3 * width, config.recall
        self.actions = ActionFeatures(spec.actions, spec.stride)
        self.embed_frames = nn.Conv2d(
            (2 + self.recalls) * channels, width, kernel_size=3, padding=1
        )
        self.embed_action = nn.Sequential(
            nn.Linear(self.actions.width, 2 * width), nn.GELU(), nn.Linear(2 * width, 2 * width)
        )
        self.position = nn.Embedding.from_pretrained(torch.zeros(math.prod(grid), width), False)
        self.reach = nn.Embedding.from_pretrained(plane_waves(grid, width), freeze=False)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        # An untrained network repeats the last frame.
        self.head = zeroed(nn.Linear(width, channels + self.recalls))
        self.register_buffer("mean", torch.zeros(*grid, channels))
        for name in ("spread", "change", "limit"):
            self.register_buffer(name, torch.ones(1))

    def fit(self, clips: Clips, datasets: Sequence[Dataset]) -> None:
        codes = self._codes(clips.tokens)
        self.mean.copy_(codes.mean(dim=(0, 1)))
        self.limit.copy_(codes.abs().max().clamp_min(1))
        for scale, values in [(self.spread, codes - self.mean), (self.change, codes.diff(dim=1))]:
            scale.copy_(values.square().mean().sqrt().clamp_min(_SMALLEST_SCALE))

    def forward(self, prompt: Tensor, actions: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Continue two frames, given t actions from the earlier on, and the episode's first.

        Predictions are fed back unrounded, so that slow motion adds up.

        Returns:
            t − 1 further codes, and the summary of each step, (batch, t − 1, summary_width).
        """
        previous, current = prompt.unbind(dim=1)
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
        positions = torch.addcmul(self.position.weight, painted[:, None], self.reach.weight)
        grid = grid + positions.view(grid.shape)
        for layer in self.layers:
            grid = layer(grid, everywhere[:, None, None])
        change = self.head(grid)
        if self.recalls:
            # A gate copies the first frame exactly, which a sum of learned changes never would.
            change, gate = change[..., :-1], (change[..., -1:] + _SHUT).sigmoid()
            current = current + gate * (first - current)
        following = (current + change * (self.change / 2)).clamp(-self.limit, self.limit)
        return following, torch.cat([grid.mean(dim=(1, 2)), grid.amax(dim=(1, 2)), everywhere], -1)

    def remembered(self, count: int) -> Sequence[int]:
        return range(count)[-2:]

    def begin(self, tokens: Tensor, actions: Tensor) -> Memory:
        codes, count = self._codes(tokens), tokens.shape[1]
        recent = codes[:, [max(0, count - 2), -1]]
        return {"first": codes[:, 0].clone(), "recent": recent} | LastAction.of(actions)

    def remember_first(self, memory: Memory, frames: Sequence[Tensor], state: Tensor) -> None:
        if self.recalls:
            memory["first"] = self.encode(frames).flatten(1, 2)

    def advance(
        self, memory: Memory, actions: Tensor, sample: Sample, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        quantizer, actions = self.tokenizer.quantizer, LastAction.joined(memory, actions)
        codes, summary = self(memory["recent"], actions, memory["first"])
        memory["recent"] = torch.cat([memory["recent"][:, 1:], codes], dim=1)
        # A decoder of FSQ's codes makes sense of what lies between them. A codebook's does not.
        if self.tokenizer.spec.quantizer.method != "fsq":
            codes = quantizer.codes(quantizer.tokens(codes))
        return codes[:, 0].unflatten(1, (len(self.spec.cameras), -1)), summary[:, 0]

    def window(self, unroll: int, lengths: Sequence[int]) -> tuple[int, range]:
        # Every step of an episode, the first and the last too, is some example's first to predict.
        return PROMPT + unroll, range(PROMPT - 1, PROMPT)

    def losses(
        self, clips: Clips, heads: Heads, unroll: int, corruption: float
    ) -> dict[str, Tensor]:
        """Each imagined frame's root mean squared code error."""
        clips = clips.during(0, PROMPT + unroll)
        codes = self._codes(clips.tokens)
        prompt = codes[:, :PROMPT]
        if corruption:  # The same in both frames, as drift is.
            prompt = prompt + corruption * torch.randn_like(prompt[:, :1])
        first = self._codes(torch.stack(clips.first, dim=2)) if self.recalls else prompt
        imagined, summary = self(prompt, clips.actions[:, :-1], first[:, 0])

        error = ((imagined - codes[:, PROMPT:]) / self.change).square().mean(dim=(2, 3, 4))
        loss = ((error + _SMOOTHING).sqrt() * clips.real[:, PROMPT:]).mean(dim=1)
        by_step = heads.losses(summary, clips.during(PROMPT - 1, -1))
        terms = {name: values.mean(dim=1) for name, values in by_step.items()}
        return {"loss": loss + _HEAD_WEIGHT * sum(terms.values())} | terms

    def _codes(self, tokens: Tensor) -> Tensor:
        return self.tokenizer.quantizer.codes(tokens.flatten(2, 3))
