"""etude collect views"""

import shlex

from etude.cli.output import console
from etude.data.problems import counted
from etude.families.elevation.config import ViewsConfig
from etude.storage.home import expanded


def main(config: ViewsConfig) -> None:
    from etude.families.elevation.rendering.collect import write_views

    objects = counted(write_views(config), "object")
    console.print(f"Rendered {counted(config.count, 'view')} of {objects} in {config.out}")
    if config.meshes:
        out = shlex.quote(str(expanded(config.out)))
        console.print(f"To see that they are upright: etude inspect {out} --sheet sheet.png")
