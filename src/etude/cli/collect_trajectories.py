"""`etude collect trajectories`: plan paths for a planner to learn from."""

from dataclasses import dataclass, fields
from pathlib import Path

from etude.cli.output import console
from etude.data.problems import counted
from etude.families.planner.config import CollectConfig
from etude.families.planner.scenes.files import load_scene


@dataclass(frozen=True, kw_only=True)
class Arguments(CollectConfig):
    """Connect random starts and goals by RRT-Connect, smooth the paths, and keep the free ones.

    The same command again resumes, and a larger --count adds to what is there.
    """

    scene: str
    """A YAML file, or simple2d, dense2d, narrow2d or panda-spheres, each also with -extra."""
    out: Path
    """The folder to fill."""


def main(arguments: Arguments) -> None:
    scene = load_scene(arguments.scene)

    from etude.families.planner.collect import collect_trajectories

    options = {item.name: getattr(arguments, item.name) for item in fields(CollectConfig)}
    made = collect_trajectories(scene, arguments.out, **options)
    paths = counted(made.trajectories, "collision-free trajectory", "collision-free trajectories")
    ends = counted(made.pairs, "start and goal", "starts and goals")
    console.print(f"{arguments.out} holds {paths} between {ends} in {scene.name}")
