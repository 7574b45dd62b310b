"""What a family offers the workflows. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from etude.data.config import DataConfig
from etude.engine.config import TrainConfig
from etude.storage.settings import free

if TYPE_CHECKING:
    from torch import Tensor

    from etude.data.checks import Use
    from etude.data.split import Corpus, Split
    from etude.engine.recipe import Recipe
    from etude.families.model import Model
    from etude.report.evaluation import Evaluation
    from etude.storage.foreign import Foreign


@dataclass(frozen=True, kw_only=True)
class PresetConfig(TrainConfig, DataConfig):
    """A run of one of the families. Each family adds its own fields."""

    preset: str = free("")
    """The preset that gives every value not stated."""


@dataclass(frozen=True)
class Preset:
    summary: str
    config: PresetConfig


@dataclass(frozen=True)
class Job:
    """The arguments of `etude.train`."""

    recipe: "Recipe"
    train: Any
    val: Any | None


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What the user says about a checkpoint. Each family reads what concerns it."""

    tokenizer: "Model | None" = None
    heads: int | None = None
    size: tuple[int, int] | None = None
    """The height and width that a tokenizer brings data sets to."""
    pixel_range: Literal["unit", "signed"] | None = None


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """Figures that are left out unless asked for. Each family reads what concerns it."""

    perceptual: Literal["none", "lpips", "resnet18"] = "none"
    """For pictures: also give this distance between a pretrained network's features."""
    trunk: str | None = None
    """A file, folder or hub id with that network. By default timm's."""


@dataclass(frozen=True, kw_only=True)
class Family:
    """A folder of `etude.families`, whose heavy modules are imported when first needed."""

    kind: str
    presets: Mapping[str, Preset]
    uses: tuple["Use", ...] = ("cameras", "actions", "state")
    """What it reads. Faults elsewhere in the data do not stop it."""
    parent: str | None = None
    """The kind that this one builds on.

    The config then has a field of that name, for the path of a trained model, and a field
    `parent` with the settings for training one. The model has an attribute of that name.
    """

    def settle(self, config: PresetConfig) -> PresetConfig:
        """Fill in what follows from the files that a config names, such as --init's shapes."""
        settle = getattr(self._module("recipe"), "settle", None)
        return settle(config) if settle else config

    def check(self, config: PresetConfig, split: "Split") -> None:
        """Refuse data that does not suit the family, before anything is trained or written."""
        self._module("recipe").check(config, split)

    def job(self, config: PresetConfig, split: "Split", parent: "Model | None") -> Job:
        """Build the recipe and its examples. Writes nothing: caches fill in `prepare()`."""
        return self._module("recipe").job(config, split, parent)

    def build(self, spec: Mapping[str, Any]) -> "Model":
        """An untrained model, from the `spec` of its config.json."""
        return self._module("model").build(spec)

    def evaluate(
        self, model: "Model", corpus: "Corpus", options: EvaluationOptions
    ) -> "Evaluation":
        """Score a model on every episode of a corpus, beside its baselines."""
        return self._module("metrics").evaluate(model, corpus, options)

    def recognises(self, checkpoint: "Foreign") -> bool:
        """Whether another program's checkpoint holds a model of this kind."""
        imports = find_spec(f"etude.families.{self.kind}.importers") is not None
        return imports and self._module("importers").recognises(checkpoint)

    def convert(self, checkpoint: "Foreign", options: ImportOptions) -> "Model":
        return self._module("importers").convert(checkpoint, options)

    def attachments(self, checkpoint: "Foreign") -> Mapping[str, Mapping[str, "Tensor"]]:
        """Further weights to keep in an imported model's folder, by file name."""
        attachments = getattr(self._module("importers"), "attachments", None)
        return attachments(checkpoint) if attachments else {}

    def _module(self, name: str) -> Any:
        return import_module(f"etude.families.{self.kind}.{name}")
