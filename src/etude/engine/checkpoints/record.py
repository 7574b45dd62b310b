"""What a run is a function of, and whether another command means the same run."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from etude.engine.config import TrainConfig
from etude.errors import RunError
from etude.storage import models, versions
from etude.storage.atomic import write_json
from etude.storage.checksums import digest
from etude.storage.config_files import read_yaml, write_yaml
from etude.storage.quoting import shareable
from etude.storage.settings import Settings, binding_values, from_plain, migrated, to_plain

C = TypeVar("C", bound=TrainConfig)

CONFIG = "config.yaml"
FACTS = "run.json"
_BUDGET = ("steps", "epochs")


@dataclass(frozen=True)
class Record:
    """A config and the fingerprints of its inputs. Runs and their models both carry one."""

    config: Mapping[str, Any]
    fingerprints: Mapping[str, str]
    version: int = versions.SETTINGS_VERSION
    split: Any = None
    """A preset's `SplitRecord`. Version 1 stored none."""

    @classmethod
    def stored(cls, config: Mapping[str, Any], fingerprints: Any, version: int) -> "Record":
        config = {name: value for name, value in config.items() if name != versions.KEY}
        if version < 2 and "preset" in config:  # Each preset's name then began with its family's.
            config["family"] = str(config["preset"]).partition("-")[0]
        return cls(config, fingerprints, version)

    @classmethod
    def of_run(cls, folder: Path) -> "Record | None":
        if not (folder / FACTS).exists() or not (folder / CONFIG).exists():
            return None
        config = read_yaml(folder / CONFIG)
        versions.check_version(config, versions.SETTINGS_VERSION, folder / CONFIG)
        return cls.stored(config, read_facts(folder)["fingerprints"], config[versions.KEY])

    @classmethod
    def of_model(cls, folder: Path) -> "Record | None":
        description = models.read_description(folder)
        if not (training := description.get("training")):
            return None
        record = cls.stored(training["config"], training["fingerprints"], description[versions.KEY])
        return replace(record, split=training.get("split"))

    def values(self, kind: type[Settings]) -> dict[str, Any]:
        """The config, migrated."""
        return migrated(kind, self.config, self.version)

    def to_dict(self) -> dict[str, Any]:
        return {"config": self.config, "fingerprints": self.fingerprints, "split": self.split}

    def carry_over(self, config: C) -> C:
        """Fill in what was decided once, when the run began, unless `config` states it."""
        threads = config.threads
        if threads is None and config.processes == self.config["processes"]:
            threads = self.config["threads"]
        segments = config.schedule.segments or tuple(self.config["schedule"]["segments"])
        return replace(
            config,
            threads=threads,
            microbatch_size=config.microbatch_size or self.config["microbatch_size"],
            schedule=replace(config.schedule, segments=segments),
        )

    def changes_budget(self, config: TrainConfig) -> bool:
        return any(getattr(config, name) != self.config[name] for name in _BUDGET)

    def check(self, config: TrainConfig, fingerprints: Mapping[str, str], where: object) -> None:
        """Refuse, with a list, any difference that would change the result."""
        is_same_kind = self.config.get("family") == getattr(config, "family", None)
        now = dict(binding_values(self.carry_over(config))) if is_same_kind else {}
        stored = self.values(type(config)) if is_same_kind else {}
        before = {name: reduce(_part, name.split("."), stored) for name in now}
        changed = [name for name in now if shareable(before[name]) != shareable(now[name])]
        if config.extend:
            changed = [name for name in changed if name not in _BUDGET]
        lines = [
            f"--{name.replace('_', '-')}: was {before[name]}, now {now[name]}" for name in changed
        ]
        if not is_same_kind:
            lines.append(f"it is another kind of run ({self.config.get('preset', 'a recipe')})")
        remedy = "Restore the old values to resume it, or choose a new --out."
        if not lines:  # Fingerprints also follow the settings, and then add nothing to the list.
            lines = [
                f"the {name} is not the same"
                for name, fingerprint in fingerprints.items()
                if self.fingerprints.get(name, fingerprint) != fingerprint
            ]
            remedy = (
                "It has changed, or this version of etude reads it otherwise. To go on from the "
                f"run's weights, give --init {where} and a new --out."
            )
        if lines:
            if changed and set(changed) <= set(_BUDGET):
                remedy += " To give a finished run a larger budget, add --extend."
            listed = "".join(f"  {line}\n" for line in lines)
            raise RunError(f"{where} holds a run that differs from this one:\n{listed}{remedy}")


def _part(values: Any, name: str) -> Any:
    return values.get(name, "not set") if isinstance(values, Mapping) else values


def has_results(folder: Path) -> bool:
    """A run that failed before it logged or saved anything has nothing to lose."""
    return (folder / "metrics.jsonl").exists() or (folder / "checkpoints").exists()


def write_record(
    folder: Path,
    config: TrainConfig,
    fingerprints: Mapping[str, str],
    split: Any,
    device: str,
    precision: str,
) -> Record:
    # Kept once there are results, since a later release may have more settings to digest.
    has_saved = (folder / FACTS).exists() and (folder / "checkpoints").exists()
    # These steer one invocation. Stored, they would make config.yaml pause or extend a rerun.
    values = to_plain(replace(config, stop_after=None, extend=False, resume_from=None))
    facts = {
        versions.KEY: versions.RUN_VERSION,
        "identity": read_facts(folder)["identity"] if has_saved else identity(config, fingerprints),
        "fingerprints": fingerprints,
        "device": device,
        "precision": precision,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("etude", "torch", "numpy")},
        "split": split,
    }
    write_json(folder / FACTS, facts)
    write_yaml(folder / CONFIG, {versions.KEY: versions.SETTINGS_VERSION} | values)
    return Record(values, fingerprints, split=split)


def read_facts(folder: Path) -> dict[str, Any]:
    return versions.read_json(folder / FACTS, versions.RUN_VERSION)


def identity(config: TrainConfig, fingerprints: Mapping[str, str]) -> str:
    """The same for every invocation of one run, extended or not."""
    typed = from_plain(type(config), to_plain(config))  # So that 0 and 0.0 are one value.
    fixed = [
        pair for pair in binding_values(typed) if pair[0] not in (*_BUDGET, "schedule.segments")
    ]
    return digest(fixed, fingerprints)
