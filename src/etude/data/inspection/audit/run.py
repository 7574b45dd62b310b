"""Running every check, and keeping one flag for each cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from etude.data.inspection.audit import episodes, joints, video
from etude.data.inspection.audit.facts import Facts, facts_of
from etude.data.inspection.audit.flags import KINDS, OF_CAMERAS, Flag
from etude.data.inspection.audit.peers import FEWEST_PEERS
from etude.data.inspection.audit.traces import Trace, Traces
from etude.data.problems import a_few, counted

_MOVING_CAMERA = 0.6
"""The share of the image that changes in most episodes, if the camera itself moves."""


@dataclass
class Audit:
    traces: Traces
    facts: Facts = field(default_factory=Facts)
    flags: list[Flag] = field(default_factory=list)
    """Those of the episodes of most concern come first."""
    concerns: dict[str, float] = field(default_factory=dict)
    """For every episode, that of the check that it came nearest to failing, or failed worst."""
    warnings: list[str] = field(default_factory=list)
    """One for each cause."""
    not_checked: list[str] = field(default_factory=list)


def audit(traces: Traces, cameras: Iterable[str]) -> Audit:
    result = Audit(traces)
    scored = list(_check_gross_faults(traces))
    # These would distort the scales that everything else is measured in.
    unfit = {flag.episode for flag in scored if flag.concern > 1 and flag.kind != "too_long"}
    sound = replace(traces, episodes=[t for t in traces.episodes if t.id not in unfit])
    stale = list(joints.stale_first_states(sound)) if sound.episodes and sound.state_width else []
    scored += stale
    late = {flag.episode for flag in stale if flag.concern > 1}
    if late:
        kept = [_from_second(trace) if trace.id in late else trace for trace in sound.episodes]
        sound = replace(sound, episodes=kept)
    if sound.episodes:
        result.facts = facts_of(sound)
        scored += _check_motion(sound, result)
        for camera in cameras:
            scored += _check_camera(sound, camera, result)
    _conclude(scored, result)
    return result


def _from_second(trace: Trace) -> Trace:
    return replace(trace, values=trace.values[np.arange(len(trace)).clip(1)])


def _check_gross_faults(traces: Traces) -> Iterator[Flag]:
    if traces.dimensions:
        yield from episodes.duplicates(traces)
        yield from episodes.never_moves(traces)
    if len(traces.episodes) >= FEWEST_PEERS:
        yield from episodes.odd_lengths(traces)
        yield from joints.other_units(traces)


def _check_motion(traces: Traces, result: Audit) -> Iterator[Flag]:
    if len(traces.episodes) < FEWEST_PEERS:
        result.not_checked.append(
            f"Whatever compares episodes needs {FEWEST_PEERS} sound ones, not "
            f"{len(traces.episodes)}. Only copies, stillness and dead cameras were looked for."
        )
        return
    if not traces.dimensions:
        result.not_checked.append("The motion, as there are no states or continuous actions.")
        return
    yield from joints.other_calibration(traces)
    yield from joints.spikes(traces)
    yield from joints.saturation(traces)
    if not traces.state_width:
        result.not_checked.append(
            "Idling, tracking and the timing of videos, which need a state. --read.state names one."
        )
        return
    yield from episodes.idling(traces)
    if not traces.control:
        result.not_checked.append("Tracking and saturation, as there are no continuous actions.")
        return
    yield from joints.not_following(traces)
    followed = {traces.state_width + link.action for link in traces.tracked}
    used = np.flatnonzero(np.isfinite(traces.tolerance)).tolist()
    if lone := [
        traces.dimensions[i] for i in used if i >= traces.state_width and i not in followed
    ]:
        result.not_checked.append(f"Tracking of {a_few(lone, 4)}, which no state clearly follows.")


def _check_camera(traces: Traces, camera: str, result: Audit) -> Iterator[Flag]:
    traces = _filmed(traces, camera)
    if not traces.episodes:
        return
    dead = [*video.black(traces, camera), *video.frozen(traces, camera)]
    yield from dead
    yield from video.stale_first_frames(traces, camera)
    # A late video holds its first frame for a while, and is still worth timing.
    unfit = {flag.episode for flag in dead if flag.concern > 1 and flag.steps[1] > video.MOST_LAG}
    traces = replace(traces, episodes=[t for t in traces.episodes if t.id not in unfit])
    changing = [trace.footage[camera].changing for trace in traces.episodes]
    if moves := np.median(changing or 0) > _MOVING_CAMERA:
        result.facts.moving_cameras.append(camera)
    if len(traces.episodes) < FEWEST_PEERS:
        return
    for other in sorted({key for trace in traces.episodes for key in trace.footage} - {camera}):
        if len((both := _filmed(traces, other)).episodes) >= FEWEST_PEERS:
            yield from video.swapped(both, camera, other)
    if not moves and (shifts := list(video.moved(traces, camera))):
        yield from shifts
    else:
        why = "it moves with the robot" if moves else "episodes share too little of its background"
        result.not_checked.append(f"Whether {camera} was knocked, as {why}.")
    if traces.state_width and (timing := video.lag_matches(traces, camera)):
        matches, result.facts.video_lags[camera] = timing
        yield from video.lagging(traces, camera, matches)
    elif traces.state_width:
        result.not_checked.append(f"Whether {camera} lags, as it shows too little motion.")


def _filmed(traces: Traces, camera: str) -> Traces:
    filmed = [trace for trace in traces.episodes if camera in trace.footage]
    return traces if len(filmed) == len(traces.episodes) else replace(traces, episodes=filmed)


def _conclude(scored: list[Flag], result: Audit) -> None:
    by_episode = defaultdict[str, list[Flag]](list)
    for flag in sorted(scored, key=lambda flag: -flag.concern):
        by_episode[flag.episode].append(flag)
    by_cause = defaultdict[tuple[str, str | None], list[Flag]](list)
    for trace in result.traces.episodes:
        for flag in _causes([flag for flag in by_episode[trace.id] if flag.concern > 1]):
            by_cause[flag.kind, flag.key].append(flag)
        near = (flag.concern for flag in by_episode[trace.id] if flag.concern <= 1)
        result.concerns[trace.id] = max(next(near, 0), 0)

    for (kind, key), flags in sorted(by_cause.items(), key=lambda c: list(KINDS).index(c[0][0])):
        checked = sum(kind not in OF_CAMERAS or key in t.footage for t in result.traces.episodes)
        result.warnings.append(
            f"{KINDS[kind].summary.format(key)} in {len(flags):,} of "
            f"{counted(checked, 'episode')} checked "
            f"({a_few([flag.episode for flag in flags], 5)}). {KINDS[kind].remedy}"
        )
        if len(flags) <= max(KINDS[kind].habit * checked, KINDS[kind].habit > 0):
            result.flags += flags
    for flag in result.flags:
        result.concerns[flag.episode] = max(result.concerns[flag.episode], flag.concern)
    result.flags.sort(key=lambda flag: (-result.concerns[flag.episode], flag.episode))


def _causes(flags: list[Flag]) -> Iterator[Flag]:
    """Of one episode's flags, the worst of each kind that no graver one explains."""
    kept: list[Flag] = []
    for flag in sorted(flags, key=lambda flag: list(KINDS).index(flag.kind)):
        is_camera = flag.kind in OF_CAMERAS
        related = [k for k in kept if not (is_camera and k.kind in OF_CAMERAS) or k.key == flag.key]
        if not any(flag.kind in (k.kind, *KINDS[k.kind].explains) for k in related):
            kept.append(flag)
            yield flag
