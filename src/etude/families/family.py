"""What a family offers the workflows. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from etude.data.config import DataConfig
from etude.engine.config import TrainConfig
from etude.sim.config import PaceConfig
from etude.storage.settings import free

if TYPE_CHECKING:
    from torch import Tensor

    from etude.data.checks import Use
    from etude.data.split import Corpus, Split
    from etude.engine.recipe import Recipe
    from etude.families.model import Model
    from etude.report.evaluation import Evaluation
    from etude.storage.external import ExternalCheckpoint


@dataclass(frozen=True, kw_only=True)
class PresetConfig(TrainConfig, DataConfig):
    """A run of one of the families. Each family adds its own fields."""

    preset: str = free("")
    """The preset that gives every value not stated."""

    @property
    def uses_parent(self) -> bool:
        """False for a baseline that does without its family's parent."""
        return True

    @property
    def final_trial(self) -> "EvaluationOptions | None":
        """Where the finished model is tried out, besides being scored on held-out data."""
        return None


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
    data: str | None = None
    """The training data, for a checkpoint that omits its normaliser."""
    scene: str | None = None
    backbone: str | None = None
    """The pretrained network that a checkpoint of heads alone was trained on."""


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(PaceConfig):
    """Figures that are left out unless asked for. Each family reads what concerns it."""

    perceptual: Literal["none", "lpips", "resnet18"] = "none"
    """For pictures: also give this distance between a pretrained network's features."""
    trunk: str | None = None
    """A file, folder or hub id with that network. By default timm's."""
    env: str | None = None
    """For a policy: also roll it out in this environment, such as push or metaworld/mt10."""
    scene: str | None = None
    """For a planner: solve problems in this scene instead, a YAML file or a built-in name."""
    problems: str | None = None
    """For a planner: a JSON file of starts and goals. By default they are drawn at random."""
    count: int | None = None
    """Episodes for each task of --env, or problems in --scene."""
    seed: int = 0
    """Decides those episodes or problems."""
    video: Path | None = None
    """Write the first few episodes of --env to this .mp4, .webm or .gif file."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("count")
        self.require_not_negative("seed")
        self.require_video("video")
        self.require("video", not self.video or bool(self.env), "given together with --env")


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
    tried_in: Literal["env", "scene"] | None = None
    """The option of `etude eval` that scores it by what it does, which needs no data."""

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

    def trial(self, model: "Model", options: EvaluationOptions) -> "Evaluation":
        """Score a model in the environment or the scene that the options name."""
        return self._module("metrics").trial(model, options)

    def recognises(self, checkpoint: "ExternalCheckpoint") -> bool:
        """Whether another program's checkpoint holds a model of this kind."""
        imports = find_spec(f"etude.families.{self.kind}.importers") is not None
        return imports and self._module("importers").recognises(checkpoint)

    def convert(self, checkpoint: "ExternalCheckpoint", options: ImportOptions) -> "Model":
        return self._module("importers").convert(checkpoint, options)

    def attachments(self, checkpoint: "ExternalCheckpoint") -> Mapping[str, Mapping[str, "Tensor"]]:
        """Further weights to keep in an imported model's folder, by file name."""
        attachments = getattr(self._module("importers"), "attachments", None)
        return attachments(checkpoint) if attachments else {}

    def _module(self, name: str) -> Any:
        return import_module(f"etude.families.{self.kind}.{name}")
