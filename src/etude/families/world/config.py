"""The world model's settings and presets."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from etude.data.read_config import ReadConfig, RenameConfig
from etude.engine.config import EmaConfig, OptimizerConfig, ScheduleConfig, ValidationConfig
from etude.families.family import Preset, PresetConfig
from etude.families.tokenizer.config import STAGES, TokenizerImport, TokenizerSpec, TokenizerStage
from etude.families.world.dynamics.config import (
    AutoregressiveConfig,
    DynamicsConfig,
    RegressionConfig,
    SpritesConfig,
    split_network,
)
from etude.storage.settings import NotNegative, Positive, Settings, Share, free

PROMPT = 2
"""True frames that a scored clip starts with. Two show how things move."""
HORIZON = 8
"""Imagined frames that are scored."""

Head = Literal["state", "reward", "success", "reward_sign", "end"]
REFERENCE_HEADS: tuple[Head, ...] = ("reward_sign", "end")
"""IRIS has these whatever the data, so data without their labels is no mistake."""
TOKEN_SETTINGS = ("tokenizer", "parent", "keep_detail", "corruption")


def shrunk(size: tuple[int, int], scale: float) -> tuple[int, int]:
    """It never grows."""
    height, width = (math.ceil(side * min(scale, 1) - 1e-6) for side in size)
    return height, width


@dataclass(frozen=True, kw_only=True)
class ParentConfig(TokenizerStage):
    """The tokenizer to train first, unless --tokenizer names one."""

    preset: str = "tokenizer-fine"
    """The preset that gives every value not stated."""


def _parent(preset: str) -> ParentConfig:
    return ParentConfig(preset=preset, **vars(STAGES[preset]))


@dataclass(frozen=True, kw_only=True)
class WorldConfig(PresetConfig):
    """Train a model that predicts what cameras will see, given the actions."""

    tokenizer: str | None = free(None)
    """A trained tokenizer, for a network that needs one. Without it, one is trained first into
    RUN/tokenizer."""
    parent: ParentConfig = _parent("tokenizer-fine")
    network: DynamicsConfig = RegressionConfig()
    cameras: tuple[str, ...] = ()
    """The cameras to imagine, or `all`. By default those of --read.cameras, or else the first."""
    stride: Positive[int] = 1
    """Steps of the data from one frame to the next. The model is given all actions in between."""
    heads: tuple[Head, ...] = ()
    """What to predict besides frames. `reward` is the number, and `reward_sign` −1, 0 or 1."""
    judge: bool = True
    """If the data says which episodes succeeded, also train the success classifier that `etude
    rank` needs. It changes no imagined frame."""
    labels: tuple[str, ...] = free(())
    """CSV files with the columns `episode` and `success`: one for each of --data and then of
    --val-data, or `none`."""
    success_reward: float | None = None
    """Count a step as a success if its reward is at least this."""
    keep_detail: bool = True
    """Wherever nothing is predicted to move, show the prompt's own pixels, not decoded ones."""
    unroll: Positive[int] = 4
    """Frames imagined in a row for each example, so that it meets its own errors. Sprites go past
    32 only at every fourth step."""
    grow_unroll: bool = True
    """Go from one frame to --unroll as training goes on."""
    corruption: Share = 0.0
    """Against drift. Regression: noise on the codes that an example starts from. Autoregressive:
    the largest share of input tokens that are replaced at random."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("success_reward", math.isfinite(self.success_reward or 0), "a finite number")
        for name in ("cameras", "heads"):
            values = getattr(self, name)
            self.require(name, len(set(values)) == len(values), "free of repeats")

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        super().migrate(values, version)
        if version < 2:
            values |= {"judge": False, "labels": [], "success_reward": None} | values
            values["network"] = split_network(values["network"])

    def unused(self) -> dict[str, str]:
        unused = super().unused()
        if not self.network.unrolls:
            unused |= dict.fromkeys(["unroll", "grow_unroll"], "sprites, or latent regression")
        if not self.uses_parent:
            unused |= dict.fromkeys(TOKEN_SETTINGS, "a network over tokens, as world-latent has")
        if not (self.judge or "success" in self.heads):
            unused |= dict.fromkeys(["labels", "success_reward"], "--judge, or --heads success")
        return unused

    @property
    def uses_parent(self) -> bool:
        return self.network.uses_tokens

    @property
    def files(self) -> tuple[str, ...]:
        return ("labels",)


@dataclass(frozen=True, kw_only=True)
class ActionSpace(Settings):
    discrete: bool
    size: int
    """The number of classes, or else the width of an action."""

    def __str__(self) -> str:
        return f"integers from 0 to {self.size - 1}" if self.discrete else f"{self.size} wide"

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.discrete else (self.size,)


@dataclass(frozen=True, kw_only=True)
class SuccessSpec(Settings):
    """What says which steps succeeded, in place of the data's own flags."""

    labels: dict[str, dict[str, bool]] = field(default_factory=dict)
    """From --labels: by a data set's fingerprint, and then by episode."""
    reward: float | None = None
    """The least reward of a step that succeeded."""


