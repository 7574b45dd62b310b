"""The settings of `policy-improve` and `policy-rl`."""

from dataclasses import dataclass, replace
from typing import Any

from etude.engine.config import OptimizerConfig
from etude.families.family import Preset
from etude.families.policy.config import PRESETS as IMITATION
from etude.families.policy.config import AugmentConfig, PolicyConfig
from etude.sim.config import RolloutConfig
from etude.storage.settings import Positive, free

WHOLE_LABELS = {"none": None, "all-succeeded": True, "all-failed": False}
"""The words that may stand in --labels in place of a file."""


@dataclass(frozen=True, kw_only=True)
class ImproveConfig(PolicyConfig):
    """Improve a policy from recorded attempts."""

    labels: tuple[str, ...] = free(())
    """For each of --data: a CSV file with the columns `episode` and `success`, or
    `all-succeeded`, `all-failed` or `none`. By default the data's own marks."""

    @property
    def files(self) -> tuple[str, ...]:
        return ("labels",)

    @property
    def simulator(self) -> str | None:
        """Where the policy is scored, before and after."""
        return self.rollouts.env

    @property
    def final_simulation(self) -> None:
        return None

    def unused(self) -> dict[str, str]:
        return super().unused() | {
            "init_partial": "another preset, since all of --init is improved",
            "augment.repeat_starts": "a preset that only imitates, such as policy-small",
        }


@dataclass(frozen=True, kw_only=True)
class ReinforceConfig(ImproveConfig):
    """Improve a policy from the attempts that it makes in a simulator or a world model."""

    env: str | None = None
    """The simulator to practise in, such as push. With --world, it only scores the result."""
    world: str | None = free(None)
    """A world model to practise in. It must have learned which episodes succeed."""
    validator: str | None = free(None)
    """Another world model, which chooses best/. By default a smaller one is trained first."""
    episodes: Positive[int] = 600
    """Attempts in each round, at each task of --env or in all of --world."""
    tries: Positive[int] = 4
    """So many of those share a start, and the quickest success among them is cloned."""
    collect_every: Positive[int] = 200
    """Steps from one round of attempts to the next."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        super().migrate(values, version)
        if version < 4:
            values["tries"] = 1

    @property
    def files(self) -> tuple[str, ...]:
        return (*super().files, "world", "validator")

    @property
    def simulator(self) -> str | None:
        return self.env

    def unused(self) -> dict[str, str]:
        needs = super().unused() | {"rollouts.env": "another preset. Here it is --env"}
        return needs if self.world else needs | {"validator": "--world"}


_SHARED: dict[str, Any] = vars(IMITATION["policy-small"].config) | {
    "batch_size": 128,
    "lr": 1e-4,
    "eval_every": 0,
    "optimizer": OptimizerConfig(betas=(0.9, 0.99), weight_decay=0.1),
    "augment": AugmentConfig(),
    "rollouts": RolloutConfig(count=100),
}
PRESETS = {
    "policy-improve": Preset(
        "Improve the policy of --init from its recorded successes and failures.",
        ImproveConfig(**_SHARED),
    ),
    "policy-rl": Preset(
        "Improve the policy of --init by practice, in --env or --world.",
        replace(ReinforceConfig(**_SHARED), steps=1200, epochs=None),
    ),
}
