"""Faults of one camera. Every episode that is given to these checks has its footage."""

from collections.abc import Iterator

import numpy as np

from etude.data.inspection.audit.flags import Flag
from etude.data.inspection.audit.footage import HEIGHT, WIDTH, Footage
from etude.data.inspection.audit.peers import FEWEST_PEERS
from etude.data.inspection.audit.traces import Traces, moving_average, moving_median, runs_of
from etude.data.problems import counted

# In grey levels. They leave room for what a lossy codec adds to a constant image.
_BLACK = 20
_STILL = 3
_MOST_STALE = 5
MOST_LAG = 15
_LEAST_SHIFT = 0.03


def black(traces: Traces, camera: str) -> Iterator[Flag]:
    for trace in traces.episodes:
        if len(steps := np.flatnonzero(trace.footage[camera].brightest <= _BLACK)):
            reason = f"is black in {counted(len(steps), 'frame')}"
            span = range(steps[0], steps[-1] + 1)
            yield trace.flag("black", 2 + 8 * len(steps) / len(trace), reason, camera, span)


def frozen(traces: Traces, camera: str) -> Iterator[Flag]:
    """The image stands still throughout, or while the robot goes farther than is usual."""
    unseen, spans = np.array([0.0] * len(traces.episodes)), []
    for i, trace in enumerate(traces.episodes):
        states = (trace.values / traces.tolerance)[:, : traces.state_width]
        runs = _still_runs(trace.footage[camera]) or [range(0)]
        distances = [np.ptp(states[run], axis=0).max(initial=0) if run else 0 for run in runs]
        unseen[i] = max(distances)
        spans.append(runs[np.argmax(distances)])
    concerns = traces.peers.excess(unseen, 6, np.maximum(2 * traces.peers.centre(unseen), 4))
    for trace, span, concern in zip(traces.episodes, spans, concerns, strict=True):
        footage = trace.footage[camera]
        drift = np.abs(footage.first - footage.last).max()
        if len(trace) > 2 and max(footage.peak_change.max(), drift) <= _STILL:
            yield trace.flag("frozen", 10, "shows one image throughout", camera)
        elif span and len(traces.episodes) >= FEWEST_PEERS:
            reason = f"shows one image for {len(span)} frames while the robot moves"
            yield trace.flag("frozen", concern, reason, camera, span)


def stale_first_frames(traces: Traces, camera: str) -> Iterator[Flag]:
    """The image cuts to another within the first frames, by more than it changes around then."""
    episodes = [trace for trace in traces.episodes if len(trace) > 2 * _MOST_STALE]
    for before, trace in zip([None, *episodes], episodes, strict=False):
        footage = trace.footage[camera]
        changes = footage.mean_change
        around = [np.delete(changes[: cut + 4], cut).max() for cut in range(_MOST_STALE)]
        ratios = changes[:_MOST_STALE] / np.maximum(around, np.median(changes) / 8 + 0.01)
        cut = int(ratios.argmax())
        frames = counted(cut + 1, "frame")
        if before and np.abs(before.footage[camera].last - footage.first).mean() < changes[cut] / 2:
            concern, reason = ratios[cut] / 1.7, f"starts with {frames} of episode {before.id}"
        else:  # Exposure that settles also makes a cut, so this one must be larger.
            concern = min(ratios[cut], changes[cut] / (np.median(changes) + 0.01)) / 4
            reason = f"cuts to another image after {frames}"
        yield trace.flag("stale_frame", concern, reason, camera, range(cut + 1))


def swapped(traces: Traces, camera: str, other: str) -> Iterator[Flag]:
    """Each of two cameras looks more like what the other usually sees."""
    contrasts = np.array(
        [_outline(t.footage[camera]) - _outline(t.footage[other]) for t in traces.episodes]
    )
    contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True) + 1e-9
    # Cosines, which a swap negates.
    sides = (contrasts * traces.peers.centre(contrasts)).sum(1)
    usual = traces.peers.centre(sides).clip(0.01)
    concerns = np.minimum(-traces.peers.excess(sides, 2.5, 0), -sides / (0.25 * usual))
    for trace, concern in zip(traces.episodes, concerns, strict=True):
        yield trace.flag("swapped", min(concern, 10), f"is swapped with {other}", camera)


