"""How policies are ranked. Nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path

from etude.data.read_config import RenameConfig
from etude.sim.config import SimConfig
from etude.storage.settings import NotNegative, Positive


@dataclass(frozen=True, kw_only=True)
class RankConfig(SimConfig):
    world: str
    """A world model that has learned which episodes succeed."""
    data: tuple[str, ...] = ()
    """Start from this data's first frames. By default those that the world model's run held out."""
    held_out: bool = False
    """--data is where the run's own data lies now. Use only its held-out episodes."""
    read: RenameConfig = RenameConfig()
    env: str | None = None
    """Also roll each policy out in this simulator, such as push, and say how well the two agree."""
    same_starts: bool = False
    """With --env: imagine the very episodes that the simulator plays, from its first frames."""
    count: Positive[int] = 100
    """The most episodes to imagine for each policy, and how many to play of each task of --env."""
    last: Positive[int] | None = None
    """Start this many steps before each recorded episode succeeds or ends. For a world model with a
    short faithful horizon. It ranks only the task's end."""
    steps: Positive[int] | None = None
    """The time limit. By default twice --last, or the world model's longest training episode."""
    out: Path | None = None
    """The folder for videos and a report. By default ranking/ in the world model's run, or here."""
    clips: NotNegative[int] = 4
    """Episodes in each policy's video. 0 writes no videos."""
    temperature: NotNegative[float] = 0.0
    """Above 0, an autoregressive world model samples its futures."""
    seed: NotNegative[int] = 0
    """Decides samples, and the layouts of --env."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("same_starts", "env_args", "env_rename"):
            self.require(name, bool(self.env) or not getattr(self, name), "given with --env")
        self.require("max_steps", not self.max_steps, "left out, since --steps limits --env too")
        self.require("last", not (self.last and self.env), "left out with --env")
