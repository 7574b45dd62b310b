"""Held-out figures beside their baselines, as `etude eval` prints and a report shows them."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from etude.storage import versions
from etude.storage.atomic import write_json
from etude.storage.plain import jsonable

FORMAT_VERSION = 1
EVALUATION = "evaluation.json"
PLOTS = "media/held-out"


@dataclass(frozen=True)
class Figure:
    key: str
    """Its name in `--json` output, such as `psnr_repeat_last`. Empty leaves it out."""
    label: str
    """Its name for people, such as `Repeating the last frame`."""
    value: float
    unit: str = ""
    baseline_for: str | None = None
    """The key of the figure that this one puts in proportion."""
    series: Sequence[float] = ()
    """The same figure at 1, 2, 3... of whatever the evaluation's `series` names."""
    interval: Sequence[float] = ()
    """The ends of a 95% confidence interval."""

    @property
    def shown(self) -> str:
        ends = f"({' to '.join(map(_shown, self.interval))})" if self.interval else ""
        return " ".join(filter(None, [_shown(self.value), self.unit, ends]))

    @property
    def shown_series(self) -> list[str]:
        return [_shown(value) for value in self.series]


def _shown(value: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if abs(value) >= 1000 or isinstance(value, int) else f"{value:#.4g}"


@dataclass(frozen=True)
class Evaluation:
    method: str
    """One sentence: what was scored, on how much, at what size."""
    figures: list[Figure]
    details: dict[str, Any] = field(default_factory=dict)
    """Further JSON, such as `by_horizon`."""
    series: str = ""
    """What the figures' series run over, such as `Frames ahead`."""

    @property
    def series_length(self) -> int:
        return max((len(figure.series) for figure in self.figures), default=0)

    @property
    def warnings(self) -> list[str]:
        """Sentences that say where the figures fall short."""
        return self.details.get("warnings", [])

    def headline(self) -> str:
        """The first figure and its baselines."""
        figure, baselines = self.grouped()[0]
        return "; ".join(f"{each.label} {each.shown}" for each in (figure, *baselines))

    def followed_by(self, other: "Evaluation") -> "Evaluation":
        """Two evaluations of one model, as one."""
        warnings = [*self.warnings, *other.warnings]
        return Evaluation(
            f"{self.method} {other.method}".strip(),
            [*self.figures, *other.figures],
            other.details | self.details | ({"warnings": warnings} if warnings else {}),
            self.series or other.series,
        )

    def to_dict(self) -> dict[str, Any]:
        values = {figure.key: figure.value for figure in self.figures if figure.key}
        return jsonable(values | self.details | {"method": self.method})

    def grouped(self) -> list[tuple[Figure, list[Figure]]]:
        """Each of the model's own figures, with its baselines."""
        return [
            (figure, [other for other in self.figures if other.baseline_for == figure.key])
            for figure in self.figures
            if figure.baseline_for is None
        ]

    def write(self, run: Path) -> None:
        write_json(run / EVALUATION, {versions.KEY: FORMAT_VERSION} | asdict(self))

    @classmethod
    def read(cls, run: Path) -> "Evaluation | None":
        if not (run / EVALUATION).exists():
            return None
        values = versions.read_json(run / EVALUATION, FORMAT_VERSION)
        figures = [Figure(**figure) for figure in values["figures"]]
        return cls(values["method"], figures, values["details"], values["series"])
