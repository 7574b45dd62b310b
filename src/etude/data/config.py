"""Which data a run reads, how, and what it holds out."""

from dataclasses import dataclass

from etude.data.read_config import ReadConfig
from etude.errors import ConfigError
from etude.storage.settings import Settings, free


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
