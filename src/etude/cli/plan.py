"""`etude plan`: one collision-free trajectory."""

import re
from dataclasses import dataclass, fields
from pathlib import Path

from tyro.conf import Positional

from etude.cli.output import console, print_json
from etude.cli.parsing import parse
from etude.data.problems import counted
from etude.errors import ConfigError, RunError
from etude.families.planner.config import PlanConfig
from etude.storage.home import expanded

_METHODS = {
    "learned": "a sample of the model",
    "repaired": "a near miss of the model, optimised further",
    "fallback": "not from the model, but from the classical planner",
}


@dataclass(frozen=True, kw_only=True)
class Arguments(PlanConfig):
    """Find a trajectory that is proved free of collisions. Exits 1 if none is found."""

    model: Positional[str]
    """A planner: a run, model or checkpoint folder."""
    start: tuple[str, ...]
    """One number for each joint, in radians or in the scene's unit of length."""
    goal: tuple[str, ...]
    """As many."""
    scene: str | None = None
    """A YAML file or a built-in name. By default the one that the model was trained in."""
    out: Path | None = None
    """Write the trajectory to this new .json or .csv file."""
    picture: Path | None = None
    """Draw the scene with all samples in this new .png file."""
    device: str = "auto"
    """For the network: cpu, cuda, cuda:N or mps."""
    json: bool = False
    """Print one JSON object."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, suffixes in {"out": (".json", ".csv"), "picture": (".png",)}.items():
            if path := getattr(self, name):
                ending = f"a file ending in {' or '.join(suffixes)}"
                self.require(name, path.suffix.lower() in suffixes, ending)
                if expanded(path).exists():
                    raise RunError(
                        f"{path} exists, and is never overwritten. Choose a new --{name}."
                    )


def main(argv: list[str]) -> int:
    arguments = parse(Arguments, argv, "etude plan")
    start, goal = _numbers(arguments.start, "--start"), _numbers(arguments.goal, "--goal")

    from etude.families.planner.model import Planner
    from etude.workflows.loading import load_as

    model = load_as(Planner, arguments.model, arguments.device)
    options = {item.name: getattr(arguments, item.name) for item in fields(PlanConfig)}
    plan = model.plan(start, goal, arguments.scene, **options)
    written = []
    if arguments.out and plan.success:
        plan.save(arguments.out)
        written.append(arguments.out)
    if arguments.picture:
        plan.picture(model.scene).save(expanded(arguments.picture))
        written.append(arguments.picture)

    if arguments.json:
        print_json(plan.as_json() | {"model": str(model.source.folder)})
        return 0 if plan.success else 1
    console.print(
        f"Model: {model.source}\nFree: {plan.free.sum()} of {counted(len(plan.free), 'sample')}."
    )
    if plan.method:
        console.print(
            f"Found a trajectory ({plan.method}: {_METHODS[plan.method]}). It is "
            f"{plan.path_length:.3g} long, takes {plan.duration:.3g} s and keeps "
            f"{plan.clearance:.2g} clear."
        )
    else:
        remedy = "The goal may be out of reach" if arguments.fallback else "Allow --fallback"
        console.print(f"No solution was found. {remedy}, or try another --seed.")
    for path in written:
        console.print(f"Wrote {path}")
    if plan.success and not arguments.out:
        console.print("--json prints it, and --out FILE.csv writes it.")
    return 0 if plan.success else 1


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
