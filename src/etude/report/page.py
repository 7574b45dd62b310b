"""One HTML file that holds all that a run has to show, and needs nothing else."""

import base64
import json
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import jinja2

from etude.errors import RunError
from etude.report.curves import Row, draw_charts, read_rows
from etude.report.evaluation import Evaluation, Figure
from etude.storage.atomic import write_text
from etude.storage.config_files import read_yaml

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
    if not (run / "config.yaml").is_file() or not (run / "run.json").is_file():
        raise RunError(f"{run} is not a run folder. Give the --out of an `etude train`.")
    config, rows = read_yaml(run / "config.yaml"), read_rows(run / "metrics.jsonl")
    shown = max((run / "media").glob("step-*/captions.json"), default=None)
    charts = [Exhibit(c.title, _data_url(c.svg, "image/svg+xml")) for c in draw_charts(rows)]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("etude.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        name=run.resolve().name,
        facts=_facts(run, config, rows),
        evaluation=Evaluation.read(run) or _last_validation(rows),
        media=_media(shown) if shown else [],
        media_step=int(shown.parent.name.removeprefix("step-")) if shown else None,
        charts=charts,
        config=(run / "config.yaml").read_text("utf-8"),
    )
    write_text(run / REPORT, page)
    return run / REPORT


def _facts(run: Path, config: dict, rows: list[Row]) -> dict[str, str]:
    machine = json.loads((run / "run.json").read_text("utf-8"))
    last = rows[-1] if rows else {}
    facts = {
        "Preset": config.get("preset"),
        "Data": ", ".join(Path(source).name for source in config.get("data", [])),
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
    captions = json.loads(index.read_text("utf-8"))
    # Only files that lie in the folder, whatever the index names.
    present = {path.name: path for path in index.parent.iterdir() if path.suffix in _TYPES}
    return [
        Exhibit(path.stem, _data_url(path.read_bytes(), _TYPES[path.suffix]), caption)
        for name, caption in captions.items()
        if (path := present.get(name))
    ]


def _data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
