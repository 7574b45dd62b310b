"""`etude collect trajectories`: plan paths for a planner to learn from."""

from dataclasses import dataclass
from pathlib import Path

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.data.problems import counted
from etude.families.planner.scenes.files import load_scene
from etude.storage.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Arguments(Settings):
    """Connect random starts and goals by RRT-Connect, smooth the paths, and keep the free ones.

    The same command again resumes, and a larger --count adds to what is there.
    """

    scene: str
    """A YAML file, or simple2d, dense2d, narrow2d or panda-spheres, each also with -extra."""
    out: Path
    """The folder to fill."""
    count: int = 4000
    """How many pairs of a start and a goal."""
    per_pair: int = 3
    """How many paths to search for between each."""
    seed: int = 0
    """Decides the pairs and the paths."""
    processes: int | None = None
    """By default one for each core. The result is the same."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("count", "per_pair", "processes")
        self.require_not_negative("seed")


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude collect trajectories")
    scene = load_scene(arguments.scene)

    from etude.families.planner.collect import collect_trajectories

    made = collect_trajectories(
        scene,
        arguments.out,
        arguments.count,
        per_pair=arguments.per_pair,
        seed=arguments.seed,
        processes=arguments.processes,
    )
    paths = counted(made.trajectories, "collision-free trajectory", "collision-free trajectories")
    ends = counted(made.pairs, "start and goal", "starts and goals")
    console.print(f"{arguments.out} holds {paths} between {ends} in {scene.name}")
