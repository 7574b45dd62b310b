"""etude tokenize"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from etude.cli.output import console
from etude.data.config import PickConfig
from etude.data.problems import counted
from etude.data.read_config import ReadConfig
from etude.storage.settings import NotNegative, Settings


@dataclass(frozen=True, kw_only=True)
class Arguments(Settings):
    """Write the tokens of every image in some data. The same command again resumes."""

    model: Positional[str]
    """A tokenizer, or a model that holds one: a run, model or checkpoint folder."""
    images: Positional[tuple[str, ...]]
    """Data sets: folders, files, shard patterns or URLs."""
    out: Path
    """A folder for tokens.npy, or a name ending in .npy. An index is written beside it."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""
    workers: NotNegative[int] = 0
    """Processes that decode images."""
    bad_samples: Literal["stop", "skip"] = "stop"
    """`skip` gives an unreadable image tokens of −1."""
    read: ReadConfig = ReadConfig()
    pick: PickConfig = PickConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("images", bool(self.images), "one or more data sets")


def main(arguments: Arguments) -> None:
    import numpy as np

    from etude.workflows.tokenizing import tokenize

    files = tokenize(**vars(arguments))
    count, rows, columns = np.load(files.array, mmap_mode="r").shape
    console.print(f"{files.array} has {counted(count, 'image')} of {rows}×{columns} tokens.")
    console.print(f"{files.index} says which belong to which episode or image.")
