"""What the audit learns about a data set as a whole."""

from dataclasses import dataclass, field

import numpy as np

from etude.data.inspection.audit.traces import Traces
from etude.data.problems import counted

_KINDS = {"position": "positions", "difference": "differences", "velocity": "velocities"}


@dataclass
class Facts:
    """Of the whole set, where they could be told. They are keys of `etude inspect --json`."""

    action_kind: str | None = None
    action_lag: int | None = None
    """Steps from an action to its effect on the state."""
    moving_cameras: list[str] = field(default_factory=list)
    video_lags: dict[str, int] = field(default_factory=dict)
    """Frames by which each camera is behind the state."""
    idle_share: float | None = None
    """Of all steps, those before an episode's first motion or after its last."""
    start_spread: float | None = None
    """The range of a typical state dimension at the first step, as a share of its whole range."""

    def described(self) -> dict[str, str]:
        """In words, by label."""
        views = [f"{camera} moves" for camera in self.moving_cameras] + [
            f"{camera} is {counted(abs(lag), 'frame')} {'late' if lag > 0 else 'early'}"
            for camera, lag in self.video_lags.items()
            if lag
        ]
        facts = {"control": self._control(), "video": "; ".join(views)}
        if self.idle_share is not None:
            facts["idle"] = f"{self.idle_share:.0%} of the steps, at the starts and ends"
        if self.start_spread is not None:
            facts["starts"] = f"spread over {self.start_spread:.0%} of a typical dimension's range"
        return {label: fact for label, fact in facts.items() if fact}

    def _control(self) -> str:
        if self.action_kind not in _KINDS or self.action_lag is None:
            return "unknown, as the state does not follow the actions" if self.action_kind else ""
        if self.action_lag > 0:
            steps = counted(self.action_lag, "step")
            return f"{_KINDS[self.action_kind]}, which the state follows after {steps}"
        return (
            f"{_KINDS[self.action_kind]} that the state already shows, so measured rather than "
            f"commanded; --read.action-offset {1 - self.action_lag} takes the next ones"
        )


def facts_of(traces: Traces) -> Facts:
    """Without those of the cameras."""
    facts = Facts()
    if traces.control:
        facts.action_kind, facts.action_lag = traces.control.kind, traces.control.lag
    if not len(used := np.flatnonzero(np.isfinite(traces.tolerance[: traces.state_width]))):
        return facts
    moving = sum(map(len, traces.moving_spans)) / sum(map(len, traces.episodes))
    facts.idle_share = round(1 - moving, 3)
    if len(traces.episodes) > 1:
        ends = np.array([(t.values[0], t.values.min(0), t.values.max(0)) for t in traces.episodes])
        low, high = np.quantile(ends[..., used], [0.05, 0.95], axis=0)
        shares = (high[0] - low[0]) / (high[2] - low[1])
        facts.start_spread = round(float(np.median(shares)), 3)
    return facts
