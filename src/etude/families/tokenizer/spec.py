"""The shape of a tokenizer: all that its folder holds besides the weights."""

import math
from dataclasses import dataclass
from typing import Literal

from etude.storage.settings import BelowOne, NotNegative, Positive, Settings

LONGEST_SIDE = 8192


@dataclass(frozen=True, kw_only=True)
class PatchNetworkConfig(Settings):
    """A fast network of square patches."""

    architecture: Literal["patch"] = "patch"
    """Tells a saved model which network to build. The preset decides."""
    stride: Positive[int] = 8
    """Pixels along the side of a patch. Each patch becomes one token."""
    width: Positive[int] = 128
    """Size of the hidden vectors."""
    encoder_width: Positive[int] | None = None
    """The same for the encoder, if it differs."""
    encoder_layers: Positive[int] = 2
    """Residual layers before the quantiser."""
    decoder_layers: Positive[int] = 2
    """Residual layers after it."""
    context: NotNegative[int] = 0
    """How many rings of neighbouring codes a patch is decoded from, besides its own."""
    encoder_context: NotNegative[int] = 0
    """How many rings of neighbours a token may describe. With 0 it depends on its patch alone."""
    backdrop: Literal["mean", "median"] = "mean"
    """The image that is subtracted first. A still background equals its median exactly."""
    positions: bool = True
    """Tell the decoder where each patch lies. Otherwise, what the backdrop shows there."""
    dropout: BelowOne = 0.0
    """Share of each layer's output dropped in training."""


@dataclass(frozen=True, kw_only=True)
class ConvNetworkConfig(Settings):
    """VQGAN's convolutional network. The defaults are MUSE's f16 model."""

    architecture: Literal["conv"] = "conv"
    """Tells a saved model which network to build. The preset decides."""
    widths: tuple[int, ...] = (128, 256, 256, 512, 768)
    """Channels of each level. Each but the last halves the resolution."""
    stem: Positive[int] | None = None
    """Channels of the first convolution. By default the first level's."""
    blocks: Positive[int] = 2
    """Residual blocks in each level of the encoder. The decoder has one more."""
    encoder_attention: tuple[int, ...] = ()
    """The levels, from 0 at full resolution, in which attention follows each block."""
    decoder_attention: tuple[int, ...] = ()
    """The same for the decoder."""
    middle_attention: bool = False
    """Attention between the two blocks on either side of the quantiser."""
    latent_channels: Positive[int] = 64
    """Channels just before and just after the projection to codes."""
    groups: Positive[int] = 32
    """Of every GroupNorm."""
    resample_conv: bool = True
    """Change resolution with a convolution, rather than by averaging and repeating."""
    pixel_range: Literal["unit", "signed"] = "unit"
    """Whether the network and its losses see pixels from 0 to 1, or from −1 to 1."""
    dropout: BelowOne = 0.0
    """Share of each block's hidden values dropped in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("widths", min(self.widths, default=0) > 0, "numbers above 0")
        divides = all(width % self.groups == 0 for width in (*self.widths, self.stem or 0))
        self.require("groups", divides, f"a divisor of the stem and of the widths {self.widths}")
        for name in ("encoder_attention", "decoder_attention"):
            exist = set(getattr(self, name)) <= set(range(len(self.widths)))
            self.require(name, exist, f"levels from 0 to {len(self.widths) - 1}")

    @property
    def stride(self) -> int:
        return 2 ** (len(self.widths) - 1)


NetworkConfig = PatchNetworkConfig | ConvNetworkConfig


@dataclass(frozen=True, kw_only=True)
class QuantizerConfig(Settings):
    """How latents become tokens."""

    method: Literal["fsq", "vq"] = "fsq"
    """`fsq` rounds each channel to one of a few levels; `vq` looks for the nearest in a table."""
    levels: tuple[int, ...] = (15,) * 8
    """For fsq: the levels of each channel. Their product is the number of possible tokens."""
    codes: Positive[int] = 1024
    """For vq: the number of possible tokens."""
    channels: Positive[int] = 8
    """For vq: the size of a code."""
    normalize: bool = True
    """For vq: put latents and codes on the unit sphere."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("levels", min(self.levels, default=0) >= 2, "numbers of at least 2")
        self.require("levels", math.prod(self.levels) < 2**63, "of a product below 2^63")

    @property
    def vocabulary(self) -> int:
        return math.prod(self.levels) if self.method == "fsq" else self.codes


@dataclass(frozen=True, kw_only=True)
class DiscriminatorConfig(Settings):
    """The network that tells reconstructions from real images, if --adversarial.weight is set."""

    width: Positive[int] = 64
    """Channels of the first layer. They double with each further one, up to three times."""
    layers: Positive[int] = 3
    """How often the resolution is halved."""
    norm: Literal["batch", "group"] = "batch"
    """`batch` is the reference's, and keeps statistics that depend on the number of processes."""

    @property
    def smallest(self) -> int:
        """The shortest side that an image may have."""
        return 3 * 2**self.layers


@dataclass(frozen=True, kw_only=True)
class TokenizerSpec(Settings):
    """All that it takes to rebuild a trained tokenizer."""

    network: NetworkConfig
    quantizer: QuantizerConfig
    image_size: tuple[int, int]
    """The height and width that the network works on."""
    source_size: tuple[int, int]
    """The height and width of the training data, which `decode` returns to."""
    resizes: bool = True
    """False for an imported model, whose `encode` and `decode` keep the size they are given."""
    discriminator: DiscriminatorConfig | None = None
    """Kept only so that training can continue."""

    def __post_init__(self) -> None:
        super().__post_init__()
        stride = self.network.stride
        fits = all(0 < side <= LONGEST_SIDE and side % stride == 0 for side in self.image_size)
        self.require("image_size", fits, f"multiples of the stride, {stride}, to {LONGEST_SIDE}")
