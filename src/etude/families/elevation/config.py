"""The elevation estimator's settings and presets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from etude.engine.config import EmaConfig, OptimizerConfig, ScheduleConfig, ValidationConfig
from etude.families.family import Preset, PresetConfig
from etude.nn.vision.config import Dinov2Config
from etude.storage.settings import BelowOne, NotNegative, Positive, Settings, free

PATCH = 14
"""The side of DINOv2's patches, in pixels."""
COVERAGE = 0.9
"""The share of true elevations that the intervals are to hold."""
UNTRAINED = "none"
"""In place of a backbone's name: a very small one, with random weights."""

Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
Style = Literal["photo", "plain"]


@dataclass(frozen=True, kw_only=True)
class BackboneConfig(Settings):
    """The network that looks at the image."""

    name: str = "facebook/dinov2-small"
    """A DINOv2, with or without registers: a hub id or a folder. `none` is a tiny random one."""
    layers: Positive[int] | None = 9
    """How many of its layers to run, or None for all. The middle ones know most about shape."""
    fine_tune: bool = False
    """Train it too. Otherwise it is frozen, and each image's features are computed once."""
    lr_factor: NotNegative[float] = 0.1
    """When fine-tuning: its learning rate, as a share of --lr."""


@dataclass(frozen=True, kw_only=True)
class HeadConfig(Settings):
    """The network that turns the backbone's features into an angle."""

    kind: Literal["patches", "distribution", "reference"] = "patches"
    """`patches` attends to the object's patches, and answers with a smooth distribution's median.
    `distribution` does so from the class token and a grid of averaged patches, and needs a cut-out.
    `reference` is ElevEst's: the likeliest bin and an offset, from the class token."""
    range: tuple[float, float] = (-90, 90)
    """The lowest and the highest answer, in degrees above the horizontal."""
    bins: int = 90
    """Equal parts of the range."""
    blur: Positive[float] = 3.0
    """The standard deviation of a target, in degrees."""
    grid: Positive[int] = 4
    """Patches are averaged into this many cells each way."""
    width: int = 256
    """Size of the hidden vectors."""
    dropout: BelowOne = 0.25
    """Share of the features and of the hidden values dropped in training."""
    offset_weight: NotNegative[float] = 1.0
    """The weight of the offset's squared error, in degrees."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("bins", self.bins >= 2, "at least 2")
        self.require("width", self.width >= 8, "at least 8")
        low, high = self.range
        self.require("range", -90 <= low < high <= 90, "in rising order, from -90 to 90")

    def unused(self) -> dict[str, str]:
        smooth = ("patches", "distribution")
        kinds = dict.fromkeys(("blur", "width", "dropout"), smooth)
        kinds_of = {**kinds, "grid": ("distribution",), "offset_weight": ("reference",)}
        return {
            name: f"--head.kind {' or '.join(own)}"
            for name, own in kinds_of.items()
            if self.kind not in own
        }


@dataclass(frozen=True, kw_only=True)
class ElevationConfig(PresetConfig):
    """Train a model that tells from one image how far above the horizontal the camera sits."""

    backbone: BackboneConfig = BackboneConfig()
    head: HeadConfig = HeadConfig()
    size: int = 140
    """The side of the square that images are brought to: a multiple of 14."""
    trim: bool = True
    """Cut away white margins, so that every object fills that square."""
    augment: bool = True
    """When fine-tuning: mirror, shrink, shift and recolour the images."""
    built_in_views: NotNegative[int] = 0
    """Also train on so many views of built-in objects, over the data's range of elevations."""
    built_in_style: Style = "photo"
    """How those are drawn, as in `etude collect views --style`."""
    calibration_fraction: float = 0.15
    """The share of the training objects that is set aside to fit the intervals. 0 is allowed."""
    bad_samples: Literal["stop", "skip"] = free("skip")
    """`skip` replaces each unreadable view with another, and counts them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_whole_patches(self, self.size)
        fraction = self.calibration_fraction
        self.require("calibration_fraction", 0 <= fraction < 1, "from 0 to below 1")

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        super().migrate(values, version)
        if version < 3:
            values["built_in_style"] = "plain"


@dataclass(frozen=True, kw_only=True)
class ElevationSpec(Settings):
    """All that it takes to rebuild a trained estimator."""

    backbone: Dinov2Config
    head: HeadConfig
    size: int
    trim: bool
    frozen: bool
    """Whether training left the backbone alone, so that its features are worth caching."""
    finds: bool = False
    """Whether its head has learnt to find the object, and to tell when there is no single one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_whole_patches(self, self.size)

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values["backbone"]["architecture"] = "dinov2"
        if version < 3:
            values["finds"] = False


