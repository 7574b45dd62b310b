"""The objects and elevations in a data set of views."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from etude.data.episode import Dataset, spread, typical_columns
from etude.data.formats.views.poses import ELEVATION
from etude.errors import DataError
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


def find_elevations(views: Dataset) -> Elevations | None:
    columns = typical_columns(views)
    if ELEVATION not in columns or not (
        views.format in ("views", "g-objaverse") or "json" in columns
    ):
        return None
    # A table's angles are in memory. G-Objaverse has a file or a cell to read for each.
    most = _SAMPLED_REMOTE_OBJECTS if is_url(views.source) else _SAMPLED_OBJECTS
    chosen = spread(len(views), len(views) if views.format == "views" else most)
    degrees: list[float] = []
    for episode in (views[index] for index in chosen):
        for view in range(len(episode)):
            with suppress(DataError):
                degrees.append(np.asarray(episode[ELEVATION][view]).item())
    if not degrees:
        return None
    return Elevations(
        views=sum(map(len, views)),
        objects=len(views),
        groups=len({episode.group or episode.id for episode in views}),
        names=[episode.id for episode in views[:_MOST_NAMES]],
        min=round(min(degrees), 3),
        max=round(max(degrees), 3),
        sampled=len(chosen) < len(views),
    )
