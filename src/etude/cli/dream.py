"""`etude dream`: watch a world model imagine."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.errors import RunError
from etude.storage.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Arguments(Settings):
    """Write a video of true frames above those that a world model imagines from the actions."""

    model: Positional[str]
    """A world model: a run, model or checkpoint folder."""
    out: Path
    """The video to write: .mp4, .webm or .gif."""
    data: tuple[str, ...] = ()
    """Data to take the clips from. By default the episodes that the run held out."""
    held_out: bool = False
    """--data is where the run's own data lies now. Use only its held-out episodes."""
    clips: int = 4
    """How many episodes to show side by side."""
    steps: int = 40
    """How many frames to imagine."""
    actions: Path | None = None
    """Take these actions instead, all of them, from each episode's first frame: CSV, JSON, .npy or
    parquet, with one action a row."""
    temperature: float = 0.0
    """Above 0, a token-by-token model samples."""
    top_k: int | None = None
    """Sample from only this many of the likeliest tokens."""
    seed: int = 0
    """Decides the samples."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("clips", "steps", "top_k")
        self.require_not_negative("temperature", "seed")
        self.require_video("out")


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude dream")

    from etude.families.world.dream import dream, dream_of_actions, read_actions
    from etude.families.world.model import WorldModel
    from etude.nn.sampling import Sampler
    from etude.workflows.evaluation import evaluation_data
    from etude.workflows.loading import load_as

    model, count, seed = (
        load_as(WorldModel, arguments.model, arguments.device),
        arguments.clips,
        arguments.seed,
    )
    corpus = evaluation_data(model, arguments.data, arguments.held_out)
    sampler = Sampler(temperature=arguments.temperature, top_k=arguments.top_k)
    if arguments.actions:
        actions = read_actions(arguments.actions, model.spec)
        video = dream_of_actions(model, corpus, count, actions, sampler, seed)
    else:
        video = dream(model, corpus, count, arguments.steps, sampler, seed)
    try:
        video.save(arguments.out)
    except OSError as error:
        raise RunError(
            f"Cannot write {arguments.out}: {error.strerror}. Choose another --out."
        ) from error
    console.print(f"Model: {model.source.folder}\n{video.caption}\nWrote {arguments.out}")
