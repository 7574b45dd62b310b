"""Networks that say what to do, from `features`, (batch, history, features), and a task's vector.

A prior describes each token of a chunk, given the tokens before it. `forward` does so for all of a
known chunk at once, as (batch, tokens, head's size), and `generate` for one token after another.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from etude.families.policy.config import PolicySpec
from etude.families.skills.config import SkillsSpec
from etude.nn.blocks import DenseLayer
from etude.nn.quantizer import Quantizer
from etude.nn.transformer import Transformer, position_codes

Choice = Callable[[Tensor, int], Tensor]
"""From the outputs for one place in the chunk, and that place, to tokens, (batch,)."""

_TASK_WIDTH = 32


class Trunk(nn.Module):
    """Residual layers over all that is seen, each modulated by the task."""

    def __init__(self, spec: PolicySpec, features: int) -> None:
        super().__init__()
        network = spec.network
        self.embed = nn.Linear(spec.senses.history * features + _TASK_WIDTH, network.width)
        self.layers = nn.ModuleList(
            DenseLayer(network.width, network.dropout, _TASK_WIDTH) for _ in range(network.layers)
        )

    def forward(self, features: Tensor, task: Tensor) -> Tensor:
        hidden = self.embed(torch.cat([features.flatten(1), task], dim=1))
        for layer in self.layers:
            hidden = layer(hidden, task)
        return hidden


class Regressor(nn.Module):
    """The baseline: scaled actions straight from the trunk, (batch, length, action width)."""

    task_width = _TASK_WIDTH

    def __init__(self, spec: PolicySpec, features: int) -> None:
        super().__init__()
        self.length, width = spec.chunk.length, spec.network.width
        self.trunk = Trunk(spec, features)
        # A prior has one more layer than its trunk, so this has too.
        self.output = nn.Sequential(
            DenseLayer(width, spec.network.dropout),
            nn.LayerNorm(width),
            nn.Linear(width, self.length * spec.chunk.width),
        )

    def forward(self, features: Tensor, task: Tensor) -> Tensor:
        return self.output(self.trunk(features, task)).unflatten(1, (self.length, -1))

    def blocks(self) -> list[nn.Module]:
        return list(self.trunk.layers)


class DensePrior(nn.Module):
    """The trunk runs once. Each token then costs one small network that sees the earlier codes."""

    task_width = _TASK_WIDTH

    def __init__(self, spec: PolicySpec, skills: SkillsSpec, features: int, outputs: int) -> None:
        super().__init__()
        width, channels = spec.network.width, skills.quantizer.channels
        self.trunk = Trunk(spec, features)
        self.norm = nn.LayerNorm(width)
        self.steps = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width + place * channels, width), nn.GELU(), nn.Linear(width, outputs)
            )
            for place in range(skills.network.tokens)
        )

    def forward(
        self, features: Tensor, task: Tensor, tokens: Tensor, quantizer: Quantizer
    ) -> Tensor:
        context, codes = self.norm(self.trunk(features, task)), quantizer.codes(tokens)
        known = (torch.cat([context, codes[:, :n].flatten(1)], 1) for n in range(len(self.steps)))
        return torch.stack([step(x) for step, x in zip(self.steps, known, strict=True)], dim=1)

    def generate(
        self, features: Tensor, task: Tensor, choose: Choice, quantizer: Quantizer
    ) -> Tensor:
        known, tokens = self.norm(self.trunk(features, task)), []
        for place, step in enumerate(self.steps):
            tokens.append(choose(step(known), place))
            known = torch.cat([known, quantizer.codes(tokens[-1])], dim=1)
        return torch.stack(tokens, dim=1)

    def blocks(self) -> list[nn.Module]:
        return list(self.trunk.layers)


class TransformerPrior(nn.Module):
    """QueST's. The sequence is the task, each step seen, a start token, and the chunk's tokens."""

    positions: Tensor

    def __init__(self, spec: PolicySpec, skills: SkillsSpec, features: int, outputs: int) -> None:
        super().__init__()
        network, width = spec.network, spec.network.width
        self.task_width, self.start = width, skills.quantizer.vocabulary
        self.register_buffer("positions", position_codes(skills.network.tokens, width), False)
        self.embed = nn.Linear(features, width)
        self.embed_token = nn.Embedding(self.start + 1, width)
        self.dropout = nn.Dropout(network.dropout)
        self.transformer = Transformer(
            width, network.layers, network.attention_heads, network.dropout
        )
        self.output = nn.Linear(width, outputs)

    def forward(
        self, features: Tensor, task: Tensor, tokens: Tensor, quantizer: Quantizer
    ) -> Tensor:
        hidden = self.transformer(self.dropout(self._sequence(features, task, tokens[:, :-1])))
        return self.output(hidden[:, -tokens.shape[1] :])

    def generate(
        self, features: Tensor, task: Tensor, choose: Choice, quantizer: Quantizer
    ) -> Tensor:
        tokens = task.new_zeros(task.shape[0], 0, dtype=torch.int64)
        new = self._sequence(features, task, tokens)
        # An exported graph cannot write into a cache, so it reads the whole sequence each time.
        capacity, is_cached = new.shape[1] + len(self.positions), not torch.compiler.is_exporting()
        cache = self.transformer.new_cache(len(new), capacity) if is_cached else None
        for place in range(len(self.positions)):
            token = choose(self.output(self.transformer(new, cache)[:, -1]), place)[:, None]
            tokens = torch.cat([tokens, token], dim=1)
            if place + 1 < len(self.positions):
                following = self.embed_token(token) + self.positions[place + 1]
                new = following if cache else torch.cat([new, following], dim=1)
        return tokens

    def context(self, features: Tensor, task: Tensor) -> Tensor:
        return torch.cat([task[:, None], self.embed(features)], dim=1)

    def _sequence(self, features: Tensor, task: Tensor, tokens: Tensor) -> Tensor:
        given = torch.cat([tokens.new_full((tokens.shape[0], 1), self.start), tokens], dim=1)
        embedded = self.embed_token(given) + self.positions[: given.shape[1]]
        return torch.cat([self.context(features, task), embedded], dim=1)

    def blocks(self) -> list[nn.Module]:
        return list(self.transformer.layers)
