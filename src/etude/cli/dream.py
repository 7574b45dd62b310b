"""`etude dream`: watch a world model imagine."""

from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from etude.cli.output import console
from etude.families.world.config import DreamConfig


@dataclass(frozen=True, kw_only=True)
class Arguments(DreamConfig):
    """Write a video of true frames above those that a world model imagines from the actions."""

    model: Positional[str]
    """A world model: a run, model or checkpoint folder."""
    out: Path = field()
    """The video to write: .mp4, .webm or .gif."""


def main(arguments: Arguments) -> None:
    from etude.workflows.dreaming import dream

    console.print(f"{dream(**vars(arguments)).caption}\nWrote {arguments.out}")
