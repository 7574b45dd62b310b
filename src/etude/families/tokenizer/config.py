"""The tokenizer's settings and presets."""

from dataclasses import dataclass, replace
from typing import Literal

from etude.engine.config import (
    EmaConfig,
    OptimizerConfig,
    ScheduleConfig,
    StageConfig,
    ValidationConfig,
)
from etude.families.family import EvaluationOptions, Preset, PresetConfig
from etude.families.tokenizer.spec import (
    ConvNetworkConfig,
    DiscriminatorConfig,
    NetworkConfig,
    PatchNetworkConfig,
    QuantizerConfig,
)
from etude.families.tokenizer.spec import TokenizerSpec as TokenizerSpec
from etude.storage.settings import NotNegative, Positive, Settings, Share


@dataclass(frozen=True, kw_only=True)
class CodebookConfig(Settings):
    """How the codebook of --quantizer.method vq is trained."""

    commitment: NotNegative[float] = 0.25
    """Weight of the squared distance that pulls latents towards their codes."""
    weight: NotNegative[float] = 1.0
    """Weight of the same distance, pulling codes towards their latents."""
    from_data: bool = True
    """Start from the k-means of the first images' latents."""
    decay: float | None = None
    """Keep each code at the running mean of its latents instead, such as with 0.99."""
    revive_below: float = 0.0
    """Move a code to where the error is largest, once its use is below this share of the mean."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("decay", self.decay is None or 0 < self.decay < 1, "between 0 and 1")
        self.require("revive_below", 0 <= self.revive_below < 0.5, "from 0 to below 0.5")
        self.require(
            "revive_below", bool(self.decay or not self.revive_below), "0 without --codebook.decay"
        )


@dataclass(frozen=True, kw_only=True)
class PerceptualConfig(Settings):
    """A loss on the features of a pretrained classifier."""

    kind: Literal["none", "lpips", "resnet18"] = "none"
    """`resnet18` is a cheaper distance of the same form, and is not LPIPS."""
    weight: Positive[float] = 1.0
    """Beside a weight of 1 for the pixel loss."""
    trunk: str | None = None
    """A file, folder or hub id with the classifier. By default that of --init, else timm's."""


@dataclass(frozen=True, kw_only=True)
class AdversarialConfig(Settings):
    """A discriminator's loss. Times are in steps, or if below 1, shares of the budget."""

    weight: NotNegative[float] = 0.0
    """0 trains no discriminator."""
    adaptive: bool = True
    """Make the weight relative: scale the gradient to that of the reconstruction loss first."""
    loss: Literal["hinge", "vanilla"] = "hinge"
    """What the discriminator minimises."""
    start: NotNegative[float] = 0
    """When the autoencoder begins to hear from the discriminator."""
    warmup: NotNegative[float] = 0
    """How long before that the discriminator begins to learn."""
    ramp: NotNegative[float] = 0
    """How long the weight then takes to rise from 0."""
    lr: NotNegative[float] | None = 2e-4
    """The discriminator's peak learning rate. None follows --lr."""


