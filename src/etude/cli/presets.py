"""etude presets"""

from dataclasses import dataclass

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.families.table import PRESETS


@dataclass(frozen=True)
class Arguments:
    """List what can be trained. `etude train PRESET --help` shows a preset's values."""


def main(argv: list[str]) -> None:
    parse(Arguments, argv, "etude presets")
    width = max(map(len, PRESETS))
    for name, preset in PRESETS.items():
        console.print(f"{name:{width}}  {preset.summary}")
