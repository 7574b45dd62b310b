"""A run's metrics as charts."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

Row = dict[str, float | None]

_COLOURS = ("#2f6fde", "#e0662b", "#7d8590", "#2e9e6b", "#a35bd1", "#c9a227")
_INK = "#7d8590"
"""Legible on a light page and on a dark one."""
_MAX_POINTS = 600


@dataclass(frozen=True)
class Chart:
    title: str
    svg: bytes


def read_rows(path: Path) -> list[Row]:
    """The whole lines of a metrics.jsonl, which a live run may be writing."""
    rows = []
    for line in path.read_text("utf-8", errors="replace").splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
    return rows


def draw_charts(rows: list[Row]) -> list[Chart]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return [Chart(title, _draw(rows, members)) for title, members in group(keys).items()]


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


def _draw(rows: list[Row], keys: list[str]) -> bytes:
    # Imported here, so that training starts without waiting for it.
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, NullFormatter

    style = {"font.size": 9, "text.parse_math": False, "svg.fonttype": "none"}
    inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    with rc_context(style | dict.fromkeys(inked, _INK)):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.4, 2.6))
        axes = figure.add_axes((0.15, 0.17, 0.82, 0.79))
        everything: list[float] = []
        for number, key in enumerate(keys):
            points = [(row["step"], value) for row in rows if (value := row.get(key)) is not None]
            points = points[:: -1 - len(points) // _MAX_POINTS]
            if points:
                steps, values = zip(*points, strict=True)
                marker, colour = "o" * (len(points) < 30), _COLOURS[number % len(_COLOURS)]
                axes.plot(steps, values, marker=marker, ms=3, lw=1.4, color=colour, label=key)
                everything += values
        if everything and 0 < 100 * min(everything) < max(everything) and "loss" in keys[0]:
            axes.set_yscale("log")
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter("{x:.4g}")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set_xlabel("step")
        axes.grid(alpha=0.2, color=_INK)
        axes.spines[["top", "right"]].set_visible(False)
        if len(keys) > 1 and everything:
            axes.legend(frameon=False, fontsize=8)
        file = io.BytesIO()
        figure.savefig(file, format="svg", transparent=True, metadata={"Date": None})
    return file.getvalue()
