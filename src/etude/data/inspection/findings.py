"""What a data set holds and what is wrong with it, as far as it can be read."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.episode import Dataset, spread
from etude.data.files.paths import file_fault, natural_key, walk
from etude.data.inspection.audit.facts import Facts
from etude.data.inspection.audit.flags import Flag
from etude.data.inspection.audit.reading import audited_episodes, read_traces, scene_keys
from etude.data.inspection.audit.run import Audit, audit
from etude.data.inspection.cameras import CameraCheck, affordable_share
from etude.data.inspection.elevations import Elevations
from etude.data.inspection.values import (
    Summary,
    check_timestamps,
    constant_dimensions,
    stale_statistics,
    wrong_quantiles,
)
from etude.data.problems import Problem, a_few, counted
from etude.data.survey import MOST_EPISODES, survey
from etude.errors import DataError
from etude.storage.plain import jsonable

_MOST_TASKS = 100
_MOST_FILES = 10_000


@dataclass(kw_only=True)
class Inspection(Facts):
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
    flagged_episodes: dict[str, list[str]] = field(default_factory=dict)
    """The reasons for each, those of most concern first."""
    flags: list[Flag] = field(default_factory=list)
    """The same, with the kind, key and steps apart."""
    not_checked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def exclusion(self) -> str:
        """The flag that leaves out the flagged episodes, quoted for a shell."""
        return shlex.join(["--pick.exclude", *sorted(self.flagged_episodes, key=natural_key)])

    def to_dict(self) -> dict[str, Any]:
        return jsonable(asdict(self))


def damaged_files(folder: Path, reported: Sequence[str]) -> list[str]:
    """For a data set that cannot be opened: the other files that a quick check finds broken."""
    known = "\n".join(reported)
    files = islice(walk(folder), _MOST_FILES) if folder.is_dir() else []
    return [fault for file in files if (fault := file_fault(file)) and fault not in known]


def inspect_dataset(
    dataset: Dataset, *, decode_all: bool = False
) -> tuple[Inspection, Audit | None]:
    """Count everything, read every action and state, and decode all frames or a sample of them."""
    found = Inspection(
        source=dataset.source,
        format=dataset.format,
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
    checks, audited = [CameraCheck(dataset, key) for key in found.cameras], None
    if dataset.stills:
        for check in checks:
            check.check_stills(found.steps * math.prod(found.cameras[check.key]), decode_all)
    else:
        audited = _audit(dataset, checks, found, decode_all)
    found.images_decoded = sum(check.decoded for check in checks)
    problems += [problem for check in checks for problem in check.problems]
    # A file that holds many episodes is reported once for each.
    found.warnings = list({str(p): None for p in problems if p.severity == "warning"})
    found.errors = list({str(p): None for p in problems if p.severity == "error"})
    if not dataset.stills:
        found.flags = list(_broken(dataset, problems))
    if audited:
        vars(found).update(vars(audited.facts))
        found.warnings[:0] = audited.warnings
        found.flags += audited.flags
        found.not_checked += audited.not_checked
    for flag in found.flags:
        found.flagged_episodes.setdefault(flag.episode, []).append(str(flag))
    return found, audited


def _audit(
    dataset: Dataset, checks: list[CameraCheck], found: Inspection, decode_all: bool
) -> Audit | None:
    indices = audited_episodes(dataset)
    share = affordable_share(dataset, indices, list(found.cameras.values()))
    for check in checks:
        check.check_videos(indices, math.inf if decode_all else share)
    if left := found.episodes - len(indices):
        found.not_checked.append(
            f"The content of {counted(left, 'episode')}: those with errors, and those beyond an "
            "even spread of a very large set."
        )
    if checks and share < 1 and not decode_all:
        left = len(indices) - math.ceil(share * len(indices))
        found.not_checked.append(f"The videos of {counted(left, 'episode')}; --full decodes all.")
    if scene := scene_keys(dataset):
        found.not_checked.append(f"The values of {a_few(scene)}, which are not the robot's own.")
    if not indices:
        return None
    traces = read_traces(dataset, indices, {check.key: check.footage for check in checks})
    return audit(traces, found.cameras)


def _broken(dataset: Dataset, problems: list[Problem]) -> Iterator[Flag]:
    errors = {(p.episode, p.message): p for p in problems if p.severity == "error" and p.episode}
    lengths = {episode.id: len(episode) for episode in dataset} if errors else {}
    for (episode, message), error in errors.items():
        steps = (0, max(lengths.get(episode, 0) - 1, 0))
        yield Flag(episode, "broken", error.key, steps, message, concern=100)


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
