"""`etude dream`: watch a world model imagine."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.errors import ConfigError, RunError
from etude.storage.settings import Settings

_SUFFIXES = (".mp4", ".webm", ".gif")


@dataclass(frozen=True, kw_only=True)
class Arguments(Settings):
    """Write a video of true frames above those that a world model imagines from the actions."""

    model: Positional[str]
    """A world model: a run, model or checkpoint folder."""
    out: Path
    """The video to write: .mp4, .webm or .gif."""
    data: tuple[str, ...] = ()
    """Data to take the clips from. By default the episodes that the run held out."""
    clips: int = 4
    """How many episodes to show side by side."""
    steps: int = 40
    """How many frames to imagine."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("clips", "steps")
        is_video = self.out.suffix.lower() in _SUFFIXES and not self.out.is_dir()
        self.require("out", is_video, f"a file ending in {', '.join(_SUFFIXES)}")


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude dream")

    from etude.families.world.dream import dream
    from etude.families.world.model import WorldModel
    from etude.workflows.evaluation import evaluation_data
    from etude.workflows.loading import open_model

    loaded = open_model(arguments.model)
    if not isinstance(loaded.model, WorldModel):
        raise ConfigError(
            f"{loaded.folder} holds a {loaded.model.kind} model, and only a world model can dream. "
            "Train one with `etude train world-small`."
        )
    corpus = evaluation_data(loaded, arguments.data)
    video = dream(loaded.model, corpus, arguments.clips, arguments.steps)
    try:
        video.save(arguments.out)
    except OSError as error:
        raise RunError(
            f"Cannot write {arguments.out}: {error.strerror}. Choose another --out."
        ) from error
    console.print(f"Model: {loaded.folder}\n{video.caption}\nWrote {arguments.out}")
