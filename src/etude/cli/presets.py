"""etude presets"""

from dataclasses import dataclass

from etude.cli.output import console
from etude.families.table import PRESETS


@dataclass(frozen=True)
class Arguments:
    """List what can be trained. `etude train PRESET --help` shows a preset's values."""


def main(_: Arguments) -> None:
    width = max(map(len, PRESETS))
    for name, preset in PRESETS.items():
        console.print(f"{name:{width}}  {preset.summary}")
