"""`etude collect`: make training data."""

from dataclasses import dataclass
from pathlib import Path

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.errors import ConfigError, suggest


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """Record a task's scripted expert as a LeRobot v3.0 data set."""

    env: str
    """The task: push."""
    out: Path
    """The folder to create."""
    count: int = 200
    """How many episodes."""
    noise: float = 0.3
    """Drift added to the expert's actions, as a share of their largest size. From about 0.7, some
    episodes fail."""
    seed: int = 0
    """Decides the layouts and the noise."""


def main(argv: list[str]) -> None:
    what, *flags = argv or ["--help"]
    if what in {"-h", "--help"}:
        what, flags = "episodes", [what]
    if what.startswith("-"):
        raise ConfigError("Say what to collect first: etude collect episodes --env ENV --out DATA")
    if what != "episodes":
        raise ConfigError(f"Cannot collect {what!r}. {suggest(what, ['episodes'])}")
    arguments = parse(Episodes, flags, "etude collect episodes")

    from etude.sim.collect import collect_episodes

    made = collect_episodes(
        arguments.env, arguments.out, arguments.count, arguments.noise, arguments.seed
    )
    console.print(
        f"Recorded {made.episodes:,} episodes ({made.steps:,} steps, {made.successes:,} successes) "
        f"in {arguments.out}"
    )
