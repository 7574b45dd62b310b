"""`etude collect`: make training data."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.data.problems import counted
from etude.errors import ConfigError, suggest
from etude.sim.config import PaceConfig
from etude.storage.home import expanded

_KINDS = {
    "episodes": "Record an expert or a policy in a simulator: --env ENV --out DATA",
    "trajectories": "Plan paths through a scene, to train a planner on: --scene SCENE --out DATA",
    "views": "Render objects from known elevations: [--meshes DIR] --out DATA",
}


@dataclass(frozen=True, kw_only=True)
class Episodes(PaceConfig):
    """Record a task's scripted expert, or a policy, as a LeRobot v3.0 data set."""

    env: str
    """push, pusht, metaworld/mt10, metaworld/ml45-train, metaworld/ml45-test, metaworld/TASK,
    libero/SUITE or a Gymnasium id. Only push and MetaWorld have experts."""
    out: Path
    """The folder to create."""
    count: int = 200
    """How many episodes of each task."""
    policy: str | None = None
    """A trained policy to record in place of the expert, failures included."""
    noise: float | None = None
    """Added to the actions, as a share of their largest size. By default 0.3 for push's expert,
    which fails half the time at 1; 0.2 for MetaWorld's; and none for a policy."""
    cameras: tuple[str, ...] = ()
    """Cameras to draw for MetaWorld's expert, such as corner2. By default only the state."""
    size: int = 64
    """Their side, in pixels."""
    seed: int = 0
    """Decides the layouts and the noise."""
    device: str = "auto"
    """For a policy: cpu, cuda, cuda:N or mps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("size")
        if self.policy and self.cameras:
            raise ConfigError("A policy is recorded with its own cameras. Leave out --cameras.")


def main(argv: list[str]) -> None:
    what, *flags = argv or ["--help"]
    if what in {"-h", "--help"}:
        print("usage: etude collect WHAT [--help] ...\n")
        print("\n".join(f"  {name:<13} {summary}" for name, summary in _KINDS.items()))
    elif what.startswith("-"):
        raise ConfigError("Say what to collect first: etude collect episodes --env ENV --out DATA")
    elif what not in _KINDS:
        raise ConfigError(f"Cannot collect {what!r}. {suggest(what, _KINDS)}")
    elif what == "episodes":
        _episodes(flags)
    else:
        import_module(f"etude.cli.collect_{what}").main(flags)


def _episodes(flags: list[str]) -> None:
    arguments = parse(Episodes, flags, "etude collect episodes")

    from etude.sim.collect import collect_episodes
    from etude.sim.rollouts import Expert, Player

    size = (arguments.size, arguments.size)
    player: Player = Expert({f"observation.images.{name}": size for name in arguments.cameras})
    if arguments.policy:
        from etude.families.policy.model import Policy
        from etude.workflows.loading import load_as

        player = load_as(Policy, arguments.policy, arguments.device).as_player()
    episodes = (arguments.env, expanded(arguments.out), arguments.count)
    made = collect_episodes(
        *episodes, arguments.noise, arguments.seed, player=player, pace=arguments
    )
    console.print(
        f"Recorded {counted(made.episodes, 'episode')} ({counted(made.steps, 'step')}, "
        f"{counted(made.successes, 'success', 'successes')}) in {arguments.out}"
    )
