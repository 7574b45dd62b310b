"""Faults in single dimensions of the states and actions."""

from collections.abc import Iterator

import numpy as np

from etude.data.control import Link
from etude.data.inspection.audit.flags import Flag
from etude.data.inspection.audit.traces import Trace, Traces, moving_average, moving_median, runs_of

_WIDEST_SPIKE = 3


def other_units(traces: Traces) -> Iterator[Flag]:
    """Most dimensions of a key are larger, or smaller, in both their size and their range."""
    sizes = np.array([np.abs(trace.values).mean(0) for trace in traces.episodes])
    ranges = np.array([np.ptp(trace.values, axis=0) for trace in traces.episodes])
    logs = np.log(np.stack([sizes, ranges], axis=1) + 1e-9)
    logs -= traces.peers.centre(logs)
    for key, columns in traces.keys.items():
        if not len(used := columns[np.isfinite(traces.tolerance[columns])]):
            continue
        ratios = np.median(logs[..., used], axis=-1)
        # A hurried operator also makes velocities larger, and their range with them.
        least = np.log([1.5, 1.5 if traces.dimensions[used[0]].is_action else 1.2])
        excess = traces.peers.excess(ratios, np.array([5, 1.5]), least)
        for trace, concern, ratio in zip(traces.episodes, _agreed(excess), ratios, strict=True):
            reason = f"is {np.exp(ratio[0]):.3g} times its usual size, as if in other units"
            yield trace.flag("units", abs(concern), reason, key)


def other_calibration(traces: Traces) -> Iterator[Flag]:
    """A dimension's whole curve is shifted, or it goes far beyond where the others do."""
    levels = np.array([np.quantile(t.values, [0.02, 0.5, 0.98], axis=0) for t in traces.episodes])
    usual, spreads = traces.peers.centre(levels), traces.peers.spread(levels)
    extent = usual[:, 2] - usual[:, 0] + 2 * (spreads[:, 0] + spreads[:, 2])
    least = np.maximum(0.25 * extent, 0.55 * traces.key_travel)
    shift = np.abs(_agreed(levels - usual))
    # Either the others keep closer together, or they all keep within bounds that this one leaves.
    bounds = np.quantile(levels[:, 0], 0.1, axis=0), np.quantile(levels[:, 2], 0.9, axis=0)
    outside = np.maximum(bounds[0] - levels[:, 0], levels[:, 2] - bounds[1])
    unusual = np.maximum(
        np.abs(_agreed(traces.peers.excess(levels, 2.5, 0))),
        outside / np.maximum(0.25 * (bounds[1] - bounds[0]), traces.tolerance),
    )
    beyond = np.abs(levels - usual).max(1) / (3 * np.maximum(extent, traces.travel))
    concerns = np.maximum(np.minimum(shift / least, unusual), beyond)
    for i, trace in enumerate(traces.episodes):
        at = concerns[i].argmax()
        (low, _, high), (usual_low, _, usual_high) = levels[i, :, at], usual[i, :, at]
        reason = (
            f"runs from {low:.3g} to {high:.3g}, where {usual_low:.3g} to {usual_high:.3g} is usual"
        )
        yield trace.flag("calibration", concerns[i, at], reason, traces.dimensions[at])


def stale_first_states(traces: Traces) -> Iterator[Flag]:
    """The first state is a jump away from the second, as if left from the episode before."""
    width = traces.state_width
    for trace in (trace for trace in traces.episodes if len(trace) >= 5):
        changes = np.diff(trace.values[:5, :width], axis=0)
        speeds = np.abs(changes) / traces.usual_step[:width]
        concerns = speeds[0] / np.maximum(4 * speeds[1:].max(0), 4)
        at = concerns.argmax()
        reason = f"jumps by {changes[0, at]:.3g} after the first step"
        yield trace.flag("stale_state", concerns[at], reason, traces.dimensions[at], range(1))


