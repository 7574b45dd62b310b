"""The image encoders' settings. Each builds its own, and imports torch only then."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from etude.storage.settings import NotNegative, Positive, Settings

if TYPE_CHECKING:
    from etude.nn.vision.encoder import ImageEncoder


@dataclass(frozen=True, kw_only=True)
class EncoderConfig(Settings):
    keeps_shared = False  # A convolution's width says nothing of a pretrained transformer's.

    architecture: str
    """The image encoder. `keypoints` and the smaller `patches` suit a CPU; `resnet`, QueST's, and
    `dinov2` need a GPU."""

    def build(self, size: tuple[int, int]) -> "ImageEncoder":
        """For images of this height and width."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class KeypointConfig(EncoderConfig):
    architecture: Literal["keypoints"] = "keypoints"
    width: Positive[int] = 32
    """Channels of the feature map, which has a cell for every 8×8 pixels."""
    layers: Positive[int] = 1
    """Residual convolutions. Each lets a cell see 8 pixels further."""
    keypoints: Positive[int] = 32
    """Image positions that the spatial softmax gives."""
    whiten: bool = True
    """Decorrelate the colours first, so that a small object of a rare colour stands out."""
    subtract_background: bool = True
    """Take most of the camera's median image away first, so that whatever moves stands out."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 3:
            values["whiten"] = False
        if version < 4:
            values["subtract_background"] = False

    def build(self, size: tuple[int, int]) -> "ImageEncoder":
        from etude.nn.vision.convolutional import KeypointEncoder

        return KeypointEncoder(
            size, self.width, self.layers, self.keypoints, self.whiten, self.subtract_background
        )


@dataclass(frozen=True, kw_only=True)
class PatchConfig(EncoderConfig):
    architecture: Literal["patches"] = "patches"

    def build(self, size: tuple[int, int]) -> "ImageEncoder":
        from etude.nn.vision.convolutional import PatchEncoder

        return PatchEncoder()


@dataclass(frozen=True, kw_only=True)
class ResNetConfig(EncoderConfig):
    architecture: Literal["resnet"] = "resnet"

    def build(self, size: tuple[int, int]) -> "ImageEncoder":
        from etude.nn.vision.convolutional import ResNetEncoder

        return ResNetEncoder()


@dataclass(frozen=True, kw_only=True)
class Dinov2Config(EncoderConfig):
    architecture: Literal["dinov2"] = "dinov2"
    name: str | None = "facebook/dinov2-small"
    """The hub id or folder of its starting weights, which the other settings must describe."""
    width: Positive[int] = 384
    layers: Positive[int] = 8
    """How many of its layers to run."""
    attention_heads: Positive[int] = 6
    registers: NotNegative[int] = 0
    positions: Positive[int] = 37
    """The side of the grid that its position table was learnt for."""
    expansion: Positive[int] = 4
    gated: bool = False
    """Whether its MLPs are SwiGLU, as the giant model's are."""

    def __post_init__(self) -> None:
        super().__post_init__()
        divides = self.width % self.attention_heads == 0
        self.require("attention_heads", divides, f"a divisor of the width, {self.width}")

    def build(self, size: tuple[int, int]) -> "ImageEncoder":
        from etude.nn.vision.dinov2 import Dinov2

        return Dinov2(size, vars(self))
