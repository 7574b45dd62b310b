"""`etude rank`: compare policies without the robot."""

import sys
from dataclasses import dataclass

from tyro.conf import Positional

from etude.cli.output import console, print_json
from etude.report.ranking import Ranking
from etude.storage.settings import to_plain
from etude.workflows.ranking.config import RankConfig


@dataclass(frozen=True, kw_only=True)
class Arguments(RankConfig):
    """Let each policy act inside a world model, and say how often it succeeds there."""

    policies: Positional[tuple[str, ...]]
    """Model or checkpoint folders. A run stands for all its checkpoints, and RUN/best for one.
    Also LeRobot checkpoints, and ws://HOST:PORT of openpi servers."""
    json: bool = False
    """Print one JSON object."""


def main(arguments: Arguments) -> None:
    from etude.report.page import REPORT
    from etude.workflows.ranking.run import rank

    flags = to_plain(arguments)
    as_json = flags.pop("json")
    ranking = rank(**flags)
    if as_json:
        print_json(ranking.to_dict())
        print(_warnings(ranking), end="", file=sys.stderr)
        return
    print_ranking(ranking)
    console.print(f"Report: {ranking.folder / REPORT}")


def print_ranking(ranking: Ranking) -> None:
    console.print(f"World model: {ranking.world}\n{ranking.method}\n")
    width = max(len("Policy"), *(len(policy.path) for policy in ranking.policies))

    def row(name: str, imagined: str, real: str) -> str:
        return f"{name:{width}}  {imagined:18}{real}".rstrip()

    console.print(row("Policy", "Imagined", "Real" * bool(ranking.agreement)), style="bold")
    for policy in (ranking.policies[index] for index in ranking.order):
        real = policy.real.shown if policy.real else ""
        console.print(row(policy.path, ranking.shown_rate(policy), real))
    console.print()
    if ranking.shown_agreement:
        console.print(ranking.shown_agreement)
    console.print(_warnings(ranking), end="", style="bold")


def _warnings(ranking: Ranking) -> str:
    reasons = "".join(f"  {warning}\n" for warning in ranking.warnings)
    return reasons and f"This ranking cannot be trusted:\n{reasons}"
