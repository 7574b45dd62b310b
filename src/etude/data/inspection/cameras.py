"""Decoding a camera's frames, to find the damaged ones and to summarise the rest for the audit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from etude.data.episode import Column, Dataset, Episode, spread
from etude.data.files.video import VideoColumn
from etude.data.inspection.audit.footage import Footage, thumbnails
from etude.data.pixels import Camera
from etude.data.problems import Problem, a_few, counted
from etude.data.progress import with_progress
from etude.errors import DataError
from etude.storage.remote import is_url

_VIDEO_PIXELS = 15 * 10**9
"""Of a camera with more, some episodes are decoded. It is 27 minutes of 640×480 at 30 fps."""
_FRAME_OVERHEAD = 50_000
"""What any frame costs to decode, in pixels."""
_STILL_PIXELS = 150_000_000
_SAMPLED_GROUPS = 100
_SAMPLED_STILLS = 5
_SAMPLED_REMOTE = 8
_RUN_PIXELS = 2**23
_SKIP_REMEDY = "Or train around it with --bad-samples skip."


@dataclass
class CameraCheck:
    dataset: Dataset
    key: str
    decoded: int = 0
    problems: list[Problem] = field(default_factory=list)
    footage: dict[str, Footage] = field(default_factory=dict)
    """By episode id."""

    def check_videos(self, audited: Sequence[int], share: float) -> None:
        """Decode whole episodes: a share of those that are audited, or all if that is infinite."""
        chosen = {audited[i] for i in spread(len(audited), math.ceil(min(share, 1) * len(audited)))}
        indices = range(len(self.dataset)) if math.isinf(share) else sorted(chosen)
        episodes, uneven = self._readable(indices), []
        kept = {self.dataset[index].id for index in chosen}
        total = counted(len(episodes), "episode")
        for episode in with_progress(episodes, f"Decoding {self.key}:", total):
            if (footage := self._decode(episode)) and episode.id in kept:
                self.footage[episode.id] = footage
            stored = _stored_frames(episode[self.key]) if footage else None
            if stored not in (None, len(episode)):
                uneven.append(f"{episode.id}: {stored} for {len(episode)}")
        if uneven:
            message = (
                f"{self.key} has more or fewer frames than there are steps in {len(uneven)} of "
                f"{counted(len(episodes), 'episode')} checked ({a_few(uneven, 5)})."
            )
            remedy = (
                "There, frames are matched to steps by time. Check that the recorder dropped none."
            )
            self.problems.append(Problem("warning", message, remedy, self.key))

    def check_stills(self, pixels: int, everything: bool) -> None:
        remote = is_url(self.dataset.source)
        whole = everything or (pixels <= _STILL_PIXELS and not remote)
        most = len(self.dataset) if whole else _SAMPLED_REMOTE // 2 if remote else _SAMPLED_GROUPS
        groups, blank = self._readable(spread(len(self.dataset), most)), []
        for group in groups:
            column, contrast = group[self.key], []
            for step in spread(len(group), len(group) if whole else _SAMPLED_STILLS):
                try:
                    contrast.append(np.ptp(thumbnails(column[step : step + 1]), (0, 1, 2)).max())
                except DataError as error:
                    self._fail(group, str(error))
            self.decoded += len(contrast)
            if contrast and max(contrast) <= 4:
                blank.append(group.id)
        if blank:
            message = (
                f"{self.key} is blank in {len(blank)} of {counted(len(groups), 'group')} checked "
                f"({a_few(blank, 5)})."
            )
            self.problems.append(Problem("warning", message, "Check those images.", self.key))

    def _readable(self, indices: Sequence[int]) -> list[Episode]:
        errors = (p for p in self.dataset.problems if p.severity == "error")
        broken = {p.episode for p in errors if p.key in (None, self.key)}
        episodes = (self.dataset[index] for index in indices)
        return [e for e in episodes if len(e) and self.key in e and e.id not in broken]

    def _decode(self, episode: Episode) -> Footage | None:
        column = episode[self.key]
        run = max(_RUN_PIXELS // math.prod(column.shape[1:3]), 1)
        try:
            footage = Footage.of(
                thumbnails(column[start : start + run]) for start in range(0, len(episode), run)
            )
        except DataError as error:
            self._fail(episode, f"Episode {episode.id}, {self.key}: {error}")
            return None
        self.decoded += len(episode)
        return footage

    def _fail(self, episode: Episode, message: str) -> None:
        self.problems.append(Problem("error", message, _SKIP_REMEDY, self.key, episode.id))


def affordable_share(
    dataset: Dataset, audited: Sequence[int], sizes: Sequence[Sequence[int]]
) -> float:
    """Of the audited episodes, to decode. It is one for all cameras, to compare them."""
    steps = sum(len(dataset[index]) for index in audited)
    share = _VIDEO_PIXELS / max(steps * max([_FRAME_OVERHEAD, *map(math.prod, sizes)]), 1)
    return min(share, _SAMPLED_REMOTE / max(len(audited), 1)) if is_url(dataset.source) else share


def _stored_frames(column: Column) -> int | None:
    stored = column.stored if isinstance(column, Camera) else column
    return len(stored.span) if isinstance(stored, VideoColumn) else None
