"""How episodes are played."""

from dataclasses import dataclass

from etude.storage.settings import Settings, free


@dataclass(frozen=True, kw_only=True)
class PaceConfig(Settings):
    """How much runs at once. No episode depends on it."""

    parallel: int = free(8)
    """Episodes that are played side by side."""
    workers: int | None = free(None)
    """Processes to run the simulators in. By default one for each core, unless the task is push."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("parallel")
        self.require_not_negative("workers")


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(PaceConfig):
    """Trying a policy at each validation, on other layouts than `etude eval` scores."""

    env: str | None = None
    """An environment, such as push or metaworld/mt10. The rollouts then choose best/."""
    count: int = 20
    """Episodes of each task."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("count")
