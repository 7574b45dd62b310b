"""Training a policy: from the start, or from --init on a few new demonstrations."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from etude.data.cached import Actions
from etude.data.split import Split
from etude.data.survey import CONSTANT_RANGE
from etude.engine.recipe import Batch, Phase, Recipe
from etude.errors import ConfigError, DataError
from etude.families.family import Job, Origin
from etude.families.policy import shapes
from etude.families.policy.config import PolicyConfig, PolicySpec
from etude.families.policy.examples import Examples, examples_of
from etude.families.policy.heads import check_vocabulary, token_head
from etude.families.policy.model import Policy
from etude.families.policy.priors import Regressor
from etude.families.policy.rollouts import check_environment, validate
from etude.families.policy.tasks import plain_name
from etude.families.skills.chunks import mean_error
from etude.families.skills.shapes import announce
from etude.nn.sampling import Sampler
from etude.storage.media import Video

log = logging.getLogger(__name__)


class PolicyRecipe(Recipe):
    """The surprise at each chunk's tokens, or for the baseline the error of its actions."""

    def __init__(self, model: Policy, config: PolicyConfig, known_tasks: int) -> None:
        """`known_tasks` of the model's tasks come with --init."""
        super().__init__()
        self.model, self.config, self.known_tasks = model, config, known_tasks

    def phases(self) -> Mapping[str, Phase]:
        model = self.model
        decoder = [model.skills.network.decoder] if self.config.decoder_loss else []
        return {"main": Phase([model.senses, model.tasks, model.network, *decoder])}

    def fit(self, dataset: Any) -> None:
        model, datasets = self.model, [part.dataset for part in dataset.parts]
        model.senses.fit(datasets)
        model.tasks.fit(self.known_tasks)
        model.demonstrated.fit(each for data in datasets for each in Actions(data).episodes())
        if isinstance(model.network, Regressor):
            model.scale.fit(datasets)
        else:
            scale = model.skills.scale.normalizer
            self._check_can_express(scale.constant, scale.center)

    def _check_can_express(self, constant: Tensor, values: Tensor) -> None:
        """An earlier stage repeats for ever the value of a dimension that never changed for it."""
        shown, anchors = self.model.demonstrated, self.model.spec.chunk.anchors
        apart = torch.maximum(shown.high.cpu() - values, values - shown.low.cpu())
        for dimension in (constant & (apart > CONSTANT_RANGE)).nonzero().flatten().tolist():
            if not anchors or anchors[dimension] < 0:
                raise DataError(
                    f"Action dimension {dimension} was always {values[dimension]:g} in the data of "
                    "--init or --skills, so it can take no other value. Train from the start, on "
                    "both data sets."
                )

    def inherit(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Make room for new tasks, and for actions beyond the old range. The scales stay."""
        if self.config.init_partial:
            return self._own("skills.", "demonstrated.", "tasks.texts") | {
                name: value
                for name, value in weights.items()
                if not name.startswith(("skills.", "demonstrated.", "tasks.texts"))
            }
        own, known = self.model.state_dict(), self.known_tasks
        weights = weights | self._own("skills.")
        if isinstance(self.model.network, Regressor):
            self._check_can_express(
                *(weights[f"scale.normalizer.{n}"] for n in ("constant", "center"))
            )
        if self.model.tasks.encoder:
            weights["tasks.texts"] = torch.cat([weights["tasks.texts"], own["tasks.texts"][known:]])
        else:
            table = weights["tasks.table.weight"]
            new = table.mean(dim=0).expand(len(self.model.spec.tasks) - known, -1)
            weights["tasks.table.weight"] = torch.cat([table, new])
        for name, wider in (
            ("demonstrated.low", torch.minimum),
            ("demonstrated.high", torch.maximum),
        ):
            weights[name] = wider(weights[name], own[name].cpu())
        return weights

    def _own(self, *prefixes: str) -> dict[str, Tensor]:
        return {k: v for k, v in self.model.state_dict().items() if k.startswith(prefixes)}

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        model, config, examples = self.model, self.config, Examples.of(batch, self.model.spec)
        features = model.senses(examples.inputs, config.augment if self.training else None)
        task, present = model.tasks(examples.inputs.task), examples.inputs.state[:, -1]
        if isinstance(model.network, Regressor):
            mask = examples.real if config.chunk.mask_padding else None
            true = model.scale(examples.actions, present)
            return {"loss": mean_error(model.network(features, task), true, mask)}

        skills, tokens = model.skills, examples.tokens
        assert tokens is not None
        outputs = model.network(features, task, tokens, skills.quantizer)
        surprise = model.head.surprise(outputs, tokens, skills.quantizer).mean(dim=1)
        if not config.decoder_loss:
            return {"loss": surprise}
        chance = torch.rand(tokens.shape, device=tokens.device)
        drawn = model.head.choose(
            outputs.detach(), Sampler(temperature=1), chance, skills.quantizer
        )
        decoded = skills.network.decode(skills.quantizer.codes(drawn))
        mask = examples.real if config.parent.chunk.mask_padding else None
        error = mean_error(decoded, skills.scale(examples.actions, present), mask)
        return {
            "loss": surprise + config.decoder_loss * error,
            "tokens": surprise,
            "decoder": error,
        }

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        examples = Examples.of(batch, self.model.spec)
        true, real = examples.actions, examples.real
        chance = torch.rand(len(true), self.model.draws, device=true.device)
        return self(batch, "main", 0) | {
            "action_error": mean_error(self.model(examples.inputs, chance), true, real),
            "action_error_baseline": mean_error(examples.previous, true, real),
        }

    def report(self, batch: Batch) -> Mapping[str, Video | float]:
        rollouts = self.config.rollouts
        return validate(self.model, rollouts) if rollouts.env else {}

    def blocks(self) -> Sequence[nn.Module]:
        return [*self.model.senses.cameras, *self.model.network.blocks()]

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()


def check(config: PolicyConfig, split: Split, origin: Origin) -> None:
    start = origin.init.spec(PolicySpec) if origin.init else None
    if config.preset == "policy-fewshot" and not config.init:
        raise ConfigError("policy-fewshot goes on from a trained policy. Name it with --init.")
    if start and config.text_encoder != start.text_encoder:
        raise ConfigError("--init has another text encoder, or none. Leave out --text-encoder.")
    if not config.uses_parent and (config.skills or config.decoder_loss):
        raise ConfigError("The mlp baseline has no skills. Leave out --skills and --decoder-loss.")
    if config.uses_parent and not (config.skills or config.init or origin.checkpoint):
        token_head(config.network.components, config.parent.quantizer)
        if config.network.architecture == "transformer":
            check_vocabulary(config.parent.quantizer)
    spec = shapes.policy_spec(config, split, None, start)
    if config.rollouts.env:
        check_environment(spec, config.rollouts.env)


def job(config: PolicyConfig, split: Split, origin: Origin) -> Job:
    parent, start = origin.parent, origin.init.spec(PolicySpec) if origin.init else None
    spec = shapes.policy_spec(config, split, parent.spec if parent else None, start)
    _announce(spec, split, start)
    model, split = Policy(spec), split.at_rate(spec.fps)
    if parent:
        model.skills.load_state_dict(parent.state_dict())
    train = examples_of(split.train, spec, spec.tasks, parent)
    val = examples_of(split.val, spec, spec.tasks, parent) if split.val else None
    return Job(PolicyRecipe(model, config, len(start.tasks) if start else 0), train, val)


def _announce(spec: PolicySpec, split: Split, start: PolicySpec | None) -> None:
    if start and start.cameras and start.flip != spec.flip:
        log.warning(
            f"--init read its data with --read.flip {start.flip}, and this run {spec.flip}."
        )
    if spec.skills is None:
        announce(spec.chunk)
    taught = shapes.with_tasks_of(split.train.datasets, start.tasks if start else ())
    if untaught := [t for t in spec.tasks if plain_name(t) not in map(plain_name, taught)]:
        log.warning(
            f"All episodes of {len(untaught)} task(s), such as {untaught[0]!r}, are held out, so "
            "they are not learned. Lower --val-fraction, or record more."
        )