@dataclass(frozen=True, kw_only=True)
class TokenizerStage(StageConfig):
    """What is particular to training a tokenizer."""

    size: int | tuple[int, ...] = 64
    """The height and width that the model works on, or the longer side in the data's proportion."""
    network: NetworkConfig = PatchNetworkConfig()
    quantizer: QuantizerConfig = QuantizerConfig()
    codebook: CodebookConfig = CodebookConfig()
    pixel_loss: Literal["rmse", "l1", "l2"] = "rmse"
    """Each image's root mean squared error follows PSNR best. The reference uses `l1`."""
    perceptual: PerceptualConfig = PerceptualConfig()
    adversarial: AdversarialConfig = AdversarialConfig()
    discriminator: DiscriminatorConfig = DiscriminatorConfig()
    decoder_only: bool = False
    """Leave the encoder and the codes of --init as they are, so that its tokens stay valid."""
    patches: Positive[int] | None = 12
    """Learn from this many patches of each image, mostly those unlike the background. It applies to
    the patch network, when no loss needs whole images."""
    code_noise: NotNegative[float] = 0.02
    """Noise on the codes in training, so that a world model's near misses decode well."""
    colour_jitter: NotNegative[float] = 0.0
    """Augmentation: scale each colour channel by up to this share."""
    flip: bool = False
    """Augmentation: mirror half of the images left to right."""
    crop: Positive[int] | None = None
    """Augmentation: train on random squares with this side. For the conv network."""
    move_scene: Share = 0.0
    """Augmentation, with --patches and --network.no-positions: the share of microbatches to shift,
    mirror and transpose together with the background."""

    def __post_init__(self) -> None:
        super().__post_init__()
        sized = len(self.sides) in (1, 2) and min(self.sides) > 0
        self.require("size", sized, "one or two numbers above 0")

    @property
    def sides(self) -> tuple[int, ...]:
        return (self.size,) if isinstance(self.size, int) else self.size

    def unused(self) -> dict[str, str]:
        is_vq, has_critic = self.quantizer.method == "vq", bool(self.adversarial.weight)
        is_perceptual = self.perceptual.kind != "none"
        by_patch = self.patches and not has_critic and not is_perceptual
        needs = {
            "quantizer.codes": (is_vq, "--quantizer.method vq"),
            "quantizer.levels": (not is_vq, "--quantizer.method fsq"),
            "codebook": (is_vq, "--quantizer.method vq"),
            "adversarial.start": (has_critic, "--adversarial.weight"),
            "perceptual.weight": (is_perceptual, "--perceptual.kind"),
            "move_scene": (by_patch or not self.move_scene, "--patches, and a pixel loss alone"),
        }
        return {name: flag for name, (applies, flag) in needs.items() if not applies}


@dataclass(frozen=True, kw_only=True)
class TokenizerConfig(TokenizerStage, PresetConfig):
    """Train an image tokenizer on every camera of the data."""


@dataclass(frozen=True, kw_only=True)
class ImageMetrics(EvaluationOptions):
    perceptual: Literal["none", "lpips", "resnet18"] = "none"
    """For images: also give this distance between a pretrained network's features."""
    trunk: str | None = None
    """A file, folder or hub id with that network. By default timm's."""


@dataclass(frozen=True, kw_only=True)
class TokenizerImport(Settings):
    size: tuple[int, int] | None = None
    """For a tokenizer or a policy: the height and width to bring images to."""
    pixel_range: Literal["unit", "signed"] | None = None
    """For a tokenizer: pixels from 0 to 1, or from −1 to 1. By default as its code base has it."""


_TINY = TokenizerStage(
    steps=40,
    batch_size=8,
    microbatch_size=4,
    lr=3e-3,
    eval_every=20,
    ema=EmaConfig(decay=0.9),
    validation=ValidationConfig(max_examples=16),
    size=32,
    network=PatchNetworkConfig(width=32, encoder_layers=1, decoder_layers=1, dropout=0.1),
    quantizer=QuantizerConfig(levels=(7,) * 4),
    colour_jitter=0.1,
)
_FAST = TokenizerStage(
    steps=20_000,
    batch_size=64,
    lr=0.01,
    eval_every=2500,
    optimizer=OptimizerConfig(name="muon", betas=(0.9, 0.99), weight_decay=0.05),
    schedule=ScheduleConfig(name="linear"),
    validation=ValidationConfig(metric="psnr", mode="max", max_examples=256),
)
_SMALL_NETWORK = PatchNetworkConfig(
    encoder_width=64, decoder_layers=5, context=1, backdrop="median", positions=False
)
_SMALL = replace(
    _FAST,
    steps=9000,
    eval_every=1000,
    optimizer=replace(_FAST.optimizer, momentum=0.95),
    network=_SMALL_NETWORK,
    patches=10,
    move_scene=0.5,
    quantizer=QuantizerConfig(levels=(16,) * 8),
    code_noise=0,
)
_REFERENCE = TokenizerStage(
    steps=100_000,
    eval_every=5000,
    schedule=ScheduleConfig(name="constant", warmup=0),
    validation=ValidationConfig(max_examples=2048),
    pixel_loss="l1",
    perceptual=PerceptualConfig(kind="lpips"),
    code_noise=0,
)

