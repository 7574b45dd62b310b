"""The settings of each network that predicts frames."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from etude.errors import ConfigError
from etude.storage.settings import BelowOne, Positive, Settings

if TYPE_CHECKING:
    from etude.families.tokenizer.model import Tokenizer
    from etude.families.world.config import WorldSpec
    from etude.families.world.dynamics.base import Dynamics

CELL = 4
"""Pixels on the side of a patch, for a network without a tokenizer."""


@dataclass(frozen=True, kw_only=True)
class DynamicsConfig(Settings):
    """The network that predicts the next frame."""

    unrolls: ClassVar[bool] = False
    """Whether it trains through its own predictions."""
    uses_tokens: ClassVar[bool] = True

    architecture: str
    """`sprites` moves layers of the last true frame. Over a tokenizer, `regression` predicts all of
    a frame's codes at once, and `autoregressive` is IRIS's transformer, which can sample."""
    width: Positive[int] = 64
    """Size of the hidden vectors."""
    layers: Positive[int] = 3
    """Residual layers."""
    dropout: BelowOne = 0.0
    """Share of each layer's output dropped in training."""

    @property
    def needs_first_frame(self) -> bool:
        return False

    def check_vocabulary(self, vocabulary: int) -> None:
        """Refuse a tokenizer with so many tokens, if need be."""

    def training_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Of frames that are imagined in this size."""
        return size

    def build(self, spec: "WorldSpec", tokenizer: "Tokenizer") -> "Dynamics":
        """It imports the network only now, so that `--help` does not wait for torch."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class SpritesConfig(DynamicsConfig):
    unrolls, uses_tokens = True, False

    architecture: Literal["sprites"] = "sprites"
    width: Positive[int] = 128
    layers: Positive[int] = 2
    sprites: int = 5
    """Parts of each camera's view that can move on their own, the background included."""
    channels: Positive[int] = 32
    """Of the networks that cut a frame into sprites and paint over them."""
    resolution: int = 64
    """Those see frames with this longer side, and learn from such. Sprites keep every pixel."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("sprites", 2 <= self.sprites <= 32, "from 2 to 32")
        self.require("resolution", 2 * CELL <= self.resolution <= 512, f"from {2 * CELL} to 512")

    @property
    def needs_first_frame(self) -> bool:
        return True

    def training_size(self, size: tuple[int, int]) -> tuple[int, int]:
        scale = min(1, self.resolution / max(size))
        height, width = (CELL * max(round(side * scale / CELL), 2) for side in size)
        return height, width

    def build(self, spec: "WorldSpec", tokenizer: "Tokenizer") -> "Dynamics":
        from etude.families.world.dynamics.sprites.network import SpriteDynamics

        return SpriteDynamics(self, spec)


@dataclass(frozen=True, kw_only=True)
class RegressionConfig(DynamicsConfig):
    unrolls = True

    architecture: Literal["regression"] = "regression"
    expansion: Positive[int] = 2
    """How many times wider the inside of a layer is."""
    recall: bool = False
    """Also remember an episode's first frame, so that what was occluded comes back whole. For a
    fixed camera."""

    @property
    def needs_first_frame(self) -> bool:
        return self.recall

    def build(self, spec: "WorldSpec", tokenizer: "Tokenizer") -> "Dynamics":
        from etude.families.world.dynamics.regression import LatentRegression

        return LatentRegression(self, spec, tokenizer)


@dataclass(frozen=True, kw_only=True)
class AutoregressiveConfig(DynamicsConfig):
    architecture: Literal["autoregressive"] = "autoregressive"
    attention_heads: int = 4
    """Heads of attention."""
    context: int = 20
    """The most frames that it sees at once."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("context", self.context >= 2, "at least 2")
        divides = self.attention_heads > 0 and self.width % self.attention_heads == 0
        self.require("attention_heads", divides, f"a divisor of the width, {self.width}")

    def check_vocabulary(self, vocabulary: int) -> None:
        if vocabulary > 2**18:
            raise ConfigError(
                f"An autoregressive model chooses among all tokens, so it takes at most "
                f"{2**18:,}, and this tokenizer has 2^{math.log2(vocabulary):.0f}. "
                "Use one of tokenizer-compact, as with --parent.preset tokenizer-compact."
            )

    def build(self, spec: "WorldSpec", tokenizer: "Tokenizer") -> "Dynamics":
        from etude.families.world.dynamics.autoregressive import Autoregressive

        return Autoregressive(self, spec, tokenizer)


def split_network(network: dict[str, Any]) -> dict[str, Any]:
    """In version 1, one class held the settings of both networks."""
    kind = RegressionConfig if network["architecture"] == "one-pass" else AutoregressiveConfig
    values = {"recall": False} | network | {"architecture": kind.architecture}
    return {name: value for name, value in values.items() if name in kind.__dataclass_fields__}
