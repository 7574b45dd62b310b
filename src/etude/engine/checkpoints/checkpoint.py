"""The checkpoint format: a model folder, plus all that is needed to go on training.

Tensors are stored whole, so a checkpoint does not depend on how the run was spread out.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from etude.engine.tracking.accumulator import MetricTotals
from etude.engine.validation import EarlyStopping
from etude.storage import models, versions
from etude.storage.atomic import staged, write_json
from etude.storage.checksums import file_checksum

FORMAT_VERSION = 2
TENSORS = "state.safetensors"
PROGRESS = "state.json"
CHECKSUMS = "checksums.json"
FILES = (models.DESCRIPTION, models.WEIGHTS, TENSORS, PROGRESS)


@dataclass
class Progress:
    """All of a run's state that is not a tensor. The step stands for the data's position too."""

    step: int = 0
    finished: bool = False
    seconds: float = 0.0
    totals: MetricTotals = field(default_factory=MetricTotals)
    early_stopping: EarlyStopping = field(default_factory=EarlyStopping)


@dataclass(frozen=True)
class Snapshot:
    """A checkpoint in host memory, which training no longer touches."""

    progress: Progress
    tensors: Mapping[str, Tensor]
    """Named `weights/`, `ema/`, `round/`, `optimizer/` or `loss_scale/`, and then by owner."""
    model: Mapping[str, Tensor]
    description: Mapping[str, Any]


def folder_name(step: int) -> str:
    return f"step-{step:08d}"


def steps_in(names: Iterable[str]) -> list[int]:
    """The steps of the checkpoints among these file names, newest first."""
    matches = (re.fullmatch(r"step-(\d{8,})", name) for name in names)
    return sorted((int(match[1]) for match in matches if match), reverse=True)


def newest_first(folder: Path) -> list[Path]:
    return [folder / folder_name(step) for step in steps_in(p.name for p in folder.glob("*"))]


def write(folder: Path, snapshot: Snapshot) -> None:
    with staged(folder) as draft:
        models.write_model(draft, snapshot.model, snapshot.description, snapshot.progress.step)
        models.write_tensors(draft / TENSORS, snapshot.tensors)
        write_json(draft / PROGRESS, {versions.KEY: FORMAT_VERSION, **asdict(snapshot.progress)})
        write_json(draft / CHECKSUMS, {name: file_checksum(draft / name) for name in FILES})


def find_damage(folder: Path) -> str | None:
    """What is wrong with a checkpoint, if anything."""
    name = CHECKSUMS
    try:
        expected = json.loads((folder / CHECKSUMS).read_bytes())
        for name in FILES:
            if file_checksum(folder / name) != expected[name]:
                return f"{name} does not match its checksum"
    except FileNotFoundError:
        return f"{name} is missing"
    except (ValueError, KeyError, TypeError):
        return f"{CHECKSUMS} is unreadable"
    return None


def read_progress(folder: Path) -> Progress:
    values = versions.read_json(folder / PROGRESS, FORMAT_VERSION, {1: _rename_sections})
    del values[versions.KEY]
    values["totals"] = MetricTotals(**values["totals"])
    values["early_stopping"] = EarlyStopping(**values["early_stopping"])
    return Progress(**values)


def _rename_sections(values: dict[str, Any]) -> None:
    values["totals"], values["early_stopping"] = values.pop("books"), values.pop("standing")


def read_tensors(folder: Path) -> dict[str, dict[str, Tensor]]:
    """By section, such as `weights`, and then by name."""
    sections: dict[str, dict[str, Tensor]] = {}
    for key, tensor in models.read_tensors(folder / TENSORS).items():
        section, _, name = key.partition("/")
        sections.setdefault(section, {})[name] = tensor
    return sections
