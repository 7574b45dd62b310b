"""etude import"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.families.family import ImportOptions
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
    size: tuple[int, int] | None = None
    """For a tokenizer or a policy: the height and width to bring pictures to."""
    pixel_range: Literal["unit", "signed"] | None = None
    """For a tokenizer: pixels from 0 to 1, or from −1 to 1. By default as its code base has it."""
    tokenizer: str | None = None
    """For a world model that comes without one: its tokenizer, already imported."""
    heads: int | None = None
    """The number of attention heads, which weights do not show, if it is not the usual one."""
    data: str | None = None
    """For a planner: the trajectories that it was trained on, whose range its weights omit."""
    scene: str | None = None
    """For a planner: the scene that it was trained in. By default the one that its folder names."""
    backbone: str | None = None
    """For an elevation estimator that comes as heads alone: the DINOv2 that they read."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("heads")


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude import")

    from etude.workflows.importing import import_checkpoint
    from etude.workflows.loading import load

    options = ImportOptions(
        tokenizer=load(arguments.tokenizer, "cpu") if arguments.tokenizer else None,
        heads=arguments.heads,
        size=arguments.size,
        pixel_range=arguments.pixel_range,
        data=arguments.data,
        scene=arguments.scene,
        backbone=arguments.backbone,
    )
    out = expanded(arguments.out)
    model = import_checkpoint(
        arguments.checkpoint, out, options, config=arguments.config, kind=arguments.kind
    )
    parameters = sum(parameter.numel() for parameter in model.parameters())
    console.print(f"Wrote {out} ({model.kind}, {parameters:,} parameters)")
