"""What a run takes from the tokenizer that it starts from, besides the weights."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from etude.errors import ConfigError, RunError
from etude.families.tokenizer.config import STAGES, TokenizerConfig
from etude.families.tokenizer.spec import PatchNetworkConfig, TokenizerSpec
from etude.storage import models
from etude.storage.settings import Settings, from_plain


def settle(config: TokenizerConfig) -> TokenizerConfig:
    """Give the config the architecture of --init, wherever it still has the preset's."""
    if config.decoder_only and config.init_partial:
        raise ConfigError("--decoder-only needs all of --init. Leave out --init-partial.")
    spec = starting_spec(config)
    if spec is None or config.init_partial:
        return config
    preset = STAGES[config.preset]
    followed = ["network", "quantizer"]
    if spec.discriminator and config.adversarial.weight:
        followed.append("discriminator")
    changes: dict[str, Any] = {
        name: _followed(name, getattr(config, name), getattr(preset, name), getattr(spec, name))
        for name in followed
    }
    # Tokens depend on the size, and so do the weights of a patch network.
    if config.decoder_only or isinstance(spec.network, PatchNetworkConfig):
        if config.sides not in (preset.sides, spec.image_size, (max(spec.image_size),)):
            height, width = spec.image_size
            raise ConfigError(f"--init works at {height}×{width}, and has to. Leave out --size.")
        changes["size"] = spec.image_size
    if config.decoder_only and any(
        changes[name] != getattr(spec, name) for name in ("network", "quantizer")
    ):
        raise ConfigError("--decoder-only allows no --network or --quantizer flags. Remove them.")
    if isinstance(spec.network, PatchNetworkConfig) and config.crop == preset.crop:
        changes["crop"] = None
    if getattr(spec.network, "positions", True) and config.move_scene == preset.move_scene:
        changes["move_scene"] = 0
    return replace(config, **changes)


def starting_spec(config: TokenizerConfig) -> TokenizerSpec | None:
    """That of --init. A run that has begun keeps its own, and so no longer needs --init."""
    if config.init is None:
        return None
    for begun in (Path(config.out), config.resume_from):
        with suppress(RunError):
            if begun and Path(begun).exists():
                return _spec_in(models.find_model(begun))
    try:
        return _spec_in(models.find_model(config.init))
    except RunError as error:
        raise RunError(
            f"{error}\nAnother program's checkpoint needs `etude import` first."
        ) from None


def _spec_in(folder: Path) -> TokenizerSpec | None:
    description = models.read_description(folder)
    if "tokenizer" in description.get("spec", {}):
        raise ConfigError(
            f"--init {folder} is a {description.get('kind')} model. Name its tokenizer's own "
            "folder, such as RUN/tokenizer."
        )
    if description.get("kind") != "tokenizer":
        return None
    return from_plain(TokenizerSpec, description.get("spec", {}))


def _followed(name: str, given: Settings, preset: Settings, model: Settings) -> Settings:
    """The model's settings, with those that the user has changed from the preset's."""
    if type(given) is not type(preset):  # From a run's own config.yaml, so settled already.
        return given
    changed = {key: value for key, value in vars(given).items() if value != getattr(preset, key)}
    if changed and type(given) is not type(model):
        raise ConfigError(f"--init has another kind of {name}. Leave out the --{name} flags.")
    return replace(model, **changed)
