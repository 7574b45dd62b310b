"""What an elevation model would find in a data set that is plain images to the other models."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from etude.data.episode import Dataset, spread, typical_columns
from etude.data.formats import open_dataset, recognise
from etude.data.formats.views.poses import ELEVATION
from etude.data.problems import Problem
from etude.data.read_config import ReadConfig
from etude.errors import ConfigError, DataError
from etude.storage.remote import is_url

_MOST_NAMES = 100
_SAMPLED_OBJECTS = 64
_SAMPLED_REMOTE_OBJECTS = 4


@dataclass(frozen=True)
class Elevations:
    """The fields are the keys of `elevations` in `etude inspect --json`."""

    views: int
    objects: int
    groups: int
    """Of objects that stay on one side of a split."""
    names: list[str]
    """Of the first objects."""
    min: float
    max: float
    sampled: bool
    """Whether the range is that of only some objects."""


def find_elevations(
    source: str, read: ReadConfig, plain: Dataset
) -> tuple[Elevations | None, list[Problem], list[str]]:
    """Also the warnings and notes that only reading `plain` as views brings up."""
    try:
        views = _as_views(source, read, plain)
    except (ConfigError, DataError) as error:
        return None, [Problem("warning", f"Its elevations cannot be used: {error}")], []
    if views is None:
        return None, [], []
    # Never errors, since the other models can use the images all the same.
    problems = [Problem("warning", str(p)) for p in views.problems if p not in plain.problems]
    notes = [note for note in views.notes if note not in plain.notes]

    # A table's angles are in memory. G-Objaverse has a file or a cell to read for each.
    most = _SAMPLED_REMOTE_OBJECTS if is_url(source) else _SAMPLED_OBJECTS
    chosen = spread(len(views), len(views) if views.format == "views" else most)
    degrees: list[float] = []
    for episode in (views[index] for index in chosen):
        for view in range(len(episode)):
            with suppress(DataError):
                degrees.append(np.asarray(episode[ELEVATION][view]).item())
    if not degrees:
        return None, [*problems, Problem("warning", "None of its elevations can be read.")], notes
    found = Elevations(
        views=sum(map(len, views)),
        objects=len(views),
        groups=len({episode.group or episode.id for episode in views}),
        names=[episode.id for episode in views[:_MOST_NAMES]],
        min=round(min(degrees), 3),
        max=round(max(degrees), 3),
        sampled=len(chosen) < len(views),
    )
    return found, problems, notes


def _as_views(source: str, read: ReadConfig, plain: Dataset) -> Dataset | None:
    if plain.format == "views":
        return plain
    if not plain.cameras or recognise(source, views=True)[0] == recognise(source)[0]:
        return None
    views = open_dataset(source, read, views=True)
    # Unchanged, it was not read as views after all.
    is_posed = views.fingerprint != plain.fingerprint and ELEVATION in typical_columns(views)
    return views if is_posed else None