def moved(traces: Traces, camera: str) -> Iterator[Flag]:
    """The background is the usual one, shifted, or is no longer like it.

    Yields nothing if the episodes have no background in common.
    """
    edges = np.array([_edges(trace.footage[camera].background) for trace in traces.episodes])
    shifts, likeness = map(
        np.array, zip(*map(_shift, edges, traces.peers.centre(edges)), strict=True)
    )
    if (usual := np.median(likeness)) < 0.35:
        return
    distances = np.linalg.norm(shifts, axis=1)
    unlike = -traces.peers.excess(likeness, 6, 0.6 * usual)
    # What over a fifth of the episodes differ in is part of the data's variety.
    varies = np.mean((distances > _LEAST_SHIFT) | (unlike > 1)) > 0.22
    for i, trace in enumerate(traces.episodes):
        odd = _shift_from_neighbours(edges, i) if varies else distances[i]
        shifted = f"has its view shifted by {max(odd, distances[i]):.0%} of the image"
        if unlike[i] > 1 and not varies:
            yield trace.flag("moved", unlike[i], "has a view unlike that of other episodes", camera)
        elif odd > _LEAST_SHIFT or not varies:
            yield trace.flag("moved", odd / _LEAST_SHIFT, shifted, camera)
        else:
            yield trace.flag("view_varies", distances[i] / _LEAST_SHIFT, shifted, camera)


def _shift_from_neighbours(edges: np.ndarray, index: int) -> float:
    """From the episodes just before and those just after, if it is shifted alike from both."""
    sides = (edges[max(index - 3, 0) : index], edges[index + 1 : index + 4])
    if not all(map(len, sides)):
        return 0
    (before, first), (after, second) = (_shift(edges[index], np.median(s, axis=0)) for s in sides)
    if min(first, second) < 0.3 or before @ after <= 0:
        return 0
    return float(min(np.linalg.norm(before), np.linalg.norm(after)))


def lagging(traces: Traces, camera: str, matches: np.ndarray) -> Iterator[Flag]:
    """`matches` are those of `lag_matches`."""
    lags, best = np.array([_peak(match) for match in matches]), matches.max(1)
    usual = traces.peers.centre(lags)
    gains = best - matches[np.arange(len(lags)), usual.round().astype(int)]
    far = np.abs(traces.peers.excess(lags, 3, 1.8))
    chance = np.array([len(trace) for trace in traces.episodes]) ** -0.5
    concerns = np.minimum.reduce(
        [far, gains / np.maximum(0.06, chance), best / max(0.6 * np.median(best), 0.4)]
    )
    for trace, lag, concern in zip(traces.episodes, lags - usual, concerns, strict=True):
        reason = (
            f"runs {counted(round(abs(lag)), 'frame')} {'behind' if lag > 0 else 'ahead of'} the "
            "joints, compared with other episodes"
        )
        yield trace.flag("video_lag", concern, reason, camera)


def _peak(values: np.ndarray) -> float:
    """Where they are largest, between samples, by a parabola through the top three."""
    at = int(values[1:-1].argmax()) + 1
    before, top, after = values[at - 1 : at + 2]
    return at + float(
        np.clip((after - before) / (2 * abs(2 * top - before - after) + 1e-12), -1, 1)
    )


