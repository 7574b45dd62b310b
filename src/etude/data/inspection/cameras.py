"""Decoding a camera's frames, to find those that are damaged, black or frozen."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from etude.data.episode import Column, Dataset, Episode, spread
from etude.data.files.video import VideoColumn
from etude.data.frames import resize
from etude.data.pixels import Camera
from etude.data.problems import Problem, a_few, counted
from etude.errors import DataError
from etude.storage.remote import is_url

_PIXEL_BUDGET = 150_000_000
"""A camera with more than this is sampled, unless all of it is asked for."""
_SAMPLED_EPISODES = 100
_SAMPLED_REMOTE_EPISODES = 4
_SAMPLED_STEPS = 5
_RUN_PIXELS = 2**23
_THUMBNAIL = 48
# In grey levels. They leave room for what a lossy codec adds to a constant image.
_BLACK = 10
_STILL = 4
_SKIP_REMEDY = "Or train around it with --bad-samples skip."


@dataclass
class CameraCheck:
    dataset: Dataset
    key: str
    decoded: int = 0
    problems: list[Problem] = field(default_factory=list)
    affected: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))

    def run(self, size: Sequence[int], steps: int, everything: bool) -> None:
        dataset, remote = self.dataset, is_url(self.dataset.source)
        whole = everything or (steps * size[0] * size[1] <= _PIXEL_BUDGET and not remote)
        most = _SAMPLED_REMOTE_EPISODES if remote else _SAMPLED_EPISODES
        broken = {
            p.episode
            for p in dataset.problems
            if p.severity == "error" and p.key in (None, self.key)
        }
        checked = 0
        for index in spread(len(dataset), len(dataset) if whole else most):
            episode = dataset[index]
            if len(episode) and self.key in episode and episode.id not in broken:
                self._check(episode, whole)
                checked += 1
        for (fault, remedy), ids in self.affected.items():
            where = f"in {len(ids)} of {counted(checked, 'episode')} checked ({a_few(ids, 5)})"
            self.problems.append(
                Problem("warning", f"{self.key} {fault} {where}.", remedy, self.key)
            )

    def _check(self, episode: Episode, whole: bool) -> None:
        column, sampled = episode[self.key], spread(len(episode), _SAMPLED_STEPS)
        run = 1 if self.dataset.stills else max(_RUN_PIXELS // math.prod(column.shape[1:3]), 1)
        runs = (
            [(s, s + run) for s in range(0, len(episode), run)]
            if whole
            else [(s, s + 1) for s in sampled]
        )
        thumbnails = []
        for start, stop in runs:
            try:
                frames = column[start:stop]
            except DataError as error:
                where = "" if self.dataset.stills else f"Episode {episode.id}, {self.key}: "
                self.problems.append(
                    Problem("error", f"{where}{error}", _SKIP_REMEDY, self.key, episode.id)
                )
                if self.dataset.stills:
                    continue
                return
            self.decoded += len(frames)
            thumbnails += [
                resize(frames[s - start], _THUMBNAIL) for s in sampled if start <= s < stop
            ]
        if not thumbnails:
            return
        if fault := _dead_camera(np.stack(thumbnails), moving=not self.dataset.stills):
            remedy = "Check the camera, or leave it out with --read.cameras."
            self.affected[fault, remedy].append(episode.id)
        if (stored := _stored_frames(column)) not in (None, len(episode)):
            fault = "has more or fewer frames than there are steps"
            remedy = "Frames are matched by time. Check that the recorder dropped none."
            self.affected[fault, remedy].append(f"{episode.id}: {stored} for {len(episode)}")


def _dead_camera(thumbnails: np.ndarray, moving: bool) -> str:
    if thumbnails.max() <= _BLACK:
        return "is all black"
    if np.ptp(thumbnails, axis=(0, 1, 2)).max() <= _STILL:
        return "is frozen on one blank colour"
    if moving and len(thumbnails) > 2 and np.ptp(thumbnails, axis=0).max() <= _STILL:
        return "is frozen"
    return ""


def _stored_frames(column: Column) -> int | None:
    stored = column.stored if isinstance(column, Camera) else column
    return len(stored.span) if isinstance(stored, VideoColumn) else None
