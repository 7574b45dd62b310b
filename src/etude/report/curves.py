"""Runs' metrics, and rankings, as charts."""

import io
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from etude.report.ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Row = dict[str, float | None]

COLOURS = ("#2f6fde", "#e0662b", "#7d8590", "#2e9e6b", "#a35bd1", "#c9a227", "#d6408b", "#27a9c9")
_INK = "#7d8590"
"""Legible on a light page and on a dark one."""
_DASHES = ("-", "--", ":", "-.")
_MAX_POINTS = 600


@dataclass(frozen=True)
class Chart:
    title: str
    svg: bytes


class _Curve(NamedTuple):
    label: str
    points: list[tuple[float | None, float]]
    number: int
    """Decides the colour."""
    dashes: str


def read_rows(path: Path) -> list[Row]:
    """The whole lines of a metrics.jsonl, which a live run may be writing."""
    rows = []
    for line in path.read_text("utf-8", errors="replace").splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
    return [row for row in rows if isinstance(row, dict) and "step" in row]


def draw_charts(rows: list[Row]) -> list[Chart]:
    keys = dict.fromkeys(key for row in rows for key in row)
    charts = []
    for title, members in group(keys).items():
        curves = [_curve(rows, key, key, number) for number, key in enumerate(members)]
        charts.append(Chart(title, _draw(curves, "loss" in members[0], len(members) > 1)))
    return charts


def draw_overlaid(runs: Mapping[str, list[Row]]) -> list[Chart]:
    """A chart for each key, with a curve for each run that has it."""
    keys = dict.fromkeys(key for rows in runs.values() for row in rows for key in row)
    charts = []
    for key in (key for members in group(keys).values() for key in members):
        curves = [
            _curve(rows, key, name, number, _DASHES[number // len(COLOURS) % len(_DASHES)])
            for number, (name, rows) in enumerate(runs.items())
        ]
        charts.append(Chart(key, _draw(curves, "loss" in key, has_legend=True)))
    return charts


def group(keys: Iterable[str]) -> dict[str, list[str]]:
    """Keys that share a chart: `train/x` with `val/x`, and `val/psnr` with `val/psnr_baseline`."""
    names = {key: key.partition("/")[2] for key in keys if "/" in key and key != "time/seconds"}
    held_out = [name for key, name in names.items() if key.startswith("val/")]
    charts: dict[str, list[str]] = {}
    for key, name in names.items():
        stems = [stem for stem in held_out if name.startswith(f"{stem}_") and name in held_out]
        charts.setdefault(min(stems, key=len, default=name), []).append(key)
    # The loss, then what was validated, then the machinery.
    order = sorted(charts, key=lambda title: (title != "loss", title not in held_out))
    return {title: charts[title] for title in order}


def draw_agreement(ranking: Ranking) -> Chart | None:
    """Imagined against real success. Each policy is numbered by its place in the ranking."""
    if not ranking.agreement:
        return None

    def plot(axes: "Axes") -> None:
        axes.plot((0, 1), (0, 1), color=_INK, lw=0.8, ls=":")
        for number, policy in enumerate((ranking.policies[n] for n in ranking.order), 1):
            assert policy.real is not None
            x, y = policy.real.value, policy.imagined.value
            axes.plot(policy.real.interval, (y, y), color=COLOURS[0], lw=0.8, alpha=0.4)
            axes.plot((x, x), policy.imagined.interval, color=COLOURS[0], lw=0.8, alpha=0.4)
            axes.plot(x, y, "o", ms=4, color=COLOURS[0])
            axes.annotate(str(number), (x, y), xytext=(4, -9), textcoords="offset points")
        axes.set(xlabel="real success", ylabel="imagined success")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:.0%}")

    return Chart("Agreement", _svg(plot, height=3.6))


def _curve(rows: list[Row], key: str, label: str, number: int, dashes: str = "-") -> _Curve:
    points = [(row["step"], value) for row in rows if (value := row.get(key)) is not None]
    return _Curve(label, points[:: -1 - len(points) // _MAX_POINTS], number, dashes)


def _draw(curves: list[_Curve], is_loss: bool, has_legend: bool) -> bytes:
    def plot(axes: "Axes") -> None:
        from matplotlib.ticker import MaxNLocator, NullFormatter

        everything: list[float] = []
        lines = []
        for curve in (drawn := [curve for curve in curves if curve.points]):
            steps, values = zip(*curve.points, strict=True)
            marker, colour = "o" * (len(steps) < 30), COLOURS[curve.number % len(COLOURS)]
            lines += axes.plot(steps, values, curve.dashes, marker=marker, ms=3, lw=1.4, c=colour)
            everything += values
        if everything and 0 < 100 * min(everything) < max(everything) and is_loss:
            axes.set_yscale("log")
            axes.yaxis.set_minor_formatter(NullFormatter())
        low, high = axes.get_ylim()
        if high - low < (least := abs(high) / 50):  # Or four digits would not tell the ticks apart.
            axes.set_ylim((low + high - least) / 2, (low + high + least) / 2)
        axes.yaxis.set_major_formatter("{x:.4g}")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set_xlabel("step")
        if has_legend and everything:
            axes.legend(lines, [curve.label for curve in drawn], frameon=False, fontsize=8)

    return _svg(plot)


def _svg(plot: Callable[["Axes"], None], height: float = 2.6) -> bytes:
    # Imported here, so that training starts without waiting for it.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    style = {"font.size": 9, "text.parse_math": False, "svg.fonttype": "none"}
    style["svg.hashsalt"] = "etude"  # Otherwise ids are random, and no two pages are the same.
    inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    with rc_context(style | dict.fromkeys(inked, _INK)):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.4, height))
        axes = figure.add_axes((0.18, 0.44 / height, 0.79, 1 - 0.54 / height))
        plot(axes)
        axes.grid(alpha=0.2, color=_INK)
        axes.spines[["top", "right"]].set_visible(False)
        file = io.BytesIO()
        figure.savefig(file, format="svg", transparent=True, metadata={"Date": None})
    return file.getvalue()
