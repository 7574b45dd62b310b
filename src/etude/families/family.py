"""What a family offers the workflows. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from etude.data.config import DataConfig
from etude.engine.config import TrainConfig
from etude.storage.settings import free

if TYPE_CHECKING:
    from etude.data.split import Corpus, Split
    from etude.engine.recipe import Recipe
    from etude.families.model import Model
    from etude.report.evaluation import Evaluation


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
class Family:
    """A folder of `etude.families`, whose heavy modules are imported when first needed."""

    kind: str
    presets: Mapping[str, Preset]
    uses: tuple[str, ...] = ("cameras", "actions", "state")
    """What it reads. Faults elsewhere in the data do not stop it."""
    parent: str | None = None
    """The kind that this one builds on.

    The config then has a field of that name, for the path of a trained model, and a field
    `parent` with the settings for training one. The model has an attribute of that name.
    """

    def check(self, config: PresetConfig, split: "Split") -> None:
        """Refuse data that does not suit the family, before anything is trained or written."""
        self._module("recipe").check(config, split)

    def job(self, config: PresetConfig, split: "Split", parent: "Model | None") -> Job:
        """Build the recipe and its examples. Writes nothing: caches fill in `prepare()`."""
        return self._module("recipe").job(config, split, parent)

    def build(self, spec: Mapping[str, Any]) -> "Model":
        """An untrained model, from the `spec` of its config.json."""
        return self._module("model").build(spec)

    def evaluate(self, model: "Model", corpus: "Corpus") -> "Evaluation":
        """Score a model on every episode of a corpus, beside its baselines."""
        return self._module("metrics").evaluate(model, corpus)

    def _module(self, name: str) -> Any:
        return import_module(f"etude.families.{self.kind}.{name}")
