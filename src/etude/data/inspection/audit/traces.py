"""The episodes as the audit holds them, and the scales that it measures them in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from etude.data.control import Control, Link, fit_control
from etude.data.idle import moving_span, rest_tolerance
from etude.data.inspection.audit.flags import Flag
from etude.data.inspection.audit.footage import Footage
from etude.data.inspection.audit.peers import Peers
from etude.data.inspection.audit.rotations import quaternions


class Dimension(NamedTuple):
    key: str
    number: int
    name: str
    is_action: bool

    def __str__(self) -> str:
        return f"{self.key}[{self.number}]" + (f" ({self.name})" if self.name else "")


@dataclass(frozen=True, eq=False)
class Trace:
    id: str
    task: str
    values: np.ndarray
    """(time, dimensions): the states, then the actions."""
    footage: Mapping[str, Footage] = field(default_factory=dict)
    """Of the cameras that were decoded."""

    def __len__(self) -> int:
        return len(self.values)

    def flag(
        self,
        kind: str,
        concern: float,
        reason: str,
        subject: Dimension | str | None = None,
        steps: range | None = None,
    ) -> Flag:
        """By default at all steps. The reason is worded to follow its subject."""
        key, number = subject[:2] if isinstance(subject, Dimension) else (subject, None)
        ends = (steps[0], steps[-1]) if steps else (0, len(self) - 1)
        reason = f"{subject} {reason}" if subject else reason
        return Flag(self.id, kind, key, ends, reason, round(float(concern), 2), number)


@dataclass(frozen=True, eq=False)
class Traces:
    """Arrays have a value for each dimension, unless they say otherwise."""

    episodes: Sequence[Trace]
    dimensions: Sequence[Dimension]
    fps: float | None

    @cached_property
    def peers(self) -> Peers:
        return Peers([trace.task for trace in self.episodes])

    @cached_property
    def keys(self) -> dict[str, np.ndarray]:
        """The positions of each key's dimensions."""
        names = np.array([dimension.key for dimension in self.dimensions])
        return {key: np.flatnonzero(names == key) for key in dict.fromkeys(names.tolist())}

    @cached_property
    def state_width(self) -> int:
        return sum(not dimension.is_action for dimension in self.dimensions)

    @cached_property
    def tolerance(self) -> np.ndarray:
        """How far a dimension strays at rest. Infinite if it is unused."""
        parts = [[t.values[:, columns] for t in self.episodes] for columns in self.keys.values()]
        return np.concatenate([np.empty(0), *map(rest_tolerance, parts)])

    @cached_property
    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        """A dimension's `travel` and `usual_step`, both infinite if it is unused.

        A joint that is parked, or that only a few episodes use, takes those of its key's working
        ones, since only on their scale does it matter what it does.
        """
        ends = np.array([np.quantile(t.values, [0.02, 0.98], axis=0) for t in self.episodes])
        changes = (np.diff(t.values, axis=0, prepend=t.values[:1]) for t in self.episodes)
        travel = np.quantile(ends[:, 1] - ends[:, 0], 0.6, axis=0)
        step = np.sqrt(np.quantile([np.square(change).mean(0) for change in changes], 0.6, axis=0))
        overall = np.ptp(np.quantile(ends, [0.1, 0.9], axis=0), axis=(0, 1))
        # One that is small only because its unit is large moves smoothly, and in every episode.
        is_steady = (overall <= 4 * travel) & (travel >= 12 * step) & (step > 0)
        for columns in self.keys.values():
            large = travel[columns] >= np.quantile(travel[columns], 0.75)
            working = [np.median(scale[columns[large]]) for scale in (travel, step)]
            parked = columns[(travel[columns] < working[0] / 4) & ~is_steady[columns]]
            travel[parked], step[parked] = working[0], np.maximum(step[parked], working[1])
        # A quaternion's scale is known, and its largest part barely changes in a small turn.
        for first in quaternions([trace.values for trace in self.episodes]):
            parts = slice(first, first + 4)
            travel[parts], step[parts] = travel[parts].clip(0.2), step[parts].clip(0.01)
        return np.maximum(travel, self.tolerance), np.maximum(step, self.tolerance / 10)

    @property
    def travel(self) -> np.ndarray:
        """The usual range within an episode."""
        return self.scales[0]

    @property
    def usual_step(self) -> np.ndarray:
        """The root mean square of the change in one step."""
        return self.scales[1]

    @cached_property
    def key_travel(self) -> np.ndarray:
        """That of the larger dimensions of the same key, but at most ten times one's own."""
        travel = self.travel.copy()
        for columns in self.keys.values():
            if len(used := columns[np.isfinite(travel[columns])]):
                own = travel[used]
                travel[used] = np.clip(np.quantile(own, 0.75), own, 10 * own)
        return travel

    @cached_property
    def moving_spans(self) -> list[range]:
        return [moving_span(trace.values, self.tolerance) for trace in self.episodes]

    @cached_property
    def control(self) -> Control | None:
        """None without both states and actions."""
        width = self.state_width
        if width in (0, len(self.dimensions)):
            return None
        states, actions = zip(*(np.hsplit(t.values, [width]) for t in self.episodes), strict=True)
        return fit_control(actions, states, self.fps)

    @cached_property
    def tracked(self) -> list[Link]:
        """The links that hold in any pose. A quaternion's response to a turn does not."""
        firsts = quaternions([trace.values for trace in self.episodes])
        turning = {first + part for first in firsts for part in range(4)}
        links = self.control.links if self.control else []
        return [link for link in links if link.kind == "position" or link.state not in turning]

    def speeds(self, trace: Trace) -> np.ndarray:
        """Of each state dimension, in tolerances a step: (time - 1, state width)."""
        width = self.state_width
        return np.abs(np.diff(trace.values[:, :width], axis=0)) / self.tolerance[:width]


def runs_of(mask: np.ndarray) -> list[range]:
    """The runs of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def moving_average(values: np.ndarray, width: int) -> np.ndarray:
    """Centred, along the first axis, with the edges mirrored. `width` is odd."""
    sums = _padded(values, width).cumsum(0)
    return (sums[width - 1 :] - np.insert(sums[:-width], 0, 0, axis=0)) / width


def moving_median(values: np.ndarray, width: int) -> np.ndarray:
    windows = sliding_window_view(_padded(values, width), width, axis=0)
    return np.sort(windows, axis=-1)[..., width // 2]


def _padded(values: np.ndarray, width: int) -> np.ndarray:
    padding = [(width // 2, width // 2)] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, padding, "reflect")