def lag_matches(traces: Traces, camera: str) -> tuple[np.ndarray, int] | None:
    """How well the image's motion follows the joints' at each lag, (episodes, lags), and the
    usual lag in frames. None if it does not follow them."""
    if np.median([len(trace) for trace in traces.episodes]) <= MOST_LAG:
        return None
    speeds = [traces.speeds(trace) for trace in traces.episodes]
    seen = [_accents(trace.footage[camera].mean_change, traces.fps) for trace in traces.episodes]
    weights = np.ones(traces.state_width)
    for _ in range(2):
        expected = [_accents(np.sqrt(np.square(speed) @ weights), traces.fps) for speed in speeds]
        matches = np.array([_correlations(*pair) for pair in zip(expected, seen, strict=True)])
        lag = int(matches.mean(0).argmax()) - MOST_LAG
        weights = _visibility(traces, camera, speeds, lag)
    return (matches, lag) if np.median(matches[:, lag + MOST_LAG]) > 0.25 else None


def _visibility(traces: Traces, camera: str, speeds: list[np.ndarray], lag: int) -> np.ndarray:
    """How much each state dimension's squared speed changes the image. None is negative."""
    x = np.concatenate(speeds)
    y = np.concatenate([np.roll(t.footage[camera].mean_change, -lag) for t in traces.episodes])
    x, y = x.clip(0, np.quantile(x, 0.99, axis=0)), y.clip(0, np.quantile(y, 0.99))
    gram, target = x.T @ x, x.T @ (y - np.quantile(y, 0.05)).clip(0)
    weights = np.ones(len(target))
    for _ in range(200):  # Multiplicative updates (Lee and Seung 2001).
        weights *= target / (gram @ weights + 1e-12)
    return np.square(weights)


def _accents(speed: np.ndarray, fps: float | None) -> np.ndarray:
    """A speed's rises and falls within a second or so, which time it better than slower ones."""
    if not len(speed):
        return speed
    # This kernel cancels what alternates, as with a keyframe at every second frame.
    smooth = np.sqrt(np.convolve(np.pad(speed, 1, "edge"), [1, 2, 1], "valid"))
    accents = smooth - moving_average(smooth, int(np.clip(1.25 * (fps or 0), 19, 61)) | 1)
    return accents.clip(-2 * accents.std(), 2 * accents.std())


def _correlations(expected: np.ndarray, seen: np.ndarray) -> np.ndarray:
    if len(seen) < MOST_LAG:
        return np.zeros(2 * MOST_LAG + 1)
    sums = np.correlate(np.pad(seen, MOST_LAG), expected, "valid")
    return sums / (np.linalg.norm(expected) * np.linalg.norm(seen) + 1e-12)


def _edges(image: np.ndarray) -> np.ndarray:
    """Local contrast, compressed so that faint texture counts beside bright objects."""
    grey = image.mean(-1)
    detail = grey - moving_average(moving_average(grey, 7).T, 7).T
    return np.tanh(detail / 8).astype(np.float32)


def _shift(image: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, float]:
    """The shift of an image, as shares of its sides, and its correlation once that is undone."""
    size = (2 * HEIGHT, 2 * WIDTH)
    product = np.fft.rfft2(image, size) * np.fft.rfft2(reference, size).conj()
    scores = np.fft.fftshift(np.fft.irfft2(product, size))
    scores /= np.linalg.norm(image) * np.linalg.norm(reference) + 1e-9
    scores[HEIGHT, WIDTH] += 0.1 * scores.max()  # A shift has to explain clearly more than none.
    row, column = np.unravel_index(scores.argmax(), size)
    return np.array([row / HEIGHT - 1, column / WIDTH - 1]), float(scores.max())


def _outline(footage: Footage) -> np.ndarray:
    images = (footage.background, footage.first, footage.last)
    return np.concatenate([image[::3, ::3].ravel() for image in images], dtype=np.float32)


def _still_runs(footage: Footage) -> list[range]:
    """Of frames. A keyframe, at which the codec redraws the same image, does not end one."""
    still = footage.peak_change <= _STILL
    runs = runs_of(moving_median(still, 5)) if len(still) else []
    return [range(run.start, run.stop + 1) for run in runs if len(run) >= 5]
