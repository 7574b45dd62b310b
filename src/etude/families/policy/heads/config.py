"""The action heads' settings. Each builds its own, and imports torch only then."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from etude.errors import ConfigError
from etude.families.skills.config import QuantizerConfig
from etude.storage.settings import BelowOne, NotNegative, Positive, Settings

if TYPE_CHECKING:
    from etude.families.policy.heads.head import ActionHead, Setup

_LARGEST_VOCABULARY = 65_536


@dataclass(frozen=True, kw_only=True)
class HeadConfig(Settings):
    uses_skills: ClassVar[bool] = False
    sampling: ClassVar[tuple[str, ...]] = ()
    """Which of a `Sampler`'s settings it reads."""

    architecture: str
    """The action head. `mixture` predicts several chunks and their probabilities, `mlp` regresses
    one, and `dense` and `transformer` predict skill tokens."""
    width: Positive[int] = 128
    """Size of the hidden vectors."""
    layers: Positive[int] = 3
    """Residual layers."""
    dropout: BelowOne = 0.0
    """Share of each layer's output dropped in training."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:  # One class then held the settings of every head.
            for name in {"components", "attention_heads"} - {*cls.__dataclass_fields__}:
                values.pop(name, None)

    def check_skills(self, quantizer: QuantizerConfig) -> None:
        """Refuse tokens that it cannot predict."""

    def build(self, setup: "Setup") -> "ActionHead":
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class RegressionConfig(HeadConfig):
    architecture: Literal["mlp"] = "mlp"

    def build(self, setup: "Setup") -> "ActionHead":
        from etude.families.policy.heads.regression import RegressionHead

        return RegressionHead(setup, self.width, self.layers, self.dropout)


@dataclass(frozen=True, kw_only=True)
class MixtureConfig(HeadConfig):
    sampling = ("temperature", "top_k")

    architecture: Literal["mixture"] = "mixture"
    components: Positive[int] = 8
    """How many alternative chunks it predicts."""

    def build(self, setup: "Setup") -> "ActionHead":
        from etude.families.policy.heads.mixture import MixtureHead

        return MixtureHead(setup, self.width, self.layers, self.dropout, self.components)


@dataclass(frozen=True, kw_only=True)
class PriorConfig(HeadConfig):
    uses_skills, sampling = True, ("temperature", "top_k")
    embeds_tokens: ClassVar[bool] = False

    components: NotNegative[int] = 4
    """Predict a token by a mixture of this many logistics over its channels, which knows that near
    codes are alike. 0 gives each token a logit of its own, as VQ skills always do."""

    def check_skills(self, quantizer: QuantizerConfig) -> None:
        is_mixture = self.components and quantizer.method == "fsq"
        if quantizer.vocabulary > _LARGEST_VOCABULARY and (self.embeds_tokens or not is_mixture):
            raise ConfigError(
                f"These skills have {quantizer.vocabulary:,} tokens, but a transformer, or a prior "
                f"without --network.components, takes at most {_LARGEST_VOCABULARY:,}. Use skills "
                "with fewer levels, as with --parent.quantizer.levels 8 5 5 5."
            )


@dataclass(frozen=True, kw_only=True)
class DensePriorConfig(PriorConfig):
    architecture: Literal["dense"] = "dense"

    def build(self, setup: "Setup") -> "ActionHead":
        from etude.families.policy.heads.skill_tokens import DensePrior

        return DensePrior(setup, self.width, self.layers, self.dropout, self.components)


@dataclass(frozen=True, kw_only=True)
class TransformerPriorConfig(PriorConfig):
    embeds_tokens = True

    architecture: Literal["transformer"] = "transformer"
    attention_heads: int = 4
    """Heads of attention."""

    def __post_init__(self) -> None:
        super().__post_init__()
        divides = self.attention_heads > 0 and self.width % self.attention_heads == 0
        self.require("attention_heads", divides, f"a divisor of the width, {self.width}")

    def build(self, setup: "Setup") -> "ActionHead":
        from etude.families.policy.heads.skill_tokens import TransformerPrior

        sizes = self.width, self.layers, self.dropout, self.components, self.attention_heads
        return TransformerPrior(setup, *sizes)
