"""Held-out figures beside their baselines, as `etude eval` prints and a report shows them."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Figure:
    key: str
    """Its name in `--json` output, such as `psnr_repeat_last`."""
    label: str
    """Its name for people, such as `Repeating the last frame`."""
    value: float
    unit: str = ""
    baseline_for: str | None = None
    """The key of the figure that this one puts in proportion."""


@dataclass(frozen=True)
class Evaluation:
    method: str
    """One sentence: what was scored, on how much, at what size."""
    figures: list[Figure]
    details: dict[str, Any] = field(default_factory=dict)
    """Further JSON, such as `by_horizon`."""

    def as_json(self) -> dict[str, Any]:
        values = {figure.key: figure.value for figure in self.figures}
        return values | self.details | {"method": self.method}
