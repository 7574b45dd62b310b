"""etude collect views"""

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.data.problems import counted
from etude.families.elevation.config import ViewsConfig


def main(argv: list[str]) -> None:
    config = parse(ViewsConfig, argv, "etude collect views")

    from etude.families.elevation.rendering.collect import collect_views

    objects = counted(collect_views(config), "object")
    console.print(f"Rendered {counted(config.count, 'view')} of {objects} in {config.out}")
    if config.meshes:
        console.print(f"To see that they are upright: etude inspect {config.out} --sheet sheet.png")
