"""A policy's imagined episodes, under its real ones if there are any."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from etude.data.frames import resize
from etude.families.tokenizer.panels import labelled_rows
from etude.sim.films import side_by_side
from etude.storage.media import Picture, Video

FPS = 10
_STILLS = 6
_STILL_SIDE = 128


class Film(NamedTuple):
    frames: Sequence[np.ndarray]
    fps: float
    success: bool | None

    def at_usual_rate(self) -> list[np.ndarray]:
        """The last frame stays, since it shows the outcome."""
        places = np.arange(0, len(self.frames) - 1, self.fps / FPS).astype(int)
        return [*(self.frames[place] for place in places), self.frames[-1]]


def video_of(rows: Mapping[str, Sequence[Film]]) -> Video:
    strips = {
        label: side_by_side([f.at_usual_rate() for f in films], [f.success for f in films])
        for label, films in rows.items()
    }
    length, _, width, _ = np.max([strip.shape for strip in strips.values()], axis=0)
    for label, strip in strips.items():
        held = strip[np.arange(length).clip(max=len(strip) - 1)]
        strips[label] = np.pad(held, [(0, 0), (0, 0), (0, width - held.shape[2]), (0, 0)])[None]
    return Video(labelled_rows(strips), FPS)


def stills_of(films: Mapping[str, Film]) -> Picture:
    """A row for each film, at the same moments."""
    frames = {label: film.at_usual_rate() for label, film in films.items()}
    moments = np.linspace(0, max(map(len, frames.values())) - 1, _STILLS).round().astype(int)
    height, width, _ = next(iter(frames.values()))[0].shape
    size = (_STILL_SIDE, round(_STILL_SIDE * width / height))
    rows = {}
    for label, all_frames in frames.items():
        chosen = np.array([all_frames[min(moment, len(all_frames) - 1)] for moment in moments])
        rows[f"{label}: {'success' if films[label].success else 'failure'}"] = resize(chosen, size)
    return Picture(labelled_rows(rows))
