"""etude import"""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from etude.cli.output import console
from etude.cli.parsing import parse_given
from etude.families.table import FAMILIES
from etude.storage.home import expanded
from etude.storage.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Arguments(Settings):
    """Turn another program's checkpoint into a model folder, without running any code in it.

    It reads the VQGANs of taming-transformers, MUSE, diffusers and IRIS; IRIS's world models;
    QueST's policies; Motion Planning Diffusion's planners; and DiffSplat's ElevEst.
    """

    checkpoint: Positional[str]
    """A file, a folder, or hf://OWNER/NAME[/FOLDER]."""
    out: Path
    """The model folder to make."""
    config: Path | None = None
    """The checkpoint's JSON or YAML, if it does not lie beside the weights."""
    kind: str | None = None
    """Which model to take from a file that holds several, such as an agent's `tokenizer`."""


def main(argv: list[str]) -> None:
    own = [family.import_options for family in FAMILIES.values()]
    arguments, options = parse_given(Arguments, own, argv, "etude import")

    from etude.workflows.importing import import_checkpoint

    out = expanded(arguments.out)
    model = import_checkpoint(
        arguments.checkpoint, out, config=arguments.config, kind=arguments.kind, **options
    )
    parameters = sum(parameter.numel() for parameter in model.parameters())
    console.print(f"Wrote {out} ({model.kind}, {parameters:,} parameters)")
