"""From a preset's name or a YAML file to a config. Nothing here imports torch."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from etude.engine.config import StageConfig
from etude.errors import ConfigError, EtudeError, suggest
from etude.families.family import Family, PresetConfig
from etude.families.table import FAMILIES
from etude.storage import versions
from etude.storage.config_files import CONFIG_VERSION, read_yaml
from etude.storage.home import expanded
from etude.storage.settings import override

PRESETS = {name: preset for family in FAMILIES.values() for name, preset in family.presets.items()}

_NOT_SHARED = {"preset", "init", "init_partial", "resume_from", "stop_after", "extend", "profile"}
"""Besides the budget and the optimiser, what a child's flags do not change in its parent."""


def resolve(source: str) -> PresetConfig:
    """The config that a preset's name or a YAML file stands for."""
    path = expanded(source)
    if source not in PRESETS and (path.is_file() or path.suffix.lower() in (".yaml", ".yml")):
        return _from_file(path)
    if source not in PRESETS:
        raise ConfigError(f"There is no preset {source!r}. {suggest(source, PRESETS)}")
    return replace(PRESETS[source].config, preset=source)


def family_of(config: PresetConfig) -> Family:
    return next(family for family in FAMILIES.values() if config.preset in family.presets)


def make_room(config: PresetConfig, given: Mapping[str, Any]) -> PresetConfig:
    """Prepare a config for changes, named by dotted keys, that displace other values.

    A budget in epochs displaces one in steps, and a parent's preset all of the parent's values.
    """
    kind = family_of(config).parent
    if kind and (name := given.get("parent.preset")):
        choices = FAMILIES[kind].presets
        if name not in choices:
            raise ConfigError(f"There is no {kind} preset {name!r}. {suggest(str(name), choices)}")
        stage, source = _parent_stage(config), resolve(name)
        values = {item.name: getattr(source, item.name) for item in fields(stage)}
        changes: dict[str, Any] = {"parent": replace(stage, **values)}
        config = replace(config, **changes)
    displaced = {
        prefix + other: None
        for prefix in ("", "parent.")[: 1 + bool(kind)]
        for name, other in (("steps", "epochs"), ("epochs", "steps"))
        if given.get(prefix + name) is not None
    }
    return override(config, displaced) if displaced else config


def parent_config(child: PresetConfig) -> PresetConfig:
    """The run that trains a child's parent: its own stage, on the child's data and machine."""
    kind, stage = family_of(child).parent, _parent_stage(child)
    own = {item.name: getattr(stage, item.name) for item in fields(stage)}
    names = {item.name for item in fields(PresetConfig)} - _NOT_SHARED - own.keys()
    shared = {name: getattr(child, name) for name in names}
    shared["out"] = Path(child.out) / str(kind)
    if mirror := child.checkpoints.mirror:
        shared["checkpoints"] = replace(child.checkpoints, mirror=f"{mirror.rstrip('/')}/{kind}")
    return replace(resolve(own["preset"]), **shared, **own)


def in_parents_flags(message: str, child: PresetConfig) -> str:
    """A message about the parent's run, with its own flags spelled as the child takes them."""
    names = "|".join(item.name.replace("_", "-") for item in fields(_parent_stage(child)))
    return re.sub(rf"--({names})(?![\w-])", r"--parent.\1", message)


def _parent_stage(config: Any) -> StageConfig:
    return config.parent


def _from_file(path: Path) -> PresetConfig:
    values = read_yaml(path)
    if versions.KEY in values:
        versions.check_version(values, CONFIG_VERSION, path)
        del values[versions.KEY]
    name = values.get("preset")
    if not isinstance(name, str):
        raise ConfigError(
            f"{path} must name the preset that it changes, as in `preset: world-small`."
        )
    try:
        if name not in PRESETS:
            raise ConfigError(f"There is no preset {name!r}. {suggest(name, PRESETS)}")
        return override(make_room(resolve(name), dict(_dotted(values))), values)
    except EtudeError as error:
        raise ConfigError(f"In {path}: {error}") from None


def _dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