def spikes(traces: Traces) -> Iterator[Flag]:
    found = np.array([_largest_spikes(trace.values) for trace in traces.episodes])
    heights, places = found[:, :2], found[:, 2:].astype(int)
    # An episode that moves a joint more than most may also move it faster.
    ranges = np.array([np.ptp(moving_median(t.values, 7), axis=0) for t in traces.episodes])
    sizes = heights / (traces.usual_step * np.maximum(ranges / traces.travel, 1))[:, None]
    usual = traces.peers.centre(sizes)
    # Jumps must be larger than spikes, since many controllers step.
    least = np.maximum(usual * np.array([[1], [4]]), np.array([[2.4], [12]]))
    concerns = traces.peers.excess(sizes, 5, least)
    for i, trace in enumerate(traces.episodes):
        # A spike is two jumps, so it is named first.
        shape = int(concerns[i, 0].max() <= 1 < concerns[i, 1].max())
        at = concerns[i, shape].argmax()
        height, step = heights[i, shape, at], places[i, shape, at]
        reason = (
            f"{('spikes', 'jumps')[shape]} by {height:.3g}, "
            f"which is {height / traces.usual_step[at]:.0f} usual steps"
        )
        steps = range(step, step + 1)
        yield trace.flag("spike", concerns[i, shape, at], reason, traces.dimensions[at], steps)


def not_following(traces: Traces) -> Iterator[Flag]:
    """A joint stalls, strays from its command, or keeps a distance from it."""
    for link in traces.tracked:
        joint, travel = traces.dimensions[link.state], traces.travel[link.state]
        tolerance, key_travel = traces.tolerance[link.state], traces.key_travel[link.state]
        pairs = [link.pairs(*_split(traces, trace)) for trace in traces.episodes]
        errors = [_tracking_error(link, *pair) for pair in pairs]
        stalls = [_worst_stall(link, *pair, tolerance) for pair in pairs]
        strays = np.array([np.abs(error).max() for error in errors])
        missed = np.array([distance for distance, _ in stalls])
        offsets = np.array([_agreed(np.quantile(e, [[0.15, 0.85]]))[0] for e in errors])

        peers, least = traces.peers, max(0.18 * travel, 0.13 * key_travel)
        straying = peers.excess(strays, 6, np.maximum(2 * peers.centre(strays), 2 * least))
        # A gripper rests on its stop or its object in every episode, and so tracks loosely.
        loose = np.maximum(2 * peers.centre(missed), 1.25 * peers.centre(strays))
        stalling = peers.excess(missed, 6, np.maximum(loose, least))
        offset = np.abs(peers.excess(offsets, 6, max(0.06 * travel, 0.03 * key_travel)))
        for i, trace in enumerate(traces.episodes):
            if stalling[i] > 1:
                reason = f"stands still while its command moves it by {missed[i]:.3g}"
                yield trace.flag("not_following", stalling[i], reason, joint, stalls[i][1])
            elif offset[i] > 1 and link.kind == "position" and _is_continuous(pairs[i][0]):
                reason = f"stays {offsets[i]:+.3g} from its command, as if calibrated otherwise"
                yield trace.flag("calibration", offset[i], reason, joint)
            else:
                far = np.flatnonzero(np.abs(errors[i]) >= strays[i] / 2)
                reason = f"strays from its command by {strays[i]:.3g}"
                steps = range(far[0], far[-1] + 1)
                yield trace.flag("not_following", straying[i], reason, joint, steps)