def _require_whole_patches(settings: Settings, size: int) -> None:
    settings.require("size", size > 0 and size % PATCH == 0, f"a multiple of {PATCH}")


@dataclass(frozen=True, kw_only=True)
class ViewsConfig(Settings):
    """Render objects from known elevations, as images with a CSV of their angles."""

    out: Path
    """The folder to create."""
    meshes: Path | None = None
    """An OBJ, GLB, glTF, STL or PLY file, or a folder of them. By default built-in objects."""
    count: Positive[int] = 2400
    """Views in all, shared evenly among the objects."""
    style: Style = "photo"
    """`photo` has materials, shadows, backgrounds, imperfect masks and a camera's flaws. `plain` is
    a clean cut-out under simple lights, and has only the simplest of the built-in objects."""
    up: Axis | None = None
    """The meshes' upward axis, as in --up y or --up=-y. By default y for GLB and glTF, else z."""
    together: tuple[str, ...] = ()
    """Patterns such as '*_cups'. Objects that fit one are never split between training and test."""
    elevations: tuple[float, float] = (-30, 90)
    """The lowest and the highest camera, in degrees above the horizontal."""
    size: int = 224
    """The side of an image, in pixels."""
    seed: NotNegative[int] = 0
    """Decides the angles, lights and colours, and the built-in objects."""
    threads: Positive[int] | None = None
    """Objects rendered at once. By default one for each core, up to 4."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("size", 16 <= self.size <= 4096, "from 16 to 4096")
        low, high = self.elevations
        self.require("elevations", -90 <= low <= high <= 90, "in rising order, from -90 to 90")
        self.require("up", self.up is None or self.meshes is not None, "left out without --meshes")


@dataclass(frozen=True, kw_only=True)
class ElevationImport(Settings):
    backbone: str | None = None
    """For an elevation estimator that comes as heads alone: the DINOv2 that they read."""
    heads: Positive[int] | None = None
    """The number of attention heads, which weights do not show, if it is not the usual one."""


_TINY = ElevationConfig(
    steps=40,
    batch_size=8,
    microbatch_size=4,
    lr=3e-3,
    eval_every=20,
    backbone=BackboneConfig(name=UNTRAINED, layers=None),
    head=HeadConfig(width=32),
    size=56,
    built_in_views=8,
)
_FINETUNE_TINY = replace(
    _TINY,
    steps=20,
    microbatch_size=2,  # So that even two processes accumulate.
    eval_every=10,
    ema=EmaConfig(decay=0.9),
    backbone=replace(_TINY.backbone, fine_tune=True),
    head=HeadConfig(kind="distribution", width=32, grid=2, dropout=0.2),
    built_in_views=0,
)
_SMALL = ElevationConfig(
    epochs=8,
    batch_size=64,
    lr=3e-3,
    eval_every="4ep",
    save_every=2000,
    optimizer=OptimizerConfig(betas=(0.9, 0.99), weight_decay=0.1),
    schedule=ScheduleConfig(name="linear"),
    validation=ValidationConfig(metric="error"),
    built_in_views=15_000,
)
_BASE = ElevationConfig(
    steps=62_160,  # 30 passes over 265,232 objects, at 8 views of each.
    batch_size=1024,
    microbatch_size=128,
    lr=1e-4,
    eval_every=1000,
    save_every=2000,
    optimizer=OptimizerConfig(betas=(0.9, 0.95), weight_decay=0.05),
    schedule=ScheduleConfig(warmup=1000),
    val_fraction=0.01,  # Of G-Objaverse that is 95,000 views, and each validation scores them all.
    validation=ValidationConfig(metric="error"),
    backbone=BackboneConfig(
        name="facebook/dinov2-with-registers-base", layers=None, fine_tune=True
    ),
    head=HeadConfig(kind="reference", range=(-10, 40), bins=25),
    size=224,
    trim=False,
    augment=False,
    calibration_fraction=0.01,
)
_FINETUNE = replace(
    _BASE,
    ema=EmaConfig(decay=0.999),
    head=HeadConfig(kind="distribution", width=512, dropout=0.2),
    trim=True,
    augment=True,
)

PRESETS = {
    "elevation-tiny": Preset("Seconds on a CPU and no download, for tests.", _TINY),
    "elevation-finetune-tiny": Preset("The same, training the backbone too.", _FINETUNE_TINY),
    "elevation-small": Preset(
        "For photographs: half an hour on one core, over a frozen DINOv2.", _SMALL
    ),
    "elevation-base": Preset("ElevEst: a fine-tuned ViT-B, -10° to 40°, for GPUs.", _BASE),
    "elevation-finetune": Preset("The same ViT-B over the whole range, with EMA.", _FINETUNE),
}
