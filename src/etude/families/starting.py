"""Taking a run's architecture from the model that --init names."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from etude.errors import ConfigError, RunError
from etude.families.family import PresetConfig
from etude.storage import models
from etude.storage.settings import Settings, from_plain

S = TypeVar("S", bound=Settings)


def starting_model(config: PresetConfig) -> Path | None:
    """The folder of --init. A run that has begun has its own, and so no longer needs --init."""
    if config.init is None:
        return None
    for begun in (Path(config.out), config.resume_from):
        with suppress(RunError):
            if begun and Path(begun).exists():
                return models.find_model(begun)
    try:
        return models.find_model(config.init)
    except RunError as error:
        raise RunError(
            f"{error}\nAnother program's checkpoint needs `etude import` first."
        ) from None


def starting_spec(config: PresetConfig, kind: str, spec: type[S]) -> S | None:
    """That of --init, unless the run takes only the weights that happen to match."""
    if config.init_partial or (folder := starting_model(config)) is None:
        return None
    description = models.read_description(folder)
    if description.get("kind") != kind:
        raise ConfigError(
            f"--init {config.init} is a {description.get('kind')} model. Name a {kind} model."
        )
    return from_plain(spec, description.get("spec", {}))


def followed(name: str, given: S, preset: S, model: S) -> S:
    """The model's settings, with those that the user has changed from the preset's."""
    if type(given) is not type(preset):  # From a run's own config.yaml, so settled already.
        return given
    changed = {key: value for key, value in vars(given).items() if value != getattr(preset, key)}
    if changed and type(given) is not type(model):
        raise ConfigError(f"--init has another kind of {name}. Leave out the --{name} flags.")
    return replace(model, **changed)
