"""Faults of an episode as a whole: no motion, idling, an odd length, being a copy."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from etude.data.episode import spread
from etude.data.inspection.audit.flags import Flag
from etude.data.inspection.audit.footage import Footage
from etude.data.inspection.audit.traces import Trace, Traces
from etude.data.problems import counted

_LEAST_TRAVEL = 0.15
"""Of the usual."""
_SHINGLE = 8
"""Steps that must match exactly to count towards a copy."""


def never_moves(traces: Traces) -> Iterator[Flag]:
    # The state decides, since a robot that is switched off may still be sent commands.
    width = traces.state_width or len(traces.dimensions)
    ranges = np.array([np.ptp(trace.values[:, :width], axis=0) for trace in traces.episodes])
    travels = (ranges / traces.travel[:width]).max(1)
    for trace, travel, usual in zip(
        traces.episodes, travels, traces.peers.centre(travels), strict=True
    ):
        if usual:
            reason = f"covers {travel / usual:.0%} of the usual distance, so the robot never moves"
            concern = min(_LEAST_TRAVEL * usual / (travel + 1e-9), 100)
            yield trace.flag("never_moves", concern, reason, traces.dimensions[0].key)


def idling(traces: Traces) -> Iterator[Flag]:
    lengths = np.array([len(trace) for trace in traces.episodes])
    least = np.maximum(0.12 * traces.peers.centre(lengths), max(traces.fps or 0, 5))
    starts, stops = np.array([(span.start, span.stop) for span in traces.moving_spans]).T
    for end, idle in (("start", starts), ("end", lengths - stops)):
        concerns, usual = traces.peers.excess(idle, 4, least), traces.peers.centre(idle)
        for i, trace in enumerate(traces.episodes):
            steps = range(starts[i]) if end == "start" else range(stops[i], len(trace))
            reason = (
                f"rests for {counted(len(steps), 'step')} at the {end}, "
                f"where {usual[i]:.0f} is usual"
            )
            yield trace.flag(f"idle_{end}", concerns[i], reason, traces.dimensions[0].key, steps)


def odd_lengths(traces: Traces) -> Iterator[Flag]:
    lengths = np.log([len(trace) for trace in traces.episodes])
    excess = traces.peers.excess(lengths, 3, np.log(1.7))
    for trace, far, usual in zip(
        traces.episodes, excess, traces.peers.centre(lengths), strict=True
    ):
        reason = f"It has {counted(len(trace), 'step')}, where {np.exp(usual):,.0f} is usual"
        yield trace.flag("too_long" if far > 0 else "too_short", abs(far), reason)


def duplicates(traces: Traces) -> Iterator[Flag]:
    """Flags the later of two, so that excluding the flagged keeps one."""
    originals = dict(_noisy_copies(traces)) | dict(_exact_copies(traces))
    for index, earlier in originals.items():
        copy, original = traces.episodes[index], traces.episodes[earlier]
        if copy.task == original.task and _look_alike(copy, original):
            reason = f"repeats that of episode {original.id}"
            yield copy.flag("duplicate", 10, reason, traces.dimensions[-1].key)


def _exact_copies(traces: Traces) -> Iterator[tuple[int, int]]:
    """Episodes whose motion mostly occurs in an earlier one, however either was trimmed."""
    weights = np.random.default_rng(0).random(len(traces.dimensions))
    seen: dict[int, int] = {}
    sizes = []
    for index, trace in enumerate(traces.episodes):
        rows = (trace.values * weights).sum(1)
        rows = rows[np.diff(rows, prepend=np.nan) != 0].tolist()
        shingles = {hash(tuple(rows[i : i + _SHINGLE])) for i in range(len(rows) - _SHINGLE + 1)}
        sizes.append(len(shingles))
        matches = Counter(seen[shingle] for shingle in shingles if shingle in seen)
        for earlier, count in matches.most_common(1):
            if count > 0.8 * sizes[index] or count > 0.8 * sizes[earlier] > 0.4 * sizes[index]:
                yield index, earlier
        seen.update({shingle: index for shingle in shingles if shingle not in seen})


def _noisy_copies(traces: Traces) -> Iterator[tuple[int, int]]:
    """Episodes that are all but equal to an earlier one of their length, as after rounding."""
    outlines = np.array(
        [
            (trace.values[np.linspace(0, len(trace) - 1, 8).astype(int)] / traces.travel).ravel()
            for trace in traces.episodes
        ]
    )
    sample = outlines[spread(len(outlines), 100)]
    near = np.median([np.sort(np.linalg.norm(sample - one, axis=1))[:3][-1] for one in sample])
    by_length = defaultdict[int, list[int]](list)
    for index, trace in enumerate(traces.episodes):
        if earlier := by_length[len(trace)][-1000:]:
            distances = np.linalg.norm(outlines[earlier] - outlines[index], axis=1)
            if distances.min() <= 0.04 * near and np.ptp(trace.values, axis=0).any():
                yield index, earlier[distances.argmin()]
        by_length[len(trace)].append(index)


def _look_alike(one: Trace, other: Trace) -> bool:
    """A scripted robot may repeat its motion exactly in another scene."""

    def difference(a: Footage, b: Footage) -> float:
        pairs = [(a.first, b.first), (a.last, b.last), (a.background, b.background)]
        return min(np.abs(x.astype(float) - y).mean() for x, y in pairs)

    shared = one.footage.keys() & other.footage.keys()
    return all(difference(one.footage[key], other.footage[key]) < 10 for key in shared)
