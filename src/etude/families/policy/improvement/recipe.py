"""Cloning what succeeded and replanning what failed: once from recordings, or round by round."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from etude.data.in_memory import InMemoryDataset
from etude.data.mixture import Mixture
from etude.data.split import Split
from etude.engine.recipe import Batch, Phase
from etude.families.family import Job, Origin
from etude.families.policy import recipe as imitation
from etude.families.policy.config import PolicySpec
from etude.families.policy.examples import Examples
from etude.families.policy.improvement.attempts import Explorer, attempt, windows_from
from etude.families.policy.improvement.comparison import UNMEASURED, in_simulator, on_successes
from etude.families.policy.improvement.config import ImproveConfig, ReinforceConfig
from etude.families.policy.improvement.marks import Marks
from etude.families.policy.improvement.replanning import Shares, at_most, examples_from
from etude.families.policy.model import Policy
from etude.families.policy.rollouts import validate
from etude.report.evaluation import Evaluation
from etude.sim.env import BatchEnv
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks
from etude.storage.checksums import digest
from etude.storage.media import Video

log = logging.getLogger(__name__)

_RECORDED = 0.2
"""Recorded examples for each one from a round that had any success, at most."""


class World(Protocol):
    """A world model to practise in, with a second one that only ever scores."""

    @property
    def horizon(self) -> int: ...

    @property
    def fingerprints(self) -> Mapping[str, str]: ...

    def env(self, episodes: int, seed: int, tries: int) -> BatchEnv: ...

    def validate(self, policy: Policy) -> Mapping[str, float]: ...

    def compare(self, before: Policy, after: Policy) -> Evaluation: ...


class ImprovementRecipe(imitation.PolicyRecipe):
    """The loss is imitation's. Only the examples differ."""

    config: ImproveConfig

    def __init__(
        self, model: Policy, config: ImproveConfig, split: Split, origin: Origin, marks: Marks
    ) -> None:
        assert origin.init
        start = origin.init.spec(PolicySpec)
        super().__init__(model, config, start.tasks, split)
        # The controller's limits come from people. A policy's own jerks must not widen them.
        model.spec = replace(model.spec, robot=start.robot or model.spec.robot)
        self.first = copy.deepcopy(model)
        """In every checkpoint, since --init may be gone when the report is written."""
        self.marks, self.val = marks, split.val
        self.world: World | None = None

    def phases(self) -> Mapping[str, Phase]:
        """The cameras' encoders stay: labels that they gave cannot teach them to see."""
        senses, modules = self.model.senses, super().phases()["main"].modules
        parts = [part for part in senses.children() if part is not senses.cameras]
        return {"main": Phase([*parts, *(part for part in modules if part is not senses)])}

    def inherit(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        kept = ("novelty.", "senses.cameras.")
        familiar = {name: value for name, value in weights.items() if name.startswith(kept)}
        weights = super().inherit(weights) | familiar
        self.first.load_state_dict(weights, strict=False)  # The engine names any that is missing.
        return weights

    def collect(self, dataset: Any, number: int) -> tuple[Any, Mapping[str, float]]:
        return _mixed(self.recorded(dataset)), {}

    def recorded(self, dataset: Mixture) -> Shares:
        shares = np.array(dataset.weights) * len(dataset) / sum(dataset.weights)
        cloned = [self.marks.cloned(part.dataset) for part in dataset.parts]
        return examples_from(self.model, dict(zip(dataset.parts, shares, strict=True)), cloned)

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        if self.model.spec.skills and "tokens" not in batch:
            examples = Examples.of(batch, self.model.spec)
            tokens = self.model.skills.encode(examples.actions, examples.inputs.state[:, -1])
            batch = batch | {"tokens": torch.from_numpy(tokens)[:, None].to(self.model.device)}
        return super().forward(batch, phase, step)

    def report(self, batch: Batch) -> Mapping[str, Video | float]:
        config = self.config
        if self.world:
            return self.world.validate(self.model)
        if config.simulator and config.validation.metric != "action_error":
            return validate(self.model, replace(config.rollouts, env=config.simulator))
        return {}

    def compare(self, after: Policy) -> Evaluation:
        config, before = self.config, self.first.to(after.device).eval()
        result = Evaluation("", [], {"warnings": [UNMEASURED]})
        if config.simulator:
            result = in_simulator(before, after, config.simulator, config.rollouts)
        if self.world:
            return result.followed_by(self.world.compare(before, after))
        if self.val and not config.simulator:
            return result.followed_by(on_successes(before, after, self.val))
        return result


class ReinforcementRecipe(ImprovementRecipe):
    config: ReinforceConfig

    @property
    def collect_every(self) -> int:  # type: ignore[override]
        return self.config.collect_every

    def collect(self, dataset: Any, number: int) -> tuple[Any, Mapping[str, float]]:
        config, world, seed = self.config, self.world, int(np.random.randint(2**31))
        if world:
            env = world.env(config.episodes, seed, config.tries)
            limit = min(world.horizon, config.rollouts.max_steps or world.horizon)
        else:
            tasks, limit = find_tasks(str(config.env)), None
            env = Simulators(
                tasks, config.episodes, "recording", config.rollouts, seed, tries=config.tries
            )
        # A simulator's batches follow --rollouts.parallel, which may change on resume.
        agent = Explorer(self.model, batch_invariant=not world)
        episodes, rate = attempt(env, agent, limit, config.tries)
        log.info(f"Round {number + 1}: {rate:.0%} of the attempts succeeded")
        played = windows_from(episodes, dataset.parts[0], f"round {number + 1}")
        cloned = list(map(np.full, played.lengths, [e.success for e in played.dataset]))
        practice = examples_from(self.model, {played: len(played)}, [cloned])
        recorded = at_most(_RECORDED if rate else 1, self.recorded(dataset), beside=practice)
        return _mixed(recorded), {"success_rate": rate}


def _mixed(shares: Shares) -> InMemoryDataset:
    return InMemoryDataset(Mixture(list(shares), list(shares.values())))


def job(config: ImproveConfig, split: Split, origin: Origin, world: World | None = None) -> Job:
    marks = Marks(config)
    for dataset in split.train.datasets:
        marks.announce(dataset)
    # To be near the actions of a failure is no merit.
    split = replace(split, val=marks.successes(split.val))
    plain = imitation.job(config, split, origin)
    assert isinstance(plain.recipe, imitation.PolicyRecipe)
    kind = ReinforcementRecipe if isinstance(config, ReinforceConfig) else ImprovementRecipe
    recipe = kind(plain.recipe.model, config, split, origin, marks)
    recipe.world = world
    outcomes = {"labelling": digest([marks.outcomes(dataset) for dataset in split.train.datasets])}
    fingerprints = {**outcomes, **(world.fingerprints if world else {})}
    return Job(recipe, plain.train, plain.val, fingerprints, recipe.compare)
