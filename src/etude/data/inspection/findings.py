"""What a data set holds and what is wrong with it, as far as it can be read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.episode import Dataset, spread
from etude.data.files.paths import file_fault, walk
from etude.data.inspection.cameras import CameraCheck
from etude.data.inspection.elevations import Elevations
from etude.data.inspection.values import (
    Summary,
    check_timestamps,
    constant_dimensions,
    stale_statistics,
    wrong_quantiles,
)
from etude.data.problems import Problem
from etude.data.survey import MOST_EPISODES, survey
from etude.errors import DataError
from etude.storage.plain import jsonable

_MOST_TASKS = 100
_MOST_FILES = 10_000


@dataclass
class Inspection:
    """The fields are the keys of `etude inspect --json`."""

    source: str
    format: str
    episodes: int = 0
    steps: int = 0
    images: int = 0
    """Over all cameras."""
    images_decoded: int = 0
    stills: bool = False
    fps: float | None = None
    lengths: dict[str, int] = field(default_factory=dict)
    cameras: dict[str, list[int]] = field(default_factory=dict)
    """Height and width."""
    state_keys: list[str] = field(default_factory=list)
    action_key: str | None = None
    action_classes: int | None = None
    action_mean: list[float] | None = None
    action_min: list[float] | None = None
    action_max: list[float] | None = None
    keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The shape of one step, and the type."""
    task_count: int = 0
    tasks: dict[str, int] = field(default_factory=dict)
    """Episodes of each of the commonest tasks."""
    successes: int | None = None
    elevations: Elevations | None = None
    masks: dict[str, int] = field(default_factory=dict)
    fingerprint: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return jsonable(asdict(self))


def damaged_files(folder: Path, reported: Sequence[str]) -> list[str]:
    """For a data set that cannot be opened: the other files that a quick check finds broken."""
    known = "\n".join(reported)
    files = islice(walk(folder), _MOST_FILES) if folder.is_dir() else []
    return [fault for file in files if (fault := file_fault(file)) and fault not in known]


def inspect_dataset(dataset: Dataset, *, decode_all: bool = False) -> Inspection:
    """Count everything, read every action and state, and decode all frames or a sample of them."""
    found = Inspection(
        dataset.source,
        dataset.format,
        stills=dataset.stills,
        fps=dataset.fps,
        state_keys=dataset.state_keys,
        action_key=dataset.action_key,
        masks={name: len(ids) for name, ids in dataset.masks.items()},
        fingerprint=dataset.fingerprint,
        notes=list(dataset.notes),
    )
    if len(dataset) > MOST_EPISODES:
        dataset = survey(dataset, len(dataset))
    _count(dataset, found)
    _describe_keys(dataset, found)
    problems = [*dataset.problems, *_summarise(dataset, found), *check_timestamps(dataset)]
    for key, size in found.cameras.items():
        check = CameraCheck(dataset, key)
        check.run(size, found.steps, decode_all)
        found.images_decoded += check.decoded
        problems += check.problems
    # A file that holds many episodes is reported once for each.
    found.warnings = list({str(p): None for p in problems if p.severity == "warning"})
    found.errors = list({str(p): None for p in problems if p.severity == "error"})
    return found


def _count(dataset: Dataset, found: Inspection) -> None:
    lengths, tasks, outcomes = [], Counter[str](), Counter[bool | None]()
    for episode in dataset:
        lengths.append(len(episode))
        tasks[episode.task] += 1
        outcomes[episode.success] += 1
        try:
            found.images += len(episode) * sum(key in episode for key in dataset.cameras)
        except DataError:
            continue
    found.episodes, found.steps = len(lengths), sum(lengths)
    if lengths:
        median = int(np.median(lengths))
        found.lengths = {"min": min(lengths), "median": median, "max": max(lengths)}
    del tasks[""]
    found.task_count, found.tasks = len(tasks), dict(tasks.most_common(_MOST_TASKS))
    found.successes = outcomes[True] if outcomes[None] < len(lengths) else None


def _describe_keys(dataset: Dataset, found: Inspection) -> None:
    for index in spread(len(dataset), len(dataset) if len(dataset) < 64 else 8):
        try:
            for key in dataset[index].columns:
                if key not in found.keys:
                    column = dataset[index][key]
                    kind = "text" if column.dtype.kind in "OUS" else column.dtype.name
                    found.keys[key] = {"shape": list(map(int, column.shape[1:])), "dtype": kind}
        except DataError:
            continue
    found.cameras = {k: found.keys[k]["shape"][:2] for k in dataset.cameras if k in found.keys}


def _summarise(dataset: Dataset, found: Inspection) -> list[Problem]:
    problems: list[Problem] = []
    for key in [*filter(None, [dataset.action_key]), *dataset.state_keys]:
        summary = Summary.of(dataset, key)
        if summary is None:
            continue
        problems += constant_dimensions(key, summary)
        if key == dataset.action_key:
            # Without some of the episodes, the statistics would differ for that reason alone.
            if not any(p.severity == "error" and not p.key for p in dataset.problems):
                problems += stale_statistics(dataset.stated.get(key, {}), summary)
                found.notes += wrong_quantiles(dataset, key, summary)
            found.action_mean = summary.mean.tolist()
            found.action_min, found.action_max = summary.low.tolist(), summary.high.tolist()
            is_whole = found.keys.get(key, {}).get("dtype", "").startswith(("int", "uint", "bool"))
            if is_whole and len(summary.high) == 1 and np.isfinite(summary.high[0]):
                found.action_classes = int(summary.high[0]) + 1
    return problems
