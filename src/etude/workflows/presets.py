"""From a preset's name or a YAML file, and flags, to a config. Nothing here imports torch.

Each layer goes on top of the last: the preset; what follows from --init, or else the stored config
of the run that is being resumed; the file; the flags.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from etude.engine.checkpoints.record import Record, has_results
from etude.errors import ConfigError, EtudeError, RunError, suggest
from etude.families.family import Family, PresetConfig
from etude.families.policy.improvement.config import ImproveConfig
from etude.families.table import FAMILIES, PRESETS
from etude.storage import versions
from etude.storage.config_files import read_yaml
from etude.storage.home import expanded
from etude.storage.models import DESCRIPTION, StoredModel
from etude.storage.settings import dotted, override, to_plain, unused_values
from etude.workflows.improvement.family import ImprovementFamily

_NOT_SHARED = {"family", "init", "init_partial", "resume_from", "stop_after", "extend", "profile"}
"""Besides its own stage, what a child's flags do not change in its parent."""
_NOT_RESUMED = (
    *("device", "processes", "workers", "threads", "sharding", "cpu_offload", "profile"),
    *("tracking.wandb", "checkpoints.mirror"),
)
"""The machine may be another, and only the present command can ask for an upload."""


@dataclass(frozen=True)
class Source:
    base: PresetConfig
    changes: Mapping[str, Any] = field(default_factory=dict)
    is_stored: bool = False
    """A run's config.yaml states every value, so nothing is derived for it."""


def resolve(source: str | Path, given: Mapping[str, Any] | None = None) -> PresetConfig:
    """The config of a preset or a YAML file, with the nested or dotted settings that are given."""
    start, given = read_source(source), given or {}
    for name in {"family", "preset"} & {*given}:
        raise ConfigError(f"The {name} is not a flag. Name the preset first.")
    config, stated = start.base, dict(dotted(start.changes)) | dict(dotted(given))
    if not start.is_stored:
        config = _resumed(config, stated) or _with_defaults(config, stated)
    elif changes := _parent_stage(config, stated):
        config = override(config, changes)
    # A file may list every setting. Only those that it changes can be mistakes.
    before = dict(dotted(to_plain(config)))
    typed = [name for name, value in dotted(start.changes) if before.get(name) != value]
    config = _changed(_changed(config, start.changes), given)
    for name, needs in unused_values(config):
        for flag in (
            key for key in (*typed, *dict(dotted(given))) if f"{key}.".startswith(f"{name}.")
        ):
            raise ConfigError(f"--{flag.replace('_', '-')} does nothing here. It needs {needs}.")
    return config


def read_source(source: str | Path) -> Source:
    path = expanded(source)
    if source in PRESETS or not (path.is_file() or path.suffix.lower() in (".yaml", ".yml")):
        return Source(_preset(str(source)))
    values = read_yaml(path)
    if not isinstance(values.get("preset"), str):
        raise ConfigError(
            f"{path} must name the preset that it changes, as in `preset: world-small`."
        )
    if versions.KEY in values:
        versions.check_version(values, versions.SETTINGS_VERSION, path)
    try:
        if versions.KEY in values:
            return Source(
                stored_config(Record.stored(values, {}, values[versions.KEY])), is_stored=True
            )
        preset = _preset(values["preset"])
        if not values.get("init"):  # Whose architecture may have other settings.
            _changed(_with_defaults(preset, dict(dotted(values))), values)
        return Source(preset, values)
    except EtudeError as error:
        raise ConfigError(f"In {path}: {error}") from None


def family_of(config: PresetConfig) -> Family[Any, Any, Any]:
    return ImprovementFamily() if isinstance(config, ImproveConfig) else FAMILIES[config.family]


def parent_config(child: Any) -> PresetConfig:
    """The run that trains a child's parent: its own stage, on the child's data and machine."""
    family = FAMILIES[str(family_of(child).parent)]
    names = {item.name for item in fields(PresetConfig)} - _NOT_SHARED
    shared = {name: getattr(child, name) for name in names} | vars(child.parent)
    shared["out"] = Path(child.out) / family.kind
    if mirror := child.checkpoints.mirror:
        mirror = f"{mirror.rstrip('/')}/{family.kind}"
        shared["checkpoints"] = replace(child.checkpoints, mirror=mirror)
    return family.config(family=family.kind, **shared)


