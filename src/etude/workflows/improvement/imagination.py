"""Practice in a world model: checked first, kept short, and scored by a second model.

An optimiser seeks out a model's errors, so the model that gives the attempts cannot also say
which checkpoint is best.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from etude.data.corpus import Corpus
from etude.data.split import open_split
from etude.engine.checkpoints.record import Record
from etude.errors import ConfigError, DataError
from etude.families.policy.agent import PolicyAgent
from etude.families.policy.improvement.comparison import compared
from etude.families.policy.improvement.config import ReinforceConfig
from etude.families.policy.model import Policy
from etude.families.world.config import WorldConfig
from etude.families.world.env import WorldModelEnv
from etude.families.world.horizon import horizon_figures
from etude.families.world.model import WorldModel
from etude.families.world.starts import RecordedStart, read_step, recorded_starts, sized
from etude.report.evaluation import Evaluation
from etude.sim.env import Episode
from etude.sim.rollout import rollout
from etude.workflows.loading import load_as
from etude.workflows.presets import family_of, stored_config
from etude.workflows.ranking.candidates import check_policy
from etude.workflows.ranking.replay import action_gap
from etude.workflows.ranking.run import open_world
from etude.workflows.ranking.trust import policy_warnings, world_warnings
from etude.workflows.training import train_config

log = logging.getLogger(__name__)

_MOST_EPISODES, _REPLAYED = 1000, 16
_MACHINE = ("device", "processes", "workers", "threads", "tracking")


@dataclass(frozen=True)
class Dreams:
    """Episodes in one world model, each from a true frame of some recorded ones."""

    model: WorldModel
    recorded: Sequence[RecordedStart]
    flip: str

    @classmethod
    def of(cls, model: WorldModel, corpus: Corpus) -> "Dreams":
        recorded = recorded_starts(corpus, model.spec, _MOST_EPISODES)
        return cls(model, recorded, corpus.datasets[0].flip)

    def env(self, episodes: int, seed: int, tries: int = 1) -> WorldModelEnv:
        """Starts lie all along the task, so that short episodes reach every part of it."""
        rng, spec, starts = np.random.default_rng(seed), self.model.spec, []
        # Any later, a failure is mostly stuck.
        latest = int(np.median([len(s.steps) for s in self.recorded if s.succeeds] or [2**31]))
        for number in rng.integers(len(self.recorded), size=-(-episodes // tries)):
            start = self.recorded[number]
            at = int(rng.choice(start.steps[:latest]))
            step = sized(read_step(start.episode, start.keys, spec, at), spec)
            starts += [replace(start, observation=step)] * tries
        return WorldModelEnv(self.model, starts[:episodes], seed=seed, flip=self.flip)

    def warnings(self, policy: Policy, horizon: int) -> list[str]:
        """Signs that the policy does not act here as it would in the real world."""
        env = self.env(_REPLAYED, seed=0)
        gap = action_gap(env, self.recorded[:_REPLAYED], PolicyAgent(policy, batch_invariant=False))
        return list(policy_warnings("the policy", _play(env, policy, horizon), gap))


@dataclass(frozen=True)
class Imagination:
    """The `World` of a recipe."""

    practice: Dreams
    held_out: Dreams
    """In the same model."""
    validator: Dreams
    horizon: int
    count: int
    """Episodes for each score."""
    warnings: Sequence[str]
    fingerprints: Mapping[str, str]

    def env(self, episodes: int, seed: int, tries: int) -> WorldModelEnv:
        return self.practice.env(episodes, seed, tries)

    def validate(self, policy: Policy) -> dict[str, float]:
        env = self.validator.env(self.count, seed=0)
        return {"imagined_success": float(np.mean(self._outcomes(env, policy)))}

    def compare(self, before: Policy, after: Policy) -> Evaluation:
        method = (
            f"Imagined episodes take at most {self.horizon} steps, from {self.count:,} frames of "
            "held-out recordings, so their rates are not those of whole episodes."
        )
        warnings = [*self.held_out.warnings(after, self.horizon), *self.warnings]
        result = Evaluation(method, [], {"warnings": warnings})
        for key, label, dreams in (
            ("validator_success", "Success imagined by the validator", self.validator),
            ("imagined_success", "Success imagined where it practised", self.held_out),
        ):
            env = dreams.env(self.count, seed=1)  # Other starts than those that chose best/.
            old, new = (self._outcomes(env, policy) for policy in (before, after))
            result = result.followed_by(compared(key, label, old, new, ""))
        return result

    def _outcomes(self, env: WorldModelEnv, policy: Policy) -> list[bool]:
        return [bool(episode.success) for episode in _play(env, policy, self.horizon)]


def imagination(config: ReinforceConfig, first: Path) -> Imagination:
    """Refuse a world that cannot be trusted with the policy in `first`, or train its validator."""
    model = open_world(str(config.world), config.device)
    settings, policy = _settings_of(model), load_as(Policy, first, config.device)
    policy.execute = min(config.acting.execute, policy.spec.chunk.length)
    skips = settings.bad_samples == "skip"
    try:
        split = open_split(settings, family_of(settings).uses, skip_bad=skips)
    except DataError as error:
        raise DataError(f"Imagined episodes start in the data of --world, but: {error}") from None
    split = split.at_rate(model.fps)
    if split.val is None:
        raise ConfigError(
            f"{config.world} held no episodes out, so nothing can check it. Train it with a "
            "--val-fraction above 0."
        )
    held_out = Dreams.of(model, split.val)
    check_policy(PolicyAgent(policy), first, held_out.env(_REPLAYED, 0), split.val.datasets[0])
    horizon = _faithful_horizon(model, split.val, policy)
    for warning in held_out.warnings(policy, horizon):
        log.warning(warning)

    second = open_world(config.validator or _train_validator(config, settings), config.device)
    if second.fingerprint == model.fingerprint:
        raise ConfigError("--validator is the same model as --world. Leave it out.")
    validator = Dreams.of(second, split.val)
    check_policy(PolicyAgent(policy), first, validator.env(1, seed=0), split.val.datasets[0])
    warnings = [f"Of the validator: {each}" for each in world_warnings(second, split.val, 0)]
    fingerprints = {"world model": model.fingerprint, "world model's data": split.fingerprint}
    fingerprints |= {"validator": second.fingerprint} if config.validator else {}
    practice, count = Dreams.of(model, split.train), config.rollouts.count
    return Imagination(practice, held_out, validator, horizon, count, warnings, fingerprints)


def _faithful_horizon(model: WorldModel, held_out: Corpus, policy: Policy) -> int:
    """In steps, of a model that passes the checks of `rank`."""
    log.info("Checking the world model against its baselines")
    faults = list(world_warnings(model, held_out, 0))
    figures = {figure.key: figure.value for figure in horizon_figures(model, held_out)}
    horizon = int(np.nan_to_num(figures.get("faithful_horizon", 0)))
    if model.spec.stride > 1:
        faults.append("It skips steps, which a policy must learn from. Train it with --stride 1.")
    elif horizon < policy.execute:
        faults.append(
            f"Imagined frames stay faithful for {horizon} steps, but the policy executes "
            f"{policy.execute} at a time. Train the world model for longer, or on more episodes."
        )
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise ConfigError(f"{model.source.folder} cannot be trusted to teach a policy:{listed}")
    log.info(f"Imagined episodes will end after {horizon} steps, its faithful horizon.")
    return horizon


def _settings_of(model: WorldModel) -> WorldConfig:
    record = Record.of_model(model.source.folder)
    settings = stored_config(record) if record else None
    if not isinstance(settings, WorldConfig):
        raise ConfigError(
            f"{model.source.folder} does not say what it was trained on, and imagined episodes "
            "start there. Train it further on your recordings, with --init."
        )
    return settings


def _train_validator(config: ReinforceConfig, world: WorldConfig) -> Path:
    """From the start, on the same data, with half the width and half the budget."""
    log.info("Training a second, smaller world model, to choose among the policy's checkpoints")
    machine = {name: getattr(config, name) for name in _MACHINE}
    smaller = replace(
        world,
        **machine,
        checkpoints=replace(config.checkpoints, mirror=None),
        out=Path(config.out, "validator"),
        seed=world.seed + 1,
        init=None,
        tokenizer=config.world if world.uses_parent else None,
        network=replace(world.network, width=-(-world.network.width // 2)),
        steps=world.steps and -(-world.steps // 2),
        epochs=world.epochs and world.epochs / 2,
        schedule=replace(world.schedule, segments=()),
    )
    return train_config(smaller).folder


def _play(env: WorldModelEnv, policy: Policy, horizon: int) -> list[Episode]:
    episodes = rollout(env, PolicyAgent(policy, batch_invariant=False), max_steps=horizon)
    return [replace(episode, observations=[]) for episode in episodes]