def saturation(traces: Traces) -> Iterator[Flag]:
    """An action runs into its extreme and stays there, for longer than in other episodes."""
    for at in range(traces.state_width, len(traces.dimensions)):
        curves = [trace.values[:, at] for trace in traces.episodes]
        pinned = [
            _pinned(curve, span, traces.usual_step[at]) & (np.ptp(curve) > traces.travel[at] / 30)
            for curve, span in zip(curves, traces.moving_spans, strict=True)
        ]
        shares = np.array([mask.mean() for mask in pinned])
        # A limit of the robot's own, such as an open hand, is met in sound episodes too.
        stops = [min(map(np.min, curves)), max(map(np.max, curves))]
        limits = [np.unique(curve[mask]) for curve, mask in zip(curves, pinned, strict=True)]
        least = [
            max(0.25 if np.isin(limit, stops).all() else 0.04, 5 / len(curve))
            for limit, curve in zip(limits, curves, strict=True)
        ]
        concerns = traces.peers.excess(shares, 5, np.maximum(2 * np.quantile(shares, 0.75), least))
        for trace, mask, limit, concern in zip(
            traces.episodes, pinned, limits, concerns, strict=True
        ):
            if len(steps := np.flatnonzero(mask)):
                shown = " and ".join(f"{value:.3g}" for value in limit)
                reason = f"is pinned at {shown} in {mask.mean():.0%} of the steps"
                span = range(steps[0], steps[-1] + 1)
                yield trace.flag("saturated", concern, reason, traces.dimensions[at], span)


def _agreed(values: np.ndarray) -> np.ndarray:
    """Along axis 1, the value nearest to 0 if all have one sign, and otherwise 0."""
    return values.min(1).clip(0) + values.max(1).clip(None, 0)


def _is_continuous(commands: np.ndarray) -> bool:
    """A gripper that is only told to close stops wherever the object is."""
    return len(np.unique(commands)) > 5


def _split(traces: Traces, trace: Trace) -> tuple[np.ndarray, np.ndarray]:
    return trace.values[:, traces.state_width :], trace.values[:, : traces.state_width]


def _largest_spikes(values: np.ndarray) -> np.ndarray:
    """(4, width): the largest excursion that returns, the largest jump, and the step of each."""
    changes = np.diff(values, axis=0, prepend=values[:1])
    sudden = changes - moving_median(changes, 5)
    speeds = np.pad(np.abs(changes), [(1, 1), (0, 0)])
    returned = np.zeros_like(sudden)
    for width in range(1, _WIDEST_SPIKE + 1):
        both = np.abs(_agreed(np.stack([sudden[:-width], -sudden[width:]], axis=1)))
        # Real motion can turn round within a few steps too, but it gathers speed first.
        abrupt = both > 1.2 * np.minimum(speeds[: -width - 2], speeds[width + 2 :])
        returned[:-width] = np.maximum(returned[:-width], both * abrupt / width)
    jumps = np.abs(changes) - np.maximum(speeds[:-2], speeds[2:])
    return np.array([returned.max(0), jumps.max(0), returned.argmax(0), jumps.argmax(0)])


def _tracking_error(link: Link, commands: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """In the state's units at each step. For a velocity, what builds up over a few steps."""
    if not len(commands):
        return np.zeros(1)
    errors = moving_median(responses - commands, 7)
    return errors if link.kind == "position" else 15 * moving_average(errors, 15)


def _worst_stall(
    link: Link, commands: np.ndarray, responses: np.ndarray, tolerance: float
) -> tuple[float, range]:
    """The farthest that a joint is told to go while it stands still, and when."""
    if link.kind == "position":
        commands, responses = np.diff(commands), np.diff(responses)
    stalls = [run for run in runs_of(np.abs(responses) < tolerance / 20) if len(run) >= 5]
    behind = (commands - responses).cumsum()
    missed = [np.ptp(moving_median(behind[run.start : run.stop], 3)) for run in stalls]
    return (max(missed), stalls[np.argmax(missed)]) if stalls else (0, range(0))


def _pinned(values: np.ndarray, moving: range, usual_step: float) -> np.ndarray:
    """Which steps lie on a plateau at an extreme that is entered and left at speed."""
    mask = np.zeros(len(values), bool)
    if len(np.unique(values)) <= 3:  # A switch.
        return mask
    for limit in {values.min(), values.max()} - {0}:
        for run in runs_of(values == limit):
            beside = [i for i in (run.start - 2, run.stop + 1) if 0 <= i < len(values)]
            if len(run) > 1 and any(np.abs(values[beside] - limit) > 0.5 * usual_step):
                mask[max(run.start, moving.start) : min(run.stop, moving.stop)] = True
    return mask
