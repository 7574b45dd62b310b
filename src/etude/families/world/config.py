"""The world model's settings and presets."""

from dataclasses import dataclass, replace
from typing import Literal

from etude.engine.config import EmaConfig, OptimizerConfig, ScheduleConfig, ValidationConfig
from etude.families.family import Family, Preset, PresetConfig
from etude.families.tokenizer.config import STAGES, TokenizerSpec, TokenizerStage
from etude.storage.settings import Settings, free

PROMPT = 2
"""True frames that a training or evaluation clip starts with. Two show how things move."""
HORIZON = 8
"""Imagined frames that are scored."""


@dataclass(frozen=True, kw_only=True)
class OnePassConfig(Settings):
    """A network that predicts all codes of the next frame at once."""

    architecture: Literal["one-pass"] = "one-pass"
    """Tells a saved model which network to build."""
    width: int = 64
    """Size of the hidden vectors."""
    layers: int = 3
    """Each lets a token see one token further."""
    dropout: float = 0.0
    """Share of each layer's output dropped in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("width", "layers")
        self.require("dropout", 0 <= self.dropout < 1, "from 0 to below 1")


@dataclass(frozen=True, kw_only=True)
class ParentConfig(TokenizerStage):
    """The tokenizer to train first, unless --tokenizer names one."""

    preset: str = "tokenizer-fine"
    """The preset that gives every value not stated."""


def _parent(preset: str) -> ParentConfig:
    return ParentConfig(preset=preset, **vars(STAGES[preset]))


@dataclass(frozen=True, kw_only=True)
class WorldConfig(PresetConfig):
    """Train a world model on the data's first camera and its actions."""

    tokenizer: str | None = free(None)
    """A trained tokenizer. Without it, one is trained first into RUN/tokenizer."""
    parent: ParentConfig = _parent("tokenizer-fine")
    network: OnePassConfig = OnePassConfig()
    unroll: int = 4
    """Frames imagined in a row for each example, so that the model meets its own errors."""
    unroll_every: int = 0
    """Start from one imagined frame, and add one after each this many steps. 0 starts with all."""
    code_noise: float = 0.0
    """Augmentation: noise on the codes of the true frames that an example starts from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("unroll")
        self.require_not_negative("unroll_every", "code_noise")


@dataclass(frozen=True, kw_only=True)
class ActionSpace(Settings):
    discrete: bool
    size: int
    """The number of classes, or else the width of an action."""

    def __str__(self) -> str:
        return f"integers from 0 to {self.size - 1}" if self.discrete else f"{self.size} wide"


@dataclass(frozen=True, kw_only=True)
class WorldSpec(Settings):
    """All that it takes to rebuild a trained world model."""

    tokenizer: TokenizerSpec
    network: OnePassConfig
    actions: ActionSpace
    camera: str
    fps: float | None


_TINY = WorldConfig(
    steps=40,
    batch_size=8,
    microbatch_size=4,
    lr=3e-3,
    eval_every=20,
    ema=EmaConfig(decay=0.9),
    validation=ValidationConfig(max_examples=8),
    parent=_parent("tokenizer-tiny"),
    network=OnePassConfig(width=32, layers=2, dropout=0.1),
    unroll=2,
    code_noise=0.02,
)
_SMALL = WorldConfig(
    steps=8000,
    batch_size=16,
    lr=0.02,
    eval_every=1000,
    optimizer=OptimizerConfig(name="muon", betas=(0.9, 0.99), weight_decay=0.05),
    schedule=ScheduleConfig(name="linear"),
    validation=ValidationConfig(metric="psnr", mode="max", max_examples=96),
    unroll_every=2000,
)
_DEMO = replace(
    _SMALL, steps=2500, eval_every=500, unroll_every=600, parent=_parent("tokenizer-demo")
)

FAMILY = Family(
    kind="world",
    parent="tokenizer",
    uses=("cameras", "actions"),
    presets={
        "world-tiny": Preset("Seconds on a CPU, for tests.", _TINY),
        "world-demo": Preset("Three minutes on a CPU. Enough for the push task.", _DEMO),
        "world-small": Preset("A quarter of an hour on a CPU, tokenizer included.", _SMALL),
    },
)