STAGES = {
    "tokenizer-tiny": _TINY,
    "tokenizer-gan-tiny": replace(
        _TINY,
        steps=16,
        lr=1e-3,
        eval_every=8,
        size=16,
        network=ConvNetworkConfig(
            widths=(8, 8),
            blocks=1,
            middle_attention=True,
            latent_channels=8,
            groups=2,
            pixel_range="signed",
            dropout=0.1,
        ),
        quantizer=QuantizerConfig(method="vq", codes=32, channels=4),
        codebook=CodebookConfig(decay=0.5, revive_below=0.2),
        adversarial=AdversarialConfig(weight=0.2, start=3, warmup=2, ramp=2),
        discriminator=DiscriminatorConfig(width=8, layers=1, norm="group"),
        flip=True,
        crop=8,
    ),
    "tokenizer-demo": replace(
        _FAST,
        steps=2000,
        lr=0.015,
        eval_every=500,
        network=PatchNetworkConfig(width=96, encoder_layers=1),
    ),
    "tokenizer-fine": replace(
        _FAST, steps=5000, lr=0.015, eval_every=1000, quantizer=QuantizerConfig(levels=(15,) * 16)
    ),
    "tokenizer-small": _SMALL,
    "tokenizer-compact": replace(
        _SMALL,
        network=replace(
            _SMALL_NETWORK, encoder_width=96, decoder_layers=4, context=3, encoder_context=2
        ),
        quantizer=QuantizerConfig(method="vq", codes=1024),
        codebook=CodebookConfig(commitment=0.05, decay=0.97, revive_below=0.2),
        move_scene=0.3,
    ),
    "tokenizer-gan": replace(
        _SMALL,
        steps=2000,
        batch_size=16,
        lr=0.01,
        eval_every=250,
        network=replace(_SMALL_NETWORK, decoder_layers=2),
        patches=None,
        move_scene=0,
        adversarial=AdversarialConfig(weight=0.2, start=0.5, warmup=0.1, ramp=0.1, lr=1e-3),
        discriminator=DiscriminatorConfig(width=16, layers=2, norm="group"),
    ),
    "tokenizer-base": replace(
        _REFERENCE,
        batch_size=128,
        microbatch_size=16,
        lr=1e-5,
        optimizer=OptimizerConfig(name="adam", betas=(0.5, 0.9), weight_decay=0, clip=None),
        size=(256, 256),
        network=ConvNetworkConfig(),
        quantizer=QuantizerConfig(method="vq", codes=8192, channels=64, normalize=False),
        codebook=CodebookConfig(commitment=1, weight=0.25, from_data=False),
        adversarial=AdversarialConfig(weight=0.2, lr=None),
    ),
    "tokenizer-iris": replace(
        _REFERENCE,
        batch_size=256,
        microbatch_size=32,
        lr=1e-4,
        optimizer=OptimizerConfig(name="adam", weight_decay=0, clip=10),
        size=(128, 128),
        network=ConvNetworkConfig(
            widths=(128, 128, 128, 256, 256, 512),
            encoder_attention=(4,),
            decoder_attention=(4,),
            middle_attention=True,
            latent_channels=256,
            pixel_range="signed",
        ),
        quantizer=QuantizerConfig(method="vq", codes=512, channels=1024, normalize=False),
        codebook=CodebookConfig(commitment=1, weight=1, from_data=False),
    ),
}
"""Each preset's values, which a world model may also take for its parent."""

_SUMMARIES = {
    "tokenizer-tiny": "Seconds on a CPU, for tests.",
    "tokenizer-gan-tiny": "A VQGAN in seconds on a CPU, for tests.",
    "tokenizer-demo": "Under a minute on a CPU. The parent of world-demo.",
    "tokenizer-fine": "62 bits a token, in a few minutes on a CPU. The parent of world-latent.",
    "tokenizer-small": "32 bits a token, in ten minutes on a CPU.",
    "tokenizer-compact": "1,024 codes for autoregressive models, in twelve minutes on a CPU.",
    "tokenizer-gan": "Whole images and a discriminator, in a few minutes on a CPU.",
    "tokenizer-base": "MUSE's f16 VQGAN with 8,192 codes, to fine-tune with --init. For GPUs.",
    "tokenizer-iris": "IRIS's recipe with 512 codes, for GPUs. The parent of world-base.",
}

PRESETS = {
    name: Preset(_SUMMARIES[name], TokenizerConfig(**vars(stage))) for name, stage in STAGES.items()
}
