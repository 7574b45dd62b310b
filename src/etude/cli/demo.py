"""etude demo"""

from dataclasses import dataclass
from pathlib import Path

from etude.cli.output import console
from etude.cli.parsing import parse


@dataclass(frozen=True)
class Arguments:
    """Record the built-in pushing task, train a world model on it and write a report."""

    out: Path = Path("runs/demo")
    """The run folder. The recording goes into its data/."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude demo")

    from etude.workflows.demo import run_demo

    console.print(f"Report: {run_demo(arguments.out).resolve()}")
