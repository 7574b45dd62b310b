"""The tokenizer's settings and presets."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from etude.engine.config import (
    EmaConfig,
    OptimizerConfig,
    ScheduleConfig,
    StageConfig,
    ValidationConfig,
)
from etude.families.family import Family, Preset, PresetConfig
from etude.storage.settings import Settings


@dataclass(frozen=True, kw_only=True)
class PatchNetworkConfig(Settings):
    """A network that encodes and decodes each square patch alone."""

    architecture: Literal["patch"] = "patch"
    """Tells a saved model which network to build."""
    stride: int = 8
    """Pixels along the side of a patch. Each patch becomes one token."""
    width: int = 128
    """Size of the hidden vectors."""
    encoder_layers: int = 2
    """Residual layers before the quantiser."""
    decoder_layers: int = 2
    """Residual layers after it."""
    dropout: float = 0.0
    """Share of each layer's output dropped in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("stride", "width", "encoder_layers", "decoder_layers")
        self.require("dropout", 0 <= self.dropout < 1, "from 0 to below 1")


@dataclass(frozen=True, kw_only=True)
class FsqConfig(Settings):
    """Finite scalar quantisation: each channel is rounded to one of a few levels."""

    method: Literal["fsq"] = "fsq"
    """Tells a saved model which quantiser to build."""
    levels: tuple[int, ...] = (15,) * 8
    """Levels of each channel. Their product is the number of possible tokens."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("levels", min(self.levels, default=0) >= 2, "numbers of at least 2")
        self.require("levels", math.prod(self.levels) < 2**63, "of a product below 2^63")


@dataclass(frozen=True, kw_only=True)
class TokenizerStage(StageConfig):
    """What is particular to training a tokenizer."""

    size: int = 64
    """The longer side of the images that the model works on. The other keeps the proportion."""
    network: PatchNetworkConfig = PatchNetworkConfig()
    quantizer: FsqConfig = FsqConfig()
    patches: int = 12
    """Patches to learn from in each image. Those unlike the mean image are drawn more often."""
    code_noise: float = 0.02
    """Noise on the codes in training, so that a world model's near misses decode well."""
    colour_jitter: float = 0.0
    """Augmentation: scale each colour channel by up to this share."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("size", "patches")
        self.require_not_negative("code_noise", "colour_jitter")
        stride = self.network.stride
        self.require("size", self.size % stride == 0, f"a multiple of the stride, {stride}")


@dataclass(frozen=True, kw_only=True)
class TokenizerConfig(TokenizerStage, PresetConfig):
    """Train an image tokenizer on every camera of the data."""


@dataclass(frozen=True, kw_only=True)
class TokenizerSpec(Settings):
    """All that it takes to rebuild a trained tokenizer."""

    network: PatchNetworkConfig
    quantizer: FsqConfig
    image_size: tuple[int, int]
    """The height and width that the network works on."""
    source_size: tuple[int, int]
    """The height and width of the training data, which `decode` returns to."""


_SMALL = TokenizerStage(
    steps=20_000,
    batch_size=64,
    lr=0.01,
    eval_every=2500,
    optimizer=OptimizerConfig(name="muon", betas=(0.9, 0.99), weight_decay=0.05),
    schedule=ScheduleConfig(name="linear"),
    validation=ValidationConfig(metric="psnr", mode="max", max_examples=256),
)

STAGES = {
    "tokenizer-tiny": TokenizerStage(
        steps=40,
        batch_size=8,
        microbatch_size=4,
        lr=3e-3,
        eval_every=20,
        ema=EmaConfig(decay=0.9),
        validation=ValidationConfig(max_examples=16),
        size=32,
        network=PatchNetworkConfig(width=32, encoder_layers=1, decoder_layers=1, dropout=0.1),
        quantizer=FsqConfig(levels=(7,) * 4),
        colour_jitter=0.1,
    ),
    "tokenizer-demo": replace(
        _SMALL,
        steps=2000,
        lr=0.015,
        eval_every=500,
        network=PatchNetworkConfig(width=96, encoder_layers=1),
    ),
    "tokenizer-fine": replace(
        _SMALL, steps=5000, lr=0.015, eval_every=1000, quantizer=FsqConfig(levels=(15,) * 16)
    ),
    "tokenizer-small": _SMALL,
}
"""Each preset's values, which a world model may also take for its parent."""

_SUMMARIES = {
    "tokenizer-tiny": "Seconds on a CPU, for tests.",
    "tokenizer-demo": "Under a minute on a CPU. The parent of world-demo.",
    "tokenizer-fine": "62 bits a token, in a few minutes on a CPU. The parent of world-small.",
    "tokenizer-small": "31 bits a token, in a quarter of an hour on a CPU.",
}

FAMILY = Family(
    kind="tokenizer",
    uses=("cameras",),
    presets={
        name: Preset(_SUMMARIES[name], TokenizerConfig(**vars(stage)))
        for name, stage in STAGES.items()
    },
)
