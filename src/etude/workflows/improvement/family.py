"""How the policy family trains these presets. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from etude.data.config import DataConfig
from etude.engine.checkpoints.record import Record
from etude.errors import ConfigError
from etude.families.family import Job, Origin
from etude.families.policy.config import PolicyConfig, PolicySpec
from etude.families.policy.family import PolicyFamily
from etude.families.policy.improvement.config import PRESETS, ImproveConfig, ReinforceConfig
from etude.storage.models import StoredModel

if TYPE_CHECKING:
    from etude.data.split import Split

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 5, 500, 10_000
_LOSS = ("chunk", "parent", "decoder_loss")
_NOISE = ("state_noise", "place_noise", "recovery", "history_dropout")
_READING = ("read", "val_fraction", "split_by")
"""So that the demonstrations are read as before, and the same ones are held out."""
_DATA = (*(item.name for item in fields(DataConfig)), "labels")


class ImprovementFamily(PolicyFamily):
    common = ("labels", "env", "world", "validator", "episodes", "collect_every", "rollouts.count")

    def defaults(
        self, preset: PolicyConfig, given: Mapping[str, Any], init: PolicySpec | None
    ) -> dict[str, Any]:
        changes = super().defaults(preset, {**given, "rollouts.env": None}, init)
        if init and (record := Record.of_model(StoredModel.find(given["init"]).folder)):
            stored = record.values(PolicyConfig)
            names = (*_LOSS, *(_READING if "data" in given else _DATA))
            changes |= {name: stored[name] for name in names if name in stored}
            changes["augment"] = {name: stored["augment"][name] for name in _NOISE}
            changes["lr"] = stored["lr"] / (1 if stored["preset"] in PRESETS else 3)
        if given.get("world"):
            changes["eval_every"] = given.get("collect_every", getattr(preset, "collect_every", 0))
            # Within the standard error of a difference, more practice is the better guess.
            noise = {"tolerance": round((0.5 / preset.rollouts.count) ** 0.5, 2)}
            changes["validation"] = {"metric": "imagined_success", "mode": "max"} | noise
        elif given.get("eval_every") and (given.get("env") or given.get("rollouts.env")):
            changes["validation"] = {"metric": "score", "mode": "max"}
        return changes

    def check_config(self, config: PolicyConfig) -> None:
        if not config.init:
            raise ConfigError(
                f"{config.preset} goes on from a trained policy. Name it with --init."
            )
        if isinstance(config, ReinforceConfig) and not (config.env or config.world):
            raise ConfigError(
                "policy-rl needs somewhere to practise. Give --env for a simulator, or --world for "
                "a world model. policy-improve learns from recorded attempts."
            )

    def check(self, config: PolicyConfig, split: "Split", origin: Origin) -> None:
        from etude.families.policy.improvement.marks import Marks
        from etude.families.policy.rollouts import check_environment
        from etude.families.policy.shapes import policy_spec

        assert isinstance(config, ImproveConfig)
        super().check(config, split, origin)
        if not isinstance(config, ReinforceConfig):
            Marks(config).check(split.train.datasets)
        elif config.env:
            check_environment(policy_spec(config, split, origin), config.env, config.rollouts)

    def budget(self, config: PolicyConfig, split: "Split") -> int:
        examples = sum(len(episode) for dataset in split.train.datasets for episode in dataset)
        return min(max(_EPOCHS * examples // config.batch_size, _FEWEST_STEPS), _MOST_STEPS)

    def job(self, config: PolicyConfig, split: "Split", origin: Origin) -> Job:
        from etude.families.policy.improvement.recipe import job
        from etude.workflows.improvement.imagination import imagination

        assert isinstance(config, ImproveConfig)
        if isinstance(config, ReinforceConfig) and config.world and origin.init:
            return job(config, split, origin, imagination(config, origin.init.folder))
        return job(config, split, origin)
