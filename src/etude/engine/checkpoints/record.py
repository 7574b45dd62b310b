"""What a run is a function of, and whether another command means the same run."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from etude.engine.config import TrainConfig
from etude.errors import ConfigError, RunError
from etude.storage import models, versions
from etude.storage.atomic import write_json
from etude.storage.checksums import digest
from etude.storage.config_files import CONFIG_VERSION, read_yaml, write_yaml
from etude.storage.settings import binding_values, from_plain, to_plain

C = TypeVar("C", bound=TrainConfig)

FORMAT_VERSION = 1
CONFIG = "config.yaml"
FACTS = "run.json"
_BUDGET = ("steps", "epochs")


@dataclass(frozen=True)
class Record:
    """A config and the fingerprints of its inputs. Runs and their models both carry one."""

    config: Mapping[str, Any]
    fingerprints: Mapping[str, str]

    @classmethod
    def of_run(cls, folder: Path) -> "Record | None":
        if not (folder / FACTS).exists() or not (folder / CONFIG).exists():
            return None
        config = read_yaml(folder / CONFIG)
        versions.check_version(config, CONFIG_VERSION, folder / CONFIG)
        del config[versions.KEY]
        return cls(config, read_facts(folder)["fingerprints"])

    @classmethod
    def of_model(cls, folder: Path) -> "Record | None":
        training = models.read_description(folder).get("training")
        return cls(training["config"], training["fingerprints"]) if training else None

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
        try:
            # Through the class, so that settings added since then take their defaults.
            before = dict(binding_values(from_plain(type(config), self.config)))
        except ConfigError:
            before = {}
        now = dict(binding_values(self.carry_over(config)))
        changed = [name for name in before if before[name] != now.get(name)]
        if config.extend:
            changed = [name for name in changed if name not in _BUDGET]
        lines = [
            f"--{name.replace('_', '-')}: was {before[name]}, now {now[name]}" for name in changed
        ]
        if not before:
            lines.append(f"it is another kind of run ({self.config.get('preset', 'a recipe')})")
        # Fingerprints also follow the settings, and then add nothing to the list.
        lines = lines or [
            f"the {name} is not the same"
            for name, fingerprint in fingerprints.items()
            if self.fingerprints.get(name) != fingerprint
        ]
        if lines:
            remedy = "Restore the old values to resume it, or choose a new --out."
            if changed and set(changed) <= set(_BUDGET):
                remedy += " To give a finished run a larger budget, add --extend."
            listed = "".join(f"  {line}\n" for line in lines)
            raise RunError(f"{where} holds a run that differs from this one:\n{listed}{remedy}")


def write_record(
    folder: Path, config: TrainConfig, fingerprints: Mapping[str, str], device: str, precision: str
) -> Record:
    # Kept once there are results, since a later release may have more settings to digest.
    has_results = (folder / FACTS).exists() and (folder / "checkpoints").exists()
    # These steer one invocation. Stored, they would make config.yaml pause or extend a rerun.
    values = to_plain(replace(config, stop_after=None, extend=False, resume_from=None))
    facts = {
        versions.KEY: FORMAT_VERSION,
        "identity": read_facts(folder)["identity"]
        if has_results
        else identity(config, fingerprints),
        "fingerprints": fingerprints,
        "device": device,
        "precision": precision,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("etude", "torch", "numpy")},
    }
    write_json(folder / FACTS, facts)
    write_yaml(folder / CONFIG, {versions.KEY: CONFIG_VERSION} | values)
    return Record(values, fingerprints)


def read_facts(folder: Path) -> dict[str, Any]:
    return versions.read_json(folder / FACTS, FORMAT_VERSION)


def identity(config: TrainConfig, fingerprints: Mapping[str, str]) -> str:
    """The same for every invocation of one run, extended or not."""
    typed = from_plain(type(config), to_plain(config))  # So that 0 and 0.0 are one value.
    fixed = [
        pair for pair in binding_values(typed) if pair[0] not in (*_BUDGET, "schedule.segments")
    ]
    return digest(fixed, fingerprints)
