"""Training a policy: from the start, or from --init on a few new demonstrations."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from etude.data.cached import Actions
from etude.data.problems import a_few
from etude.data.split import Split
from etude.data.survey import CONSTANT_RANGE
from etude.engine.recipe import Batch, Phase, Recipe
from etude.errors import ConfigError, DataError
from etude.families.family import Job, Origin
from etude.families.policy import shapes
from etude.families.policy.config import PolicyConfig, PolicySpec
from etude.families.policy.examples import Examples, examples_of, with_starts_repeated
from etude.families.policy.heads.head import Targets
from etude.families.policy.model import Policy
from etude.families.policy.robot import robot_spec
from etude.families.policy.rollouts import check_environment, validate
from etude.families.skills.shapes import announce
from etude.storage.media import Video

log = logging.getLogger(__name__)


class PolicyRecipe(Recipe):
    def __init__(
        self, model: Policy, config: PolicyConfig, known_tasks: Sequence[str], split: Split
    ) -> None:
        """`known_tasks` are those of --init."""
        super().__init__()
        self.model, self.config, self.known_tasks = model, config, known_tasks
        self.held_out = split.val.datasets if split.val else []

    def phases(self) -> Mapping[str, Phase]:
        model = self.model
        decoder = [model.skills.network.decoder] if self.config.decoder_loss else []
        return {"main": Phase([model.senses, model.tasks, model.network, *decoder])}

    def fit(self, dataset: Any) -> None:
        model, datasets = self.model, [*{id(p.dataset): p.dataset for p in dataset.parts}.values()]
        model.senses.fit(datasets)
        if model.novelty:
            model.novelty.fit(datasets, self.held_out)
        model.tasks.fit(self.known_tasks)
        model.demonstrated.fit(each for data in datasets for each in Actions(data).episodes())
        if not model.spec.skills:
            model.scale.fit(datasets)
        self._check_can_express(model.state_dict())

    def _check_can_express(self, weights: Mapping[str, Tensor]) -> None:
        """An earlier stage repeats for ever the value of a dimension that never changed for it."""
        scale = "skills.scale.normalizer" if self.model.spec.skills else "scale.normalizer"
        constant, values = (weights[f"{scale}.{n}"].cpu() for n in ("constant", "center"))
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
        """Make room for new tasks, and for actions beyond the old range. The scales stay.

        Backgrounds are those of the new data, which may show another table.
        """
        own = self.model.state_dict()
        weights = weights | {k: v for k, v in own.items() if k.endswith(".background.median")}
        if self.config.init_partial:
            kept = ("skills.", "novelty.", "demonstrated.", "tasks.texts")
            theirs = {name: value for name, value in weights.items() if not name.startswith(kept)}
            return theirs | {name: value for name, value in own.items() if name.startswith(kept)}
        weights = weights | {
            name: t for name, t in own.items() if name.startswith(("skills.", "novelty."))
        }
        self._check_can_express(weights)
        self.model.tasks.inherit(self.known_tasks, weights)
        for name, wider in {"low": torch.minimum, "high": torch.maximum}.items():
            name = f"demonstrated.{name}"
            weights[name] = wider(weights[name], own[name].cpu())
        return weights

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        model, config, examples = self.model, self.config, Examples.of(batch, self.model.spec)
        if (
            self.training
            and config.augment.recovery
            and model.spec.chunk.anchors
            and not model.spec.skills
        ):
            examples = _displaced(examples, model, config.augment.recovery)
        context = model.context(examples.inputs, config.augment if self.training else None)
        actions = model.chunk_scale(examples.actions, examples.inputs.state[:, -1])
        mask = examples.real if config.chunking.mask_padding else None
        targets = Targets(actions, mask, examples.tokens, config.decoder_loss)
        return model.network.loss(context, targets)

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        examples = Examples.of(batch, self.model.spec)
        true, real = examples.actions, examples.real
        error = self.model.chunk_scale.error
        noise = torch.rand(len(true), self.model.network.noise_size, device=true.device)
        return self(batch, "main", 0) | {
            "action_error": error(self.model(examples.inputs, noise), true, real),
            "action_error_baseline": error(examples.past[:, 1:], true, real),
        }

    def report(self, batch: Batch) -> Mapping[str, Video | float]:
        rollouts = self.config.rollouts
        return validate(self.model, rollouts) if rollouts.env else {}

    def blocks(self) -> Sequence[nn.Module]:
        parts = [*self.model.senses.cameras, self.model.network]
        return [block for part in parts for block in part.blocks()]

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()


def _displaced(examples: Examples, model: Policy, size: float) -> Examples:
    """Half of them as if the joints were off the demonstrated path, and the chunk led them back.

    Chunks that are relative to the state would otherwise carry any error along for ever.
    """
    anchors, state, spread = (
        model.chunk_scale.anchors,
        examples.inputs.state,
        model.senses.normalizer,
    )
    follows = (anchors[:, None] == torch.arange(state.shape[2], device=state.device)).float()
    share = (2 * torch.rand_like(state[:, :1, :1]) - 1).clamp_min(0)
    offset = size * share * spread.scale * torch.randn_like(state[:, :1])
    offset = offset * follows.amax(dim=0) * ~spread.constant
    fading = torch.linspace(1, 0, examples.actions.shape[1], device=state.device)[:, None]
    actions = examples.actions + fading * (offset[:, :, anchors] * (anchors >= 0))
    return replace(examples, inputs=examples.inputs._replace(state=state + offset), actions=actions)


def check(config: PolicyConfig, split: Split, origin: Origin) -> None:
    start = origin.init.spec(PolicySpec) if origin.init else None
    if config.preset == "policy-fewshot" and not config.init:
        raise ConfigError("policy-fewshot goes on from a trained policy. Name it with --init.")
    if start and config.text_encoder != start.text_encoder:
        raise ConfigError("--init has another text encoder, or none. Leave out --text-encoder.")
    if config.uses_parent and not (config.skills or config.init or origin.checkpoint):
        config.network.check_skills(config.parent.quantizer)
    spec = shapes.policy_spec(config, split, origin)
    if config.rollouts.env:
        check_environment(spec, config.rollouts.env, config.rollouts)


def job(config: PolicyConfig, split: Split, origin: Origin) -> Job:
    parent, start = origin.parent, origin.init.spec(PolicySpec) if origin.init else None
    spec = shapes.policy_spec(config, split, origin)
    _announce(spec)
    split = split.at_rate(spec.fps)
    if not origin.checkpoint:
        spec = replace(spec, robot=robot_spec(split.train.datasets, spec))
    model = Policy(spec)
    if parent:
        model.skills.load_state_dict(parent.state_dict())
    for encoder in () if origin.init or origin.checkpoint else model.senses.cameras:
        encoder.load_pretrained()
    train = examples_of(split.train, spec, spec.tasks, parent)
    train = with_starts_repeated(train, config.augment.repeat_starts)
    val = examples_of(split.val, spec, spec.tasks, parent) if split.val else None
    return Job(PolicyRecipe(model, config, start.tasks if start else (), split), train, val)


def _announce(spec: PolicySpec) -> None:
    if spec.skills is None:
        announce(spec.chunk)
    if spec.cameras and spec.flip != "none":
        log.info(f"Frames are mirrored (--read.flip {spec.flip}), as observations will be.")
    if spec.forgotten:
        log.info(
            f"The new policy will not offer {a_few(spec.forgotten)}. To keep old tasks, add their "
            "demonstrations to --data."
        )