@dataclass(frozen=True, kw_only=True)
class ClassifierSpec(Settings):
    state: dict[str, int] = field(default_factory=dict)
    """The width of each key of the state that it follows."""


@dataclass(frozen=True, kw_only=True)
class ViewSpec(Settings):
    size: tuple[int, int]
    """The height and width at which a camera is scored."""
    source: tuple[int, int]
    """Those in the training data."""


@dataclass(frozen=True, kw_only=True)
class WorldSpec(Settings):
    """All that it takes to rebuild a trained world model."""

    tokenizer: TokenizerSpec | None
    network: DynamicsConfig
    actions: ActionSpace
    cameras: tuple[str, ...]
    views: tuple[ViewSpec, ...] = ()
    """For each camera, if there is no tokenizer."""
    robot_state: dict[str, int] = field(default_factory=dict)
    """The width of each key of the state that the network itself reads and predicts."""
    stride: int = 1
    fps: float | None = None
    """Of the data's steps, not of the imagined frames."""
    heads: tuple[Head, ...] = ()
    unlabelled_heads: tuple[Head, ...] = ()
    """Those of `heads` that the data had no labels for. They are stored, but never used."""
    state: dict[str, int] = field(default_factory=dict)
    """The width of each key that the state head predicts."""
    judge: ClassifierSpec | None = None
    success: SuccessSpec = SuccessSpec()
    keep_detail: bool = False
    read: ReadConfig = ReadConfig()
    """How the training data was read."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values |= {"judge": None, "success": {"marks": {}, "reward": None}} | values
            values["success"]["labels"] = values["success"].pop("marks")
            values["network"] = split_network(values["network"])
        if version < 3:
            values |= {"views": [], "robot_state": {}}

    @property
    def sizes(self) -> list[tuple[int, int]]:
        if self.tokenizer:
            return [self.tokenizer.image_size] * len(self.cameras)
        return [view.size for view in self.views]

    @property
    def training_sizes(self) -> list[tuple[int, int]]:
        return [self.network.training_size(size) for size in self.sizes]

    def source_sizes(self, longest: float = math.inf) -> dict[str, tuple[int, int]]:
        """Each camera's in the training data, shrunk until no side is over `longest`."""
        own = [self.tokenizer.source_size] * len(self.cameras) if self.tokenizer else []
        sources = zip(self.cameras, own or [view.source for view in self.views], strict=True)
        return {key: shrunk(size, longest / max(size)) for key, size in sources}

    @property
    def trained_heads(self) -> tuple[Head, ...]:
        return tuple(head for head in self.heads if head not in self.unlabelled_heads)

    @property
    def followed_state(self) -> dict[str, int]:
        """The width of each key of the state that a policy can be shown."""
        return self.robot_state or (self.judge.state if self.judge else self.state)


@dataclass(frozen=True, kw_only=True)
class WorldImport(TokenizerImport):
    tokenizer: str | None = None
    """For a world model that comes without one: its tokenizer, already imported."""
    heads: Positive[int] | None = None
    """The number of attention heads, which weights do not show, if it is not the usual one."""


@dataclass(frozen=True, kw_only=True)
class DreamConfig(Settings):
    data: tuple[str, ...] = ()
    """Data to take the clips from. By default the episodes that the run held out."""
    held_out: bool = False
    """--data is where the run's own data lies now. Use only its held-out episodes."""
    read: RenameConfig = RenameConfig()
    clips: Positive[int] = 4
    """How many episodes to show side by side."""
    steps: Positive[int] = 40
    """How many frames to imagine."""
    actions: Path | None = None
    """Take these actions instead, all of them, from each episode's first frame: CSV, JSON, .npy or
    parquet, with one action a row."""
    temperature: NotNegative[float] = 0.0
    """Above 0, an autoregressive model samples."""
    top_k: Positive[int] | None = None
    """Sample from only this many of the likeliest tokens."""
    seed: NotNegative[int] = 0
    """Decides the samples."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""
    out: Path | None = None
    """The video to write: .mp4, .webm or .gif."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_video("out")


