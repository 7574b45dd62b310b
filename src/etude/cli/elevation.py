"""etude elevation"""

from dataclasses import dataclass
from typing import Any

from tyro.conf import Positional

from etude.cli.output import console, print_json
from etude.data.problems import counted
from etude.errors import DataError
from etude.storage.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Arguments(Settings):
    """Say how many degrees above the horizontal the camera sits, with a 90% interval.

    Each image should show one upright object, cut out or near the middle of a photograph. If some
    cannot be read, the others are still answered, and the exit status is 2.
    """

    model: Positional[str]
    """An elevation model: a run, model or checkpoint folder."""
    images: Positional[tuple[str, ...]]
    """Images, or folders of them."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""
    json: bool = False
    """Print one JSON list."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("images", bool(self.images), "one or more images or folders")


def main(arguments: Arguments) -> None:
    from etude.workflows.elevation import elevation

    rows = elevation(arguments.model, arguments.images, device=arguments.device)
    if arguments.json:
        print_json(rows)
    else:
        for row in (row for row in rows if "error" not in row):
            console.print(_line(row))
    if errors := [row["error"] for row in rows if "error" in row]:
        count = f"{len(errors):,} of {counted(len(rows), 'image')} could not be read."
        raise DataError("\n".join([count, *errors]))


def _line(row: dict[str, Any]) -> str:
    low, high = row["interval"]
    path = "".join(letter if letter.isprintable() else "?" for letter in row["path"])
    remark = f"  ({row['warning']})" if row["warning"] else "  (ambiguous)" * row["ambiguous"]
    return f"{row['degrees']:6.1f}°  90% from {low:5.1f}° to {high:5.1f}°  {path}{remark}"
