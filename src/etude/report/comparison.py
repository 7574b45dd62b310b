"""One page that sets several runs side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.report.curves import COLOURS, draw_overlaid, read_rows
from etude.report.evaluation import Figure
from etude.report.page import charted, facts_of, figures_of, read_config, render

COMPARISON = "comparison.html"

_ABSENT = "–"


@dataclass(frozen=True)
class Line:
    label: str
    cells: list[str]
    """One for each run."""
    is_baseline: bool = False


def write_comparison(runs: Sequence[Path], path: Path) -> Path:
    configs = [read_config(run) for run in runs]
    rows = [read_rows(run / "metrics.jsonl") for run in runs]
    names = distinct_names(runs)
    facts = [facts_of(*each) for each in zip(runs, configs, rows, strict=True)]
    settings = [{k: v for k, v in _dotted(config) if k != "out"} for config in configs]

    evaluations = [figures_of(*each) for each in zip(runs, rows, strict=True)]
    labels: dict[str, Figure] = {}
    shown = []
    for evaluation in evaluations:
        groups = evaluation.grouped() if evaluation else []
        # Some figures, such as each task's, have no key. Baselines can share a label.
        own = {f.key or f.label: f for first, rest in groups for f in (first, *rest)}
        labels |= {key: figure for key, figure in own.items() if key not in labels}
        shown.append({key: figure.shown for key, figure in own.items()})
    figures = [
        Line(labels[line.label].label, line.cells, labels[line.label].baseline_for is not None)
        for line in _lines(shown)
    ]
    return render(
        "comparison.html",
        path,
        name=f"{len(runs)} runs compared",
        runs=[(name, COLOURS[number % len(COLOURS)]) for number, name in enumerate(names)],
        facts=_lines(facts),
        figures=figures,
        methods={n: each.method for n, each in zip(names, evaluations, strict=True) if each},
        differences=[line for line in _lines(settings) if len({*line.cells}) > 1],
        charts=charted(draw_overlaid(dict(zip(names, rows, strict=True)))),
    )


def distinct_names(runs: Sequence[Path]) -> list[str]:
    """As few of each path's last folders as tell the runs apart."""
    paths = [run.resolve().parts for run in runs]
    for depth in range(1, max(map(len, paths)) + 1):
        names = [str(Path(*parts[-depth:])) for parts in paths]
        if len({*names}) == len(names):
            break
    return names


def _lines(columns: Sequence[Mapping[str, str]]) -> list[Line]:
    labels = dict.fromkeys(label for column in columns for label in column)
    return [Line(label, [column.get(label, _ABSENT) for column in columns]) for label in labels]


def _dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            shown = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            yield f"{prefix}{key}", shown or "none"
