"""The audit of a data set as one HTML file: each episode's video beside its curves."""

import base64
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from etude.data.episode import Dataset, Episode
from etude.data.frames import resize
from etude.data.inspection.audit.flags import Flag
from etude.data.inspection.audit.run import Audit
from etude.data.inspection.audit.traces import Trace, Traces
from etude.data.inspection.findings import Inspection
from etude.errors import DataError
from etude.report.page import data_url, render
from etude.storage.media import Picture, Video

MOST_EPISODES = 200
_MOST_FRAMES = 900
_MOST_POINTS = 300
_MOST_CURVES = 48
_CAMERA_HEIGHT = 180
_ASSUMED_FPS = 15


@dataclass(frozen=True)
class Curve:
    name: str
    points: str
    """Of an SVG polyline: steps across, and from 100 at the bottom to 0 at the top."""


@dataclass(frozen=True)
class Chart:
    title: str
    curves: list[Curve]
    flags: list[Flag]
    has_legend: bool = False


@dataclass(frozen=True)
class Clip:
    source: str
    poster: str
    steps_per_second: float


@dataclass(frozen=True)
class Card:
    trace: Trace
    concern: float
    flags: list[Flag]
    clip: Clip | None
    charts: list[Chart]


def write_audit(path: Path, dataset: Dataset, found: Inspection, audit: Audit | None) -> None:
    script = files("etude.report").joinpath("audit.js").read_text("utf-8")
    render(
        "audit.html",
        path,
        name=Path(found.source).name or found.source,
        found=found,
        cards=list(_cards(dataset, found, audit)) if audit else [],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _cards(dataset: Dataset, found: Inspection, audit: Audit) -> Iterator[Card]:
    traces = audit.traces
    concerns = audit.concerns | {f.episode: f.concern for f in found.flags if f.kind == "broken"}
    shown = sorted(traces.episodes, key=lambda trace: -concerns[trace.id])[:MOST_EPISODES]
    ids = {trace.id for trace in shown}
    episodes = {episode.id: episode for episode in dataset if episode.id in ids}
    ends = np.array([(trace.values.min(0), trace.values.max(0)) for trace in traces.episodes])
    # One scale for all episodes, so that a flat or shifted curve looks it.
    bounds = np.stack([np.quantile(ends[:, 0], 0.2, axis=0), np.quantile(ends[:, 1], 0.8, axis=0)])
    for trace in shown:
        flags = [flag for flag in found.flags if flag.episode == trace.id]
        clip = _clip(episodes[trace.id], dataset.cameras, dataset.fps or _ASSUMED_FPS)
        charts = [*_close_ups(traces, trace, flags), *_overviews(traces, trace, flags, bounds)]
        yield Card(trace, concerns[trace.id], flags, clip, charts)


def _overviews(
    traces: Traces, trace: Trace, flags: list[Flag], bounds: np.ndarray
) -> Iterator[Chart]:
    for is_action in (False, True):
        columns = [i for i, d in enumerate(traces.dimensions) if d.is_action == is_action]
        if not columns:
            continue
        # Each key has its own units.
        curves = []
        for of_key in traces.keys.values():
            if own := [i for i in of_key.tolist() if i in columns]:
                reach = np.concatenate([bounds[:, own], trace.values[:, own]])
                curves += [_curve(traces, trace, i, reach.min(), reach.max()) for i in own]
        title = ", ".join(dict.fromkeys(traces.dimensions[i].key for i in columns))
        yield Chart(title, curves[:_MOST_CURVES], flags)


def _close_ups(traces: Traces, trace: Trace, flags: list[Flag]) -> Iterator[Chart]:
    """Each flagged dimension on its own scale, with its command or the joint that it commands."""
    pairs = [
        (k.state, traces.state_width + k.action) for k in traces.tracked if k.kind == "position"
    ]
    for at, dimension in enumerate(traces.dimensions):
        if own := [flag for flag in flags if (flag.key, flag.dimension) == dimension[:2]]:
            columns = list(next((pair for pair in pairs if at in pair), [at]))
            low, high = trace.values[:, columns].min(), trace.values[:, columns].max()
            curves = [_curve(traces, trace, i, low, high) for i in columns]
            yield Chart(f"from {low:.3g} to {high:.3g}", curves, own, has_legend=True)


def _curve(traces: Traces, trace: Trace, at: int, low: float, high: float) -> Curve:
    values, steps = trace.values[:, at], np.arange(len(trace))
    if len(values) > _MOST_POINTS:  # The extremes of each stretch, so that a spike stays.
        parts = np.array_split(steps, _MOST_POINTS // 2)
        steps = np.unique([p[[values[p].argmin(), values[p].argmax()]] for p in parts])
    heights = 100 * (high - values[steps]) / ((high - low) or 1)
    points = " ".join(
        f"{x},{y:.3g}" for x, y in zip(steps.tolist(), heights.round(1).tolist(), strict=True)
    )
    return Curve(str(traces.dimensions[at]), points)


def _clip(episode: Episode, cameras: Sequence[str], fps: float) -> Clip | None:
    """All cameras in one video, two abreast."""
    every = -(-len(episode) // _MOST_FRAMES)
    steps = np.arange(0, len(episode), every)
    try:
        columns = [episode[camera] for camera in cameras]
        if not columns:
            return None
        height = min(columns[0].shape[1], _CAMERA_HEIGHT)
        size = (height, round(height * np.clip(columns[0].shape[2] / columns[0].shape[1], 0.5, 2)))
        runs = np.array_split(steps, -(-len(steps) // 16))
        views = [np.concatenate([resize(column[run], size) for run in runs]) for column in columns]
    except DataError:
        return None
    views += [np.zeros_like(views[0])] * (len(views) % 2 * (len(views) > 1))
    rows = [np.concatenate(views[i : i + 2], axis=2) for i in range(0, len(views), 2)]
    frames = np.concatenate(rows, axis=1)
    with tempfile.TemporaryDirectory() as folder:
        video, poster = Path(folder, "clip.mp4"), Path(folder, "poster.jpg")
        Video(frames, fps / every).save(video, preview=True)
        Picture(frames[0]).save(poster)
        sources = (
            data_url(video.read_bytes(), "video/mp4"),
            data_url(poster.read_bytes(), "image/jpeg"),
        )
    return Clip(*sources, fps)