_LATENT_TINY = WorldConfig(
    steps=40,
    batch_size=8,
    microbatch_size=4,
    lr=3e-3,
    eval_every=20,
    ema=EmaConfig(decay=0.9),
    validation=ValidationConfig(max_examples=8),
    parent=_parent("tokenizer-tiny"),
    network=RegressionConfig(width=32, layers=2, dropout=0.1),
    unroll=2,
    corruption=0.02,
)
_TOKENS_TINY = replace(
    _LATENT_TINY,
    network=AutoregressiveConfig(width=32, layers=1, dropout=0.1, context=4),
    heads=REFERENCE_HEADS,
    corruption=0.1,
)
_LATENT = WorldConfig(
    steps=9000,
    batch_size=16,
    lr=0.005,
    eval_every=1000,
    optimizer=OptimizerConfig(
        name="muon", betas=(0.9, 0.99), weight_decay=0.1, lr_multipliers={"reach": 4}
    ),
    schedule=ScheduleConfig(name="linear"),
    validation=ValidationConfig(metric="psnr", mode="max", max_examples=96),
    network=RegressionConfig(width=96),
)
_DEMO = replace(
    _LATENT,
    steps=2500,
    lr=0.01,
    eval_every=500,
    network=RegressionConfig(),
    parent=_parent("tokenizer-demo"),
)
_SMALL = WorldConfig(
    steps=5000,
    batch_size=16,
    lr=0.005,
    eval_every=1000,
    optimizer=OptimizerConfig(name="muon", betas=(0.9, 0.99), weight_decay=0.1),
    schedule=ScheduleConfig(name="linear", warmup=20),
    validation=ValidationConfig(metric="psnr", mode="max", max_examples=48),
    network=SpritesConfig(),
    keep_detail=False,
    unroll=128,
)
_LARGE = replace(
    _SMALL,
    steps=40_000,
    batch_size=32,
    lr=0.002,
    eval_every=2000,
    validation=replace(_SMALL.validation, max_examples=512),
    network=SpritesConfig(width=384, layers=4, dropout=0.1, sprites=8, channels=96, resolution=128),
)
_TINY = replace(
    _LATENT_TINY,
    network=SpritesConfig(width=32, layers=1, dropout=0.1, sprites=3, channels=8, resolution=16),
    keep_detail=False,
    corruption=0,
)
_BASE = WorldConfig(
    steps=115_000,
    batch_size=64,
    lr=1e-4,
    eval_every=2000,
    optimizer=OptimizerConfig(weight_decay=0.01, clip=10),
    schedule=ScheduleConfig(name="constant", warmup=0),
    validation=ValidationConfig(max_examples=2048),
    parent=_parent("tokenizer-iris"),
    network=AutoregressiveConfig(width=256, layers=10, dropout=0.1),
    heads=REFERENCE_HEADS,
    keep_detail=False,
)

PRESETS = {
    "world-tiny": Preset("Seconds on a CPU, for tests.", _TINY),
    "world-small": Preset("About an hour on a CPU, for fixed and wrist cameras.", _SMALL),
    "world-large": Preset("The same, wider and finer, for one GPU.", _LARGE),
    "world-demo": Preset("A few minutes on a CPU. Enough for the push task.", _DEMO),
    "world-latent-tiny": Preset("Seconds on a CPU, tokenizer included, for tests.", _LATENT_TINY),
    "world-latent": Preset("Latent regression, for a scene that hardly varies.", _LATENT),
    "world-tokens-tiny": Preset("Seconds on a CPU, autoregressive, for tests.", _TOKENS_TINY),
    "world-base": Preset("IRIS's transformer over 512 codes, for GPUs.", _BASE),
}
OVER_TOKENS = {"world-tiny": _LATENT_TINY, "world-small": _LATENT, "world-large": _LATENT}
"""What each preset of sprites becomes, if a run is given a tokenizer or the settings for one."""
