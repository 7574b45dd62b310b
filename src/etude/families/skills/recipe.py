"""Training the action autoencoder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from etude.data.split import Split
from etude.engine.recipe import Batch, Recipe
from etude.errors import ConfigError
from etude.families.family import Job, Origin
from etude.families.skills import shapes
from etude.families.skills.chunks import chunks_of, mean_error
from etude.families.skills.config import SkillsConfig, SkillsSpec
from etude.families.skills.model import Skills
from etude.nn.vq import VQ

_COMMITMENT = 0.25


class SkillsRecipe(Recipe):
    """The mean absolute error of each chunk, decoded from its own tokens."""

    def __init__(self, model: Skills, config: SkillsConfig) -> None:
        super().__init__()
        self.model, self.config = model, config

    def fit(self, dataset: Any) -> None:
        self.model.scale.fit([part.dataset for part in dataset.parts])

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        model = self.model
        chunks = model.scale(batch["actions"], batch["state"][:, 0] if "state" in batch else None)
        found = model.quantizer.assign(model.network.encode(chunks))
        decoded = model.network.decode(self._disturb(found.codes) if self.training else found.codes)
        mask = batch.get("mask") if self.config.chunk.mask_padding else None
        loss = mean_error(decoded, chunks, mask)
        if not isinstance(model.quantizer, VQ):
            return {"loss": loss}
        pull = (found.nearest - found.latents.detach()).square().mean(dim=(1, 2))
        commitment = (found.nearest.detach() - found.latents).square().mean(dim=(1, 2))
        return {"loss": loss + pull + _COMMITMENT * commitment, "reconstruction": loss}

    def _disturb(self, codes: Tensor) -> Tensor:
        config, (count, tokens, _) = self.config, codes.shape
        if config.code_noise:
            codes = codes + config.code_noise * torch.randn_like(codes)
        if config.truncate and tokens > 1:
            last = torch.randint(tokens - 1, (count, 1, 1), device=codes.device)
            is_whole = torch.rand(count, 1, 1, device=codes.device) >= config.truncate
            codes = codes * (
                is_whole | (torch.arange(tokens, device=codes.device)[:, None] <= last)
            )
        return codes

    def blocks(self) -> Sequence[nn.Module]:
        return [*self.model.network.encoder, *self.model.network.decoder]

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()


def check(config: SkillsConfig, split: Split, origin: Origin) -> None:
    _spec(config, split, origin)


def job(config: SkillsConfig, split: Split, origin: Origin) -> Job:
    spec = _spec(config, split, origin)
    shapes.announce(spec.chunk)
    split = split.at_rate(spec.fps)
    val = chunks_of(split.val, spec.chunk) if split.val else None
    return Job(SkillsRecipe(Skills(spec), config), chunks_of(split.train, spec.chunk), val)


def _spec(config: SkillsConfig, split: Split, origin: Origin) -> SkillsSpec:
    if origin.checkpoint:
        return origin.checkpoint.spec(SkillsSpec)
    start = origin.init.spec(SkillsSpec) if origin.init else None
    if start and (start.chunk.length, start.chunk.scaling) != (
        config.chunk.length or start.chunk.length,
        config.chunk.scaling,
    ):
        raise ConfigError("--init has its own --chunk.length and --chunk.scaling. Leave them out.")
    fps = (start and start.fps) or split.train.fps
    datasets = split.at_rate(fps).datasets
    chunk = start.chunk if start else shapes.chunk_spec(config.chunk, datasets[0])
    shapes.check_suits(datasets, chunk)
    return SkillsSpec(chunk=chunk, network=config.network, quantizer=config.quantizer, fps=fps)
