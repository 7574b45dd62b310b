"""One HTML file that holds all that a run has to show, and needs nothing else."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import jinja2

from etude.errors import RunError
from etude.report.curves import Chart, Row, draw_agreement, draw_charts, read_rows
from etude.report.evaluation import EVALUATION, PLOTS, Evaluation, Figure
from etude.report.ranking import FOLDER, STILLS, Ranking
from etude.storage import versions
from etude.storage.atomic import write_text
from etude.storage.config_files import read_yaml
from etude.storage.quoting import shareable

REPORT = "report.html"
_TYPES = {".png": "image/png", ".mp4": "video/mp4"}


@dataclass(frozen=True)
class Exhibit:
    title: str
    source: str
    """A data URL."""
    caption: str = ""


def write_report(run: Path) -> Path:
    """Write `report.html` into a run folder, finished or not, and return its path."""
    config, rows = read_config(run), read_rows(run / "metrics.jsonl")
    shown = max((run / "media").glob("step-*/captions.json"), default=None)
    plots = run / PLOTS / "captions.json"
    return render(
        "page.html",
        run / REPORT,
        name=run.resolve().name,
        facts=facts_of(run, config, rows),
        evaluation=figures_of(run, rows),
        plots=_media(plots) if plots.exists() and (run / EVALUATION).exists() else [],
        media=_media(shown) if shown else [],
        media_step=int(shown.parent.name.removeprefix("step-")) if shown else None,
        charts=charted(draw_charts(rows)),
        config=(run / "config.yaml").read_text("utf-8"),
        **_ranking(run / FOLDER),
    )


def write_ranking(folder: Path) -> Path:
    """Write `report.html` into the folder of a ranking."""
    return render("ranking_page.html", folder / REPORT, name="Ranking", **_ranking(folder))


def render(template: str, path: Path, **values: Any) -> Path:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("etude.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shareable_text,
    )
    write_text(path, templates.get_template(template).render(**values))
    return path


def _shareable_text(value: Any) -> Any:
    is_text = type(value) is str and not value.startswith(("data:image/", "data:video/"))
    return shareable(value) if is_text else value


def read_config(run: Path) -> dict[str, Any]:
    if not (run / "config.yaml").is_file() or not (run / "run.json").is_file():
        raise RunError(f"{run} is not a run folder. Give the --out of an `etude train`.")
    return read_yaml(run / "config.yaml")


def charted(charts: Iterable[Chart]) -> list[Exhibit]:
    return [Exhibit(chart.title, data_url(chart.svg, "image/svg+xml")) for chart in charts]


def figures_of(run: Path, rows: list[Row]) -> Evaluation | None:
    """Those of the finished run, or else of its last validation."""
    return Evaluation.read(run) or _last_validation(rows)


def facts_of(run: Path, config: dict, rows: list[Row]) -> dict[str, str]:
    machine = versions.read_json(run / "run.json", versions.RUN_VERSION)
    last = rows[-1] if rows else {}
    facts = {
        "Preset": config.get("preset"),
        "Data": ", ".join(Path(shareable(source)).name for source in config.get("data", [])),
        "Steps": f"{last.get('step', 0):,}",
        "Time": str(timedelta(seconds=round(last.get("time/seconds") or 0))),
        "Device": f"{machine['device']}, {machine['precision']}",
        "Skipped steps": last.get("skipped_steps"),
        "Bad samples": last.get("bad_samples"),
        "Versions": ", ".join(f"{name} {number}" for name, number in machine["versions"].items()),
    }
    return {name: str(value) for name, value in facts.items() if value}


def _last_validation(rows: list[Row]) -> Evaluation | None:
    for row in reversed(rows):
        scores = {k[4:]: v for k, v in row.items() if k.startswith("val/") and v is not None}
        if scores:
            figures = [Figure(name, name, value) for name, value in scores.items()]
            return Evaluation(f"Validation at step {row['step']:,}.", figures)
    return None


def _media(index: Path) -> list[Exhibit]:
    try:
        captions = dict(json.loads(index.read_bytes()))
    except (ValueError, TypeError):
        raise RunError(f"{index} is damaged. Delete it to leave those images out.") from None
    # Only files that lie in the folder, whatever the index names.
    present = {path.name: path for path in index.parent.iterdir() if path.suffix in _TYPES}
    return [
        Exhibit(path.stem, data_url(path.read_bytes(), _TYPES[path.suffix]), caption)
        for name, caption in captions.items()
        if (path := present.get(name))
    ]


def _ranking(folder: Path) -> dict[str, Any]:
    if (ranking := Ranking.read(folder)) is None:
        return {"ranking": None}
    present = {path.name: path for path in folder.iterdir() if path.suffix in _TYPES}
    files = [(STILLS, "The first episode of the first policy.")]
    files += [(ranking.policies[n].video or "", title) for n, title in ranking.titles.items()]
    return {
        "ranking": ranking,
        "agreement": charted(filter(None, [draw_agreement(ranking)])),
        "rollouts": [
            Exhibit(caption, data_url(path.read_bytes(), _TYPES[path.suffix]), caption)
            for name, caption in files
            if (path := present.get(name))
        ],
    }


def data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
