"""`etude rank`: compare policies without the robot."""

import sys
from dataclasses import dataclass

from tyro.conf import Positional

from etude.cli.output import console, print_json
from etude.cli.parsing import parse
from etude.errors import ConfigError
from etude.report.ranking import Ranking
from etude.workflows.ranking.config import RankConfig


@dataclass(frozen=True, kw_only=True)
class Arguments(RankConfig):
    """Let each policy act inside a world model, and say how often it succeeds there."""

    policies: Positional[tuple[str, ...]]
    """Model or checkpoint folders. A run stands for all its checkpoints, and RUN/best for one."""
    json: bool = False
    """Print one JSON object."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude rank")
    if not arguments.policies:
        raise ConfigError("Name the policies first: etude rank POLICY... --world MODEL")

    from etude.report.page import REPORT
    from etude.workflows.ranking.run import rank

    ranking, folder = rank(arguments.policies, arguments)
    if arguments.json:
        print_json(ranking.as_json(folder))
        print(_doubts(ranking), end="", file=sys.stderr)
        return
    print_ranking(ranking)
    console.print(f"Report: {folder / REPORT}")


def print_ranking(ranking: Ranking) -> None:
    console.print(f"World model: {ranking.world}\n{ranking.method}\n")
    width = max(len("Policy"), *(len(policy.path) for policy in ranking.policies))

    def row(name: str, imagined: str, real: str) -> str:
        return f"{name:{width}}  {imagined:18}{real}".rstrip()

    console.print(row("Policy", "Imagined", "Real" * bool(ranking.agreement)), style="bold")
    for policy in (ranking.policies[place] for place in ranking.order):
        real = policy.real.shown if policy.real else ""
        console.print(row(policy.path, policy.imagined.shown, real))
    console.print()
    if ranking.shown_agreement:
        console.print(ranking.shown_agreement)
    console.print(_doubts(ranking), end="", style="bold")


def _doubts(ranking: Ranking) -> str:
    reasons = "".join(f"  {doubt}\n" for doubt in ranking.doubts)
    return reasons and f"This ranking cannot be trusted:\n{reasons}"