def init_model(kind: str, init: str | Path) -> StoredModel:
    try:
        stored = StoredModel.find(init)
    except RunError as error:
        hint = "Another program's checkpoint needs `etude import` first."
        raise RunError(f"{error}\n{hint}") from None
    if stored.kind != kind:
        within = f", such as RUN/{kind}" * (kind in stored.description.get("spec", {}))
        raise ConfigError(f"--init {init} is a {stored.kind} model. Name a {kind} model{within}.")
    return stored


def _preset(name: str) -> PresetConfig:
    for kind, family in FAMILIES.items():
        if name in family.presets:
            return replace(family.presets[name].config, family=kind, preset=name)
    raise ConfigError(f"There is no preset {name!r}. {suggest(name, PRESETS)}")


def stored_config(record: Record) -> PresetConfig:
    kind, name = record.config.get("family"), record.config["preset"]
    if kind not in FAMILIES:
        raise RunError(f"The family {kind!r} is not installed. {suggest(str(kind), FAMILIES)}")
    preset = _preset(name) if name in PRESETS else FAMILIES[kind].config()
    return _changed(preset, record.values(type(preset)))


def _resumed(preset: PresetConfig, stated: Mapping[str, Any]) -> PresetConfig | None:
    """The stored config of the run to go on with, however its preset has changed since."""
    record = _record_in(stated.get("out"))
    origin = expanded(str(stated.get("resume_from")))
    if record is None and (origin / DESCRIPTION).is_file():
        record = Record.of_model(origin)
    if record is None or record.config.get("preset") != preset.preset:
        return None
    stored = stored_config(record)
    anew = {name: attrgetter(name)(preset) for name in _NOT_RESUMED} | {"out": ""}
    return override(stored, anew | _parent_stage(stored, stated))


def _record_in(out: Any) -> Record | None:
    folder = expanded(str(out))
    return Record.of_run(folder) if out and has_results(folder) else None


def _with_defaults(preset: Any, stated: Mapping[str, Any]) -> PresetConfig:
    family, init = family_of(preset), None
    if stated.get("init") and not stated.get("init_partial"):
        init = init_model(family.kind, str(stated["init"])).spec(family.spec)
    changes = family.defaults(preset, stated, init) | _parent_stage(preset, stated)
    if family.parent and stated.get("out"):  # It may have stopped while training its parent.
        record = _record_in(Path(str(stated["out"]), family.parent))
        if record and record.config.get("preset") == stated.get(
            "parent.preset", preset.parent.preset
        ):
            changes["parent"] = _stage_of(stored_config(record), preset.parent)
    return override(preset, changes) if changes else preset


def _parent_stage(config: Any, stated: Mapping[str, Any]) -> dict[str, Any]:
    """--parent.preset swaps all of the parent's values."""
    kind, name = family_of(config).parent, stated.get("parent.preset")
    if not kind or name in (None, config.parent.preset):
        return {}
    if name not in (choices := FAMILIES[kind].presets):
        raise ConfigError(f"There is no {kind} preset {name!r}. {suggest(str(name), choices)}")
    return {"parent": _stage_of(_preset(name), config.parent)}


def _stage_of(config: PresetConfig, stage: Any) -> dict[str, Any]:
    return {name: getattr(config, name) for name in vars(stage)}


def _changed(config: PresetConfig, changes: Mapping[str, Any]) -> PresetConfig:
    """A budget in epochs displaces one in steps, and the reverse."""
    stated: dict[str, Any] = {}
    for name, value in dotted(changes):
        if name in stated:
            raise ConfigError(f"{name} is set twice, under two spellings. Remove one.")
        stated[name] = value
    displaced = {
        prefix + other: None
        for prefix in (["", "parent."] if hasattr(config, "parent") else [""])
        for name, other in (("steps", "epochs"), ("epochs", "steps"))
        if stated.get(prefix + name) is not None and prefix + other not in stated
    }
    return override(config, {**displaced, **changes}) if changes else config
