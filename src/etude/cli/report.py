"""etude report"""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.errors import ConfigError


@dataclass(frozen=True)
class Arguments:
    """Write each run's report.html, from what it has logged so far."""

    runs: Positional[tuple[Path, ...]]
    """Run folders, finished or not."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude report")
    if not arguments.runs:
        raise ConfigError("Name a run folder: etude report RUN")

    from etude.report.page import write_report

    for run in arguments.runs:
        console.print(f"Report: {write_report(run)}")
