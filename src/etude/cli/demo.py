"""etude demo"""

from dataclasses import dataclass
from pathlib import Path

from etude.cli.output import console
from etude.storage.home import expanded


@dataclass(frozen=True)
class Arguments:
    """Record the built-in pushing task, train a policy and a world model, and rank the policy's
    checkpoints in imagination and in the simulator."""

    out: Path = Path("runs/demo")
    """The world model's run folder. The recordings and the policy's run go into it."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""


def main(arguments: Arguments) -> None:
    from etude.cli.rank import print_ranking
    from etude.report.ranking import FOLDER, Ranking
    from etude.workflows.demo import run_demo

    report = run_demo(expanded(arguments.out), device=arguments.device)
    if ranking := Ranking.read(report.parent / FOLDER):
        print_ranking(ranking)
    console.print(f"Report: {report.resolve()}")
