"""etude elevation"""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from glob import glob
from typing import Any

from tyro.conf import Positional

from etude.cli.output import console, print_json
from etude.cli.parsing import parse
from etude.data.problems import counted
from etude.errors import DataError
from etude.storage.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Arguments(Settings):
    """Say how many degrees above the horizontal the camera sits, with a 90% interval.

    Each picture should show one upright object on a white or transparent background. If some
    cannot be read, the others are still answered, and the exit status is 2.
    """

    model: Positional[str]
    """An elevation model: a run, model or checkpoint folder."""
    images: Positional[tuple[str, ...]]
    """Pictures, or folders of them."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""
    json: bool = False
    """Print one JSON list."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("images", bool(self.images), "one or more pictures or folders")


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude elevation")

    from etude.families.elevation.model import ElevationModel
    from etude.workflows.loading import load_as

    model = load_as(ElevationModel, arguments.model, arguments.device)
    log.info(f"Model: {model.source}")
    if not model.calibration.is_fitted:
        log.info("This model is not calibrated, so its intervals span its whole range.")

    paths = [path for name in arguments.images for path in _pictures(name)]
    found = model.predict(paths, skip_unreadable=True)
    rows: list[dict[str, Any]] = []
    for number, path in enumerate(paths):
        answer = {
            "degrees": round(found.degrees[number].item(), 3),
            "interval": [round(end, 3) for end in found.interval[number].tolist()],
            "ambiguous": found.ambiguous[number].item(),
        }
        if number in found.errors:
            answer = dict.fromkeys(answer) | {"error": found.errors[number]}
        rows.append({"path": path} | answer)
    if arguments.json:
        print_json(rows)
    else:
        for row in (row for row in rows if "error" not in row):
            console.print(_line(row))
    if found.errors:
        count = f"{len(found.errors):,} of {counted(len(paths), 'picture')} could not be read."
        raise DataError("\n".join([count, *found.errors.values()]))


def _pictures(name: str) -> Iterator[str]:
    """What an argument stands for: itself, if nothing else, so that it gets its own error."""
    from etude.data.files.paths import walk
    from etude.data.formats.folders.layout import kind_of
    from etude.storage.home import expanded

    path = expanded(name)
    # Unlike pathlib's, these do not raise for a name that is too long or a folder that is shut.
    if name and os.path.isdir(path):  # noqa: PTH112
        yield from [str(file) for file in walk(path) if kind_of(file) == "image"] or [name]
    elif not os.path.lexists(path) and "*" in name:  # Windows leaves patterns to the program.
        yield from sorted(glob(str(path), recursive=True)) or [name]  # noqa: PTH207
    else:
        yield name


def _line(row: dict[str, Any]) -> str:
    low, high = row["interval"]
    path = "".join(letter if letter.isprintable() else "?" for letter in row["path"])
    remark = "  (ambiguous)" * row["ambiguous"]
    return f"{row['degrees']:6.1f}°  90% from {low:5.1f}° to {high:5.1f}°  {path}{remark}"
