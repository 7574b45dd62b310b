"""What a run takes from the tokenizer that it starts from, besides the weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from etude.errors import ConfigError
from etude.families.starting import followed, starting_model
from etude.families.tokenizer.config import STAGES, TokenizerConfig
from etude.families.tokenizer.spec import PatchNetworkConfig, TokenizerSpec
from etude.storage import models
from etude.storage.settings import from_plain


def settle(config: TokenizerConfig) -> TokenizerConfig:
    """Give the config the architecture of --init, wherever it still has the preset's."""
    if config.decoder_only and config.init_partial:
        raise ConfigError("--decoder-only needs all of --init. Leave out --init-partial.")
    spec = starting_spec(config)
    if spec is None or config.init_partial:
        return config
    preset = STAGES[config.preset]
    parts = ["network", "quantizer"]
    if spec.discriminator and config.adversarial.weight:
        parts.append("discriminator")
    changes: dict[str, Any] = {
        name: followed(name, getattr(config, name), getattr(preset, name), getattr(spec, name))
        for name in parts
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
    folder = starting_model(config)
    return _spec_in(folder) if folder else None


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
