"""Autoregressive priors over a chunk's skill tokens, which the skills then decode."""

import torch
from torch import Tensor, nn

from etude.families.policy.heads.distributions import Categorical, LogisticMixture
from etude.families.policy.heads.head import ActionHead, Context, Setup, Targets, Trunk
from etude.families.skills.chunks import mean_error
from etude.families.skills.model import Skills
from etude.nn.fsq import FSQ
from etude.nn.sampling import Sampler
from etude.nn.transformer import Transformer, position_codes


class SkillPrior(ActionHead):
    """`forward(context, tokens)` is teacher-forced, and gives (batch, tokens, outputs)."""

    skills: Skills

    def __init__(self, setup: Setup, components: int) -> None:
        super().__init__()
        vars(self)["skills"] = setup.skills  # Not a submodule: the policy stores them, frozen.
        quantizer, self.noise_size = self.skills.quantizer, self.skills.spec.network.tokens
        self.distribution: Categorical | LogisticMixture = Categorical(quantizer.vocabulary)
        if components and isinstance(quantizer, FSQ):
            self.distribution = LogisticMixture(components, quantizer)

    def generate(self, context: Context, noise: Tensor, sampler: Sampler) -> Tensor:
        """Tokens, (batch, tokens), one after another."""
        raise NotImplementedError

    def loss(self, context: Context, targets: Targets) -> dict[str, Tensor]:
        tokens = targets.tokens
        assert tokens is not None
        outputs = self(context, tokens)
        nll = self.distribution.nll(outputs, tokens).mean(dim=1)
        if not targets.decoder_weight:
            return {"loss": nll}
        noise = torch.rand(tokens.shape, device=tokens.device)
        drawn = self.distribution.sample(outputs.detach(), noise, Sampler(temperature=1))
        error = mean_error(self._decode(drawn), targets.actions, targets.mask)
        return {"loss": nll + targets.decoder_weight * error, "tokens": nll, "decoder": error}

    def sample(self, context: Context, noise: Tensor, sampler: Sampler) -> Tensor:
        return self._decode(self.generate(context, noise, sampler))

    def _decode(self, tokens: Tensor) -> Tensor:
        return self.skills.network.decode(self.skills.quantizer.codes(tokens))


class DensePrior(SkillPrior):
    """The trunk runs once. Each token then costs one small network that sees the earlier codes."""

    def __init__(self, setup: Setup, width: int, layers: int, dropout: float, components: int):
        super().__init__(setup, components)
        channels, outputs = self.skills.spec.quantizer.channels, self.distribution.size
        self.trunk = Trunk(setup, width, layers, dropout)
        self.norm = nn.LayerNorm(width)
        self.steps = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width + n * channels, width), nn.GELU(), nn.Linear(width, outputs)
            )
            for n in range(self.noise_size)
        )

    def forward(self, context: Context, tokens: Tensor) -> Tensor:
        hidden, codes = self.norm(self.trunk(context)), self.skills.quantizer.codes(tokens)
        known = (torch.cat([hidden, codes[:, :n].flatten(1)], 1) for n in range(len(self.steps)))
        return torch.stack([step(x) for step, x in zip(self.steps, known, strict=True)], dim=1)

    def generate(self, context: Context, noise: Tensor, sampler: Sampler) -> Tensor:
        known, tokens = self.norm(self.trunk(context)), []
        for index, step in enumerate(self.steps):
            tokens.append(self.distribution.sample(step(known), noise[:, index], sampler))
            known = torch.cat([known, self.skills.quantizer.codes(tokens[-1])], dim=1)
        return torch.stack(tokens, dim=1)


class TransformerPrior(SkillPrior):
    """QueST's. The sequence is the task, each observation, a start token and the chunk's tokens."""

    positions: Tensor

    def __init__(
        self, setup: Setup, width: int, layers: int, dropout: float, components: int, heads: int
    ) -> None:
        super().__init__(setup, components)
        self.task_width, self.start = width, self.skills.vocabulary
        self.register_buffer("positions", position_codes(self.noise_size, width), False)
        self.embed = nn.Linear(setup.features, width)
        self.embed_token = nn.Embedding(self.start + 1, width)
        self.dropout = nn.Dropout(dropout)
        self.transformer = Transformer(width, layers, heads, dropout)
        self.output = nn.Linear(width, self.distribution.size)

    def forward(self, context: Context, tokens: Tensor) -> Tensor:
        hidden = self.transformer(self.dropout(self.sequence(context, tokens[:, :-1])))
        return self.output(hidden[:, -tokens.shape[1] :])

    def generate(self, context: Context, noise: Tensor, sampler: Sampler) -> Tensor:
        tokens = noise.new_zeros(noise.shape[0], 0, dtype=torch.int64)
        new = self.sequence(context, tokens)
        # An exported graph cannot write into a cache, so it reads the whole sequence each time.
        capacity, is_cached = new.shape[1] + self.noise_size, not torch.compiler.is_exporting()
        cache = self.transformer.new_cache(len(new), capacity) if is_cached else None
        for index in range(self.noise_size):
            outputs = self.output(self.transformer(new, cache)[:, -1])
            token = self.distribution.sample(outputs, noise[:, index], sampler)[:, None]
            tokens = torch.cat([tokens, token], dim=1)
            if index + 1 < self.noise_size:
                following = self.embed_token(token) + self.positions[index + 1]
                new = following if cache else torch.cat([new, following], dim=1)
        return tokens

    def sequence(self, context: Context, tokens: Tensor) -> Tensor:
        given = torch.cat([tokens.new_full((tokens.shape[0], 1), self.start), tokens], dim=1)
        embedded = self.embed_token(given) + self.positions[: given.shape[1]]
        return torch.cat([context.task[:, None], self.embed(context.features), embedded], dim=1)

    def blocks(self) -> list[nn.Module]:
        return list(self.transformer.layers)
