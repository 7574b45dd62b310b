"""Which side-cars belong to which episode, and which of their rows to which frame."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

import numpy as np

from etude.data.files.metadata import as_number
from etude.data.files.video import nearest
from etude.data.formats.folders.layout import Tracks
from etude.data.formats.folders.sidecars import FRAME_KEYS, TIME_KEYS, Sidecar
from etude.data.keys import words

_GENERIC_NAMES = {
    "data",
    "meta",
    "metadata",
    "log",
    "steps",
    "labels",
    "annotations",
    "json",
    "csv",
}


def assign(sidecars: list[str], episodes: Tracks) -> dict[str | None, list[str]]:
    """The side-cars of each episode, known by folder or by name. Under None are the rest."""
    names: dict[str, list[str]] = defaultdict(list)
    for episode in episodes:
        names[episode.rpartition("/")[2]].append(episode)
    beneath: dict[str, list[str]] = defaultdict(list)
    for episode in episodes:
        for folder in PurePosixPath(episode).parents:
            beneath[str(folder)].append(episode)
    assigned = defaultdict(list)
    for file in sidecars:
        path = PurePosixPath(file)
        cuts = [m.start() for m in re.finditer(r"[-_. ]|$", path.stem)]
        stems = [path.stem[:cut] for cut in cuts[::-1]] + [path.stem[cut + 1 :] for cut in cuts]
        candidates = [
            *(str(path.parent / stem) for stem in stems if stem),
            *map(str, path.parents),
            *(names[stem][0] for stem in stems if len(names.get(stem, [])) == 1),
            # As with `ep3/actions.csv` beside `ep3/images/front/`.
            *(found[0] for f in path.parents if len(found := beneath.get(str(f), [])) == 1),
        ]
        assigned[next((name for name in candidates if name in episodes), None)].append(file)
    return assigned


def value_name(file: str, episode: str) -> str:
    """What a file's path says its values are, as with `ep3_state.npy` or `state/ep3.npy`."""
    path, own = PurePosixPath(file), episode.rpartition("/")[2]
    for name in (path.stem, path.parent.name):
        name = re.sub(rf"(?<![a-z\d]){re.escape(own)}(?![a-z\d])", "", name) if own else name
        if words(name) and (name := name.strip("-_. ").lower()) not in _GENERIC_NAMES:
            return name
    return "action"


def match_rows(
    sidecar: Sidecar, rows: int, frames: int, seconds: np.ndarray | None
) -> tuple[np.ndarray, str] | None:
    """The row for each frame and how it was found. None if these rows cannot be the frames'."""

    def column(keys: tuple[str, ...]) -> np.ndarray | None:
        values = sidecar.rows.get(sidecar.first_of(keys) or "", np.empty((0, 0)))
        usable = values.shape == (rows,) and values.dtype.kind in "iuf"
        return values if usable and np.isfinite(values).all() else None

    if (numbers := column(FRAME_KEYS)) is not None:
        distinct, firsts = np.unique(numbers, return_index=True)
        if len(distinct) == frames:
            return firsts, "" if rows == frames else "the first row of each frame is used"
        if 0 < len(distinct) <= np.ptp(distinct) < frames:
            return None  # A row is missing, and would shift all that follow.
    if sidecar.doubt and abs(rows - frames) == 1:
        return None
    if rows in (frames, frames + 1):
        return np.arange(frames), "" if rows == frames else "the last row has no frame"
    if rows == frames - 1 > 0:
        return np.arange(rows), "the last frame has no row, and is left out"
    times = column(TIME_KEYS)
    if times is None and (rate := as_number(sidecar.facts.get("hz", sidecar.facts.get("rate")))):
        times = np.arange(rows) / rate
    if times is not None and seconds is not None and rows > 1 and (np.diff(times) >= 0).all():
        # Seconds, or else milli-, micro- or nanoseconds: whichever spans the video.
        for unit in (1, 1e-3, 1e-6, 1e-9):
            elapsed = (times - times[0]) * unit
            if abs(elapsed[-1] - seconds[-1]) <= 0.1 * seconds[-1] + 2 * seconds[-1] / frames:
                return nearest(elapsed, seconds), "each frame takes the row nearest in time"
    every = round(rows / frames)
    if every > 1 and (frames - 1) * every < rows <= (frames + 1) * every and frames > 2:
        return np.arange(frames) * every, f"one row in {every} is used"
    if rows > 1.2 * frames > 2.4:
        return np.arange(frames) * rows // frames, "the rows are taken to span the frames evenly"
    return None
