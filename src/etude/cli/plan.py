"""`etude plan`: one collision-free trajectory."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tyro.conf import Positional

from etude.cli.output import console, print_json
from etude.data.problems import counted
from etude.errors import ConfigError, RunError
from etude.families.planner.config import PlanConfig, SearchConfig
from etude.storage.home import expanded

if TYPE_CHECKING:
    from etude.families.planner.plans import Plan

_METHODS = {
    "search": "by RRT-Connect, with no model",
    "learned": "a sample of the model",
    "repaired": "a near miss of the model, optimised further",
    "fallback": "not from the model, but from RRT-Connect",
}


@dataclass(frozen=True, kw_only=True)
class Arguments(PlanConfig):
    """Find a trajectory that is proved free of collisions. Exits 1 if none is found."""

    model: Positional[str | None] = None
    """A planner: a run, model or checkpoint folder. None is needed."""
    scene: str | None = None
    """A YAML file or a built-in name. By default the one that the model was trained in."""
    start: tuple[str, ...]
    """One number for each joint, in radians or in the scene's unit of length."""
    goal: tuple[str, ...] = ()
    """As many."""
    goal_pose: tuple[str, ...] = ()
    """Instead, where an arm's tip should be: X Y Z, and optionally QX QY QZ QW."""
    out: Path | None = None
    """Write the trajectory to this new file: .json, .csv, or .yaml for ROS's JointTrajectory."""
    picture: Path | None = None
    """Draw the robot along its path in this new .png file."""
    device: str = "auto"
    """For the model: cpu, cuda, cuda:N or mps."""
    json: bool = False
    """Print one JSON object."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.goal) == bool(self.goal_pose):
            raise ConfigError("Give either --goal or --goal-pose.")
        if not self.model and not self.scene:
            raise ConfigError("Without a model, name the robot and its obstacles with --scene.")
        for item in () if self.model else fields(PlanConfig)[len(fields(SearchConfig)) :]:
            if getattr(self, item.name) != item.default:
                raise ConfigError(f"--{item.name} is for a model's samples, and none is given.")
        for name, suffixes in {"out": (".json", ".csv", ".yaml"), "picture": (".png",)}.items():
            if path := getattr(self, name):
                ending = f"a file ending in {' or '.join(suffixes)}"
                self.require(name, path.suffix.lower() in suffixes, ending)
                if expanded(path).exists():
                    raise RunError(
                        f"{path} exists, and is never overwritten. Choose a new --{name}."
                    )


def main(arguments: Arguments) -> int:
    start, goal = _numbers(arguments.start, "--start"), _goal(arguments)
    kind = PlanConfig if arguments.model else SearchConfig
    options = {item.name: getattr(arguments, item.name) for item in fields(kind)}

    if arguments.model:
        from etude.families.planner.model import Planner
        from etude.workflows.loading import load_as

        model = load_as(Planner, arguments.model, arguments.device)
        plan = model.plan(start, goal, arguments.scene, **options)
    else:
        from etude.families.planner import planning

        model, plan = None, planning.plan(start, goal, str(arguments.scene), **options)

    written = []
    if arguments.out and plan.success:
        plan.save(arguments.out)
        written.append(arguments.out)
    if arguments.picture:
        plan.picture(model.scene if model else None).save(expanded(arguments.picture))
        written.append(arguments.picture)

    if arguments.json:
        print_json(plan.to_dict() | {"model": str(model.source.folder) if model else None})
        return 0 if plan.success else 1
    if model:
        drawn = counted(len(plan.free), "sample")
        console.print(f"Model: {model.source}\nFree: {plan.free.sum()} of {drawn}.")
    console.print(_summary(plan, arguments))
    for path in written:
        console.print(f"Wrote {path}")
    if plan.success and not arguments.out:
        console.print("--json prints it, and --out FILE.csv writes it.")
    return 0 if plan.success else 1


def _summary(plan: "Plan", arguments: Arguments) -> str:
    if not plan.method:
        remedy = "The goal may be walled in" if arguments.fallback else "Allow --fallback"
        return f"No solution was found. {remedy}, or try another --seed."
    placed = f" It puts {plan.scene.robot.tip_link} at the pose." if arguments.goal_pose else ""
    return (
        f"Found a trajectory ({plan.method}: {_METHODS[plan.method]}). It is "
        f"{plan.path_length:.3g} long, takes {plan.duration:.3g} s and keeps "
        f"{plan.clearance:.2g} clear.{placed}"
    )


def _goal(arguments: Arguments) -> Any:
    if arguments.goal:
        return _numbers(arguments.goal, "--goal")
    pose = _numbers(arguments.goal_pose, "--goal-pose")
    if len(pose) not in (3, 7):
        raise ConfigError(f"--goal-pose takes X Y Z or X Y Z QX QY QZ QW, not {len(pose)} numbers.")
    return {"position": pose[:3], "quaternion": pose[3:] or None}


def _numbers(words: tuple[str, ...], flag: str) -> list[float]:
    """Also from a pasted list, such as `[0.1, -0.5]`."""
    parts = [word.strip("[](),; ") for word in " ".join(words).replace("−", "-").split()]
    parts = [part for part in parts if part]
    # Beside other words, a comma between digits may be a decimal one.
    parts = re.split("[,;]", parts[0]) if len(parts) == 1 else parts
    try:
        return [float(part) for part in parts]
    except ValueError:
        raise ConfigError(
            f"{flag} must be numbers with decimal points, like `0.5 -1.2`, not {' '.join(words)}."
        ) from None
