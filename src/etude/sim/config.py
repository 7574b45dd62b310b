"""How simulators are run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etude.errors import ConfigError
from etude.storage.settings import NotNegative, Positive, Settings, free


@dataclass(frozen=True, kw_only=True)
class SimConfig(Settings):
    env_args: dict[str, str | bool | int | float | None] = field(default_factory=dict)
    """Pairs of a keyword and its value, for a Gymnasium environment."""
    env_rename: dict[str, str] = field(default_factory=dict)
    """Pairs of a key that the environment observes and the model's name for it."""
    max_steps: Positive[int] | None = None
    """End an episode after so many steps, if that is sooner than the environment's own limit."""
    parallel: Positive[int] = free(8)
    """Episodes that are played side by side. No episode depends on it."""
    workers: NotNegative[int] | None = free(None)
    """Processes to run the simulators in. By default one for each core, unless the task is push."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values.update(env_args={}, env_rename={})
        if version < 5:
            values["max_steps"] = None


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(SimConfig):
    """Rolling a policy out at each validation, on other layouts than `etude eval` scores."""

    env: str | None = None
    """An environment, such as push or metaworld/mt10. The rollouts then choose best/."""
    count: Positive[int] = 20
    """Episodes of each task."""


@dataclass(frozen=True, kw_only=True)
class CollectConfig(SimConfig):
    """Record a task's scripted expert, or a policy, as a LeRobot v3.0 data set."""

    env: str
    """push, pusht, metaworld/mt10, metaworld/ml45-train, metaworld/ml45-test, metaworld/TASK,
    aloha/transfer-cube, libero/SUITE or a Gymnasium id. push, MetaWorld and ALOHA have experts."""
    out: Path
    """The folder to create."""
    count: Positive[int] = 200
    """How many episodes of each task."""
    policy: str | None = None
    """A policy to record in place of the expert: a model, a LeRobot checkpoint or ws://HOST:PORT."""
    noise: NotNegative[float] | None = None
    """Added to the actions, as a share of their largest size. By default 0.3 for push's expert,
    which fails half the time at 1; 0.2 for MetaWorld's; and none for ALOHA's or a policy."""
    cameras: tuple[str, ...] = ()
    """Cameras to draw for an expert, such as corner2. By default top for ALOHA, and else none."""
    size: Positive[int] | None = None
    """Their side, in pixels. By default 64, and 120 by 160 for ALOHA."""
    seed: NotNegative[int] = 0
    """Decides the layouts and the noise."""
    device: str = "auto"
    """For a policy: cpu, cuda, cuda:N or mps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policy and self.cameras:
            raise ConfigError("A policy is recorded with its own cameras. Leave out --cameras.")
        self.require("env_rename", bool(self.policy) or not self.env_rename, "given with --policy")
