"""etude report"""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from etude.cli.output import console
from etude.errors import ConfigError
from etude.storage.home import expanded


@dataclass(frozen=True)
class Arguments:
    """Write each run's report.html, from what it has logged so far. Several are also compared."""

    runs: Positional[tuple[Path, ...]]
    """Run folders, finished or not."""
    out: Path | None = None
    """The page that compares them. By default comparison.html in the first run."""


def main(arguments: Arguments) -> None:
    runs, out = list({run.resolve(): run for run in arguments.runs}.values()), arguments.out
    if not runs:
        raise ConfigError("Name a run folder: etude report RUN")
    if out and len(runs) < 2:
        raise ConfigError("--out names the page that compares runs. Name two runs or more.")
    if out and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise ConfigError(f"--out must be a file ending in .html, not {out}.")

    from etude.report.comparison import COMPARISON, write_comparison
    from etude.report.page import read_config, write_report

    for run in runs:
        read_config(run)
    for run in runs:
        console.print(f"Report: {write_report(run)}")
    if len(runs) > 1:
        path = expanded(out) if out else runs[0] / COMPARISON
        console.print(f"Comparison: {write_comparison(runs, path)}")
