"""A policy's imagined episodes, under its real ones if there are any."""

from collections.abc import Mapping, Sequence

import numpy as np

from etude.data.frames import resize
from etude.families.tokenizer.panels import labelled_rows
from etude.sim.env import Episode
from etude.sim.videos import side_by_side
from etude.storage.media import Picture, Video

_FPS = 10
_STILLS = 6
_STILL_SIDE = 128


def video_of(rows: Mapping[str, Sequence[Episode]]) -> Video:
    strips = {
        label: side_by_side([_frames(e) for e in episodes], [e.success for e in episodes])
        for label, episodes in rows.items()
    }
    length, _, width, _ = np.max([strip.shape for strip in strips.values()], axis=0)
    for label, strip in strips.items():
        held = strip[np.arange(length).clip(max=len(strip) - 1)]
        strips[label] = np.pad(held, [(0, 0), (0, 0), (0, width - held.shape[2]), (0, 0)])[None]
    return Video(labelled_rows(strips), _FPS)


def stills_of(episodes: Mapping[str, Episode]) -> Picture:
    """A row for each episode, at the same moments."""
    frames = {label: _frames(episode) for label, episode in episodes.items()}
    moments = np.linspace(0, max(map(len, frames.values())) - 1, _STILLS).round().astype(int)
    height, width, _ = next(iter(frames.values()))[0].shape
    size = (_STILL_SIDE, round(_STILL_SIDE * width / height))
    rows = {}
    for label, all_frames in frames.items():
        chosen = np.array([all_frames[min(moment, len(all_frames) - 1)] for moment in moments])
        outcome = "success" if episodes[label].success else "failure"
        rows[f"{label}: {outcome}"] = resize(chosen, size)
    return Picture(labelled_rows(rows))


def _frames(episode: Episode) -> list[np.ndarray]:
    """At one rate for all. The last frame stays, since it shows the outcome."""
    step = episode.fps / episode.frame_skip / _FPS
    indices = np.arange(0, len(episode.frames) - 1, step).astype(int)
    return [*(episode.frames[index] for index in indices), episode.frames[-1]]
