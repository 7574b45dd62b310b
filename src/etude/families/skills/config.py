"""The action autoencoder's settings and presets."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from etude.engine.config import (
    EmaConfig,
    OptimizerConfig,
    ScheduleConfig,
    StageConfig,
    ValidationConfig,
)
from etude.families.family import Preset, PresetConfig
from etude.storage.settings import BelowOne, NotNegative, Positive, Settings, Share

NORM_GROUPS = 8


@dataclass(frozen=True, kw_only=True)
class ChunkConfig(Settings):
    """The actions that are predicted together."""

    length: Positive[int] | None = 16
    """Steps in a chunk. None is 16, or half a second if that is more."""
    relative_to: str | None = "auto"
    """A state key to subtract from the first so many dimensions of each action. `auto` subtracts,
    from each dimension, any part of the state that follows it closely."""
    scaling: Literal["standard", "range"] = "standard"
    """To a deviation of 1, or onto −1 to 1."""
    mask_padding: bool = False
    """Leave out of the loss the repeats of an episode's last action that fill its last chunks."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Settings):
    """The encoder and the decoder."""

    architecture: Literal["dense", "transformer"] = "dense"
    """`dense` is residual layers over the whole chunk at once. `transformer` is QueST's."""
    tokens: Positive[int] = 2
    """How many stand for a chunk."""
    width: Positive[int] = 64
    """Size of the hidden vectors."""
    encoder_layers: Positive[int] = 1
    decoder_layers: Positive[int] = 1
    dropout: BelowOne = 0.0
    attention_heads: Positive[int] = 4
    """Transformer: heads of attention."""
    strict: bool = False
    """Transformer: no token depends on later actions, and the decoder sees the tokens' order. In
    QueST, neither holds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        unit = math.lcm(NORM_GROUPS, self.attention_heads)
        fits = self.architecture == "dense" or self.width % unit == 0
        self.require("width", fits, f"a multiple of {unit}, for the heads and the norms")

    def unused(self) -> dict[str, str]:
        names = ("attention_heads", "strict") if self.architecture == "dense" else ()
        return dict.fromkeys(names, "the transformer architecture")


@dataclass(frozen=True, kw_only=True)
class QuantizerConfig(Settings):
    """What a token can be."""

    method: Literal["fsq", "vq"] = "fsq"
    """`fsq` rounds each channel. `vq` takes the nearest entry of a learned codebook."""
    levels: tuple[int, ...] = (31,) * 6
    """FSQ: the values that each channel can take. Their product is the vocabulary."""
    codes: Positive[int] = 1024
    """VQ: the vocabulary."""
    code_width: Positive[int] = 8
    """VQ: the channels of a code."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("levels", min(self.levels, default=0) >= 3, "numbers of 3 or more")
        self.require("levels", math.prod(self.levels) < 2**63, "such that a token fits in 63 bits")

    def unused(self) -> dict[str, str]:
        names = ("codes", "code_width") if self.method == "fsq" else ("levels",)
        return dict.fromkeys(names, f"another quantizer method than {self.method}")

    @property
    def vocabulary(self) -> int:
        return math.prod(self.levels) if self.method == "fsq" else self.codes

    @property
    def channels(self) -> int:
        return len(self.levels) if self.method == "fsq" else self.code_width


@dataclass(frozen=True, kw_only=True)
class SkillsStage(StageConfig):
    """What a policy's own flags do not change in its parent."""

    chunk: ChunkConfig = ChunkConfig()
    network: NetworkConfig = NetworkConfig()
    quantizer: QuantizerConfig = QuantizerConfig()
    truncate: Share = 0.5
    """The share of chunks that must be decoded from only their first few tokens. That orders the
    tokens from coarse to fine (Rippel et al. 2014)."""
    code_noise: NotNegative[float] = 0.03
    """Added to the codes in training, so that a near miss still decodes to nearly the same."""

    def __post_init__(self) -> None:
        super().__post_init__()
        factor = (self.chunk.length or 0) / self.network.tokens
        halves = self.network.architecture == "dense" or (
            factor >= 1 and math.log2(factor).is_integer()
        )
        self.chunk.require("length", halves, f"{self.network.tokens} tokens times a power of 2")


@dataclass(frozen=True, kw_only=True)
class SkillsConfig(SkillsStage, PresetConfig):
    """Train an autoencoder that turns a chunk of actions into a few tokens. It reads no images."""


@dataclass(frozen=True, kw_only=True)
class Wrap(Settings):
    """A dimension that is an angle from `start` to `start + turn`, and crosses between the two."""

    index: int
    turn: float
    start: float
    mean: float


@dataclass(frozen=True, kw_only=True)
class ChunkSpec(Settings):
    length: int
    width: int
    scaling: Literal["standard", "range"]
    anchors: tuple[int, ...] = ()
    """For each dimension, the index in the state that it is relative to, or −1. Or else empty."""
    state: dict[str, int] = field(default_factory=dict)
    """If there are anchors, the width of each key of that state."""
    wraps: tuple[Wrap, ...] = ()

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values["wraps"] = []


@dataclass(frozen=True, kw_only=True)
class SkillsSpec(Settings):
    """All that it takes to rebuild a trained autoencoder."""

    chunk: ChunkSpec
    network: NetworkConfig
    quantizer: QuantizerConfig
    fps: float | None = None


_SMALL = SkillsStage(
    steps=1500,
    batch_size=256,
    lr=1e-2,
    eval_every=500,
    validation=ValidationConfig(max_examples=2048),
)
STAGES = {
    "skills-tiny": replace(
        _SMALL,
        steps=30,
        batch_size=16,
        microbatch_size=8,
        eval_every=15,
        ema=EmaConfig(decay=0.9),
        validation=ValidationConfig(max_examples=16),
        chunk=ChunkConfig(length=8),
        network=NetworkConfig(width=32, dropout=0.1),
        quantizer=QuantizerConfig(levels=(8, 5, 5)),
    ),
    "skills-small": _SMALL,
    "skills-base": SkillsStage(
        epochs=100,
        batch_size=256,
        lr=1e-4,
        eval_every="5ep",
        optimizer=OptimizerConfig(weight_decay=1e-4, clip=100),
        schedule=ScheduleConfig(warmup=0, final=0.1),
        validation=ValidationConfig(max_examples=8192),
        chunk=ChunkConfig(length=32, relative_to=None, scaling="range"),
        network=NetworkConfig(
            architecture="transformer",
            tokens=8,
            width=256,
            encoder_layers=2,
            decoder_layers=4,
            dropout=0.1,
        ),
        quantizer=QuantizerConfig(levels=(8, 5, 5, 5)),
        truncate=0,
        code_noise=0,
    ),
}
_SUMMARIES = {
    "skills-tiny": "Seconds on a CPU, for tests.",
    "skills-small": "Under a minute on a CPU: 16 actions as 2 fine tokens.",
    "skills-base": "QueST's autoencoder, 32 actions as 8 tokens of 1,000, for GPUs.",
}

PRESETS = {
    name: Preset(_SUMMARIES[name], SkillsConfig(**vars(stage))) for name, stage in STAGES.items()
}
