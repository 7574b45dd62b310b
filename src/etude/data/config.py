"""Which data a run reads, how, and what it holds out."""

from dataclasses import dataclass, field

from etude.errors import ConfigError
from etude.storage.settings import Settings, free


@dataclass(frozen=True, kw_only=True)
class ReadConfig(Settings):
    """How to read a data set whose files leave something open."""

    cameras: tuple[str, ...] = ()
    """The cameras to use, in order. By default all that have files."""
    state: tuple[str, ...] = ()
    """The keys that make up the robot's state. By default the format's usual ones."""
    action: str | None = None
    """The key that holds the actions. By default the format's usual one."""
    rename: dict[str, str] = field(default_factory=dict)
    """Pairs of a key in the files and the name to give it."""


@dataclass(frozen=True, kw_only=True)
class DataConfig(Settings):
    """The data of a run. Its paths may change on resume, as long as its content does not."""

    data: tuple[str, ...] = free(())
    """Data sets: folders, files, shard patterns or URLs."""
    weights: tuple[float, ...] = ()
    """How often to draw from each of --data, in any unit. By default in proportion to size."""
    val_data: tuple[str, ...] = free(())
    """Separate data to validate on, in place of --val-fraction."""
    val_fraction: float = 0.1
    """The share of episodes to hold out, chosen by a hash of their ids. 0 is allowed."""
    read: ReadConfig = ReadConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("val_fraction", 0 <= self.val_fraction < 1, "from 0 to below 1")
        if self.weights and self.data and len(self.weights) != len(self.data):
            raise ConfigError(
                f"--weights has {len(self.weights)} values for {len(self.data)} data sets. "
                "Give one for each of --data."
            )
