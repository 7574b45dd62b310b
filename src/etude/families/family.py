"""What a family offers the workflows. Nothing here imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from etude.data.config import DataConfig
from etude.engine.config import TrainConfig
from etude.storage.models import StoredModel
from etude.storage.settings import Settings, free

if TYPE_CHECKING:
    from torch import Tensor

    from etude.data.checks import Use
    from etude.data.split import Corpus, Split
    from etude.engine.recipe import Recipe
    from etude.families.model import Model
    from etude.report.evaluation import Evaluation
    from etude.storage.external import ExternalCheckpoint
    from etude.storage.media import Picture

C = TypeVar("C", bound="PresetConfig")
S = TypeVar("S", bound=Settings)
M = TypeVar("M", bound="Model")


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Settings):
    """A family's own flags of `etude eval`."""

    @property
    def simulates(self) -> bool:
        """Whether they name an environment or a scene, in which the model needs no data."""
        return False

    @property
    def scores_data(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class PresetConfig(TrainConfig, DataConfig):
    """A run of one of the families. Each family adds its own fields."""

    family: str = ""
    preset: str = free("")

    @property
    def uses_parent(self) -> bool:
        """False if this architecture does without its family's parent."""
        return True

    @property
    def files(self) -> tuple[str, ...]:
        """Its own settings that hold paths. They are stored as absolute ones."""
        return ()

    @property
    def final_simulation(self) -> EvaluationOptions | None:
        """Where the finished model is tried, besides being scored on held-out data."""
        return None


@dataclass(frozen=True)
class Preset:
    summary: str
    config: PresetConfig


@dataclass(frozen=True)
class Origin:
    """The models that a run builds on."""

    init: StoredModel | None = None
    """That of --init, unless --init-partial. On resume, the checkpoint stands in for it."""
    checkpoint: StoredModel | None = None
    """The one that it resumes from."""
    parent: Any = None
    """The trained model of the parent family. None while it is still to be trained."""


@dataclass(frozen=True)
class Job:
    """The arguments of `etude.train`."""

    recipe: "Recipe"
    train: Any
    val: Any | None
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """Digests of further inputs, which must be the same when the run resumes."""
    compare: "Callable[[Any], Evaluation] | None" = None
    """Sets the finished model beside the one that the run began with, at the top of the report."""


class Importer(Protocol):
    """A module that reads other programs' checkpoints."""

    def recognises(self, checkpoint: "ExternalCheckpoint") -> bool: ...

    def convert(self, checkpoint: "ExternalCheckpoint", options: Any) -> "Model": ...


class Family(ABC, Generic[C, S, M]):
    """A kind of model. Methods import what they call, so that `--help` does not wait for torch."""

    kind: str
    config: type[C]
    spec: type[S]
    """What a model's config.json holds."""
    presets: Mapping[str, Preset]
    uses: tuple["Use", ...] = ("cameras", "actions", "state")
    """What it reads. Faults elsewhere in the data do not stop it."""
    parent: str | None = None
    """The kind that this one builds on.

    The config then has a field of that name, for the path of a trained model, and a field
    `parent` with the settings for training one. The model has an attribute of that name.
    """
    common: tuple[str, ...] = ()
    """Its settings that `--help` shows."""
    inherited: tuple[str, ...] = ()
    """The settings that a run takes from the spec of --init, in place of the preset's."""
    evaluation_options: type[EvaluationOptions] = EvaluationOptions
    import_options: type[Settings] = Settings

    def defaults(self, preset: C, given: Mapping[str, Any], init: S | None) -> dict[str, Any]:
        """Changes to the preset that follow from --init and from `given`, which then go on top."""
        return {name: getattr(init, name) for name in self.inherited} if init else {}

    def check_config(self, config: C) -> None:
        """Refuse a command that lacks something, before any data is opened."""

    def check(self, config: C, split: "Split", origin: Origin) -> None:
        """Refuse data that does not suit the family, before anything is trained or written."""

    def budget(self, config: C, split: "Split") -> int | None:
        """The steps to train for on this data, if the config has neither steps nor epochs."""
        return None

    @abstractmethod
    def job(self, config: C, split: "Split", origin: Origin) -> Job:
        """Build the recipe and its examples. Writes nothing: caches fill in `prepare()`."""

    @abstractmethod
    def build(self, spec: S) -> M:
        """An untrained model."""

    @abstractmethod
    def evaluate(self, model: M, corpus: "Corpus", options: Any) -> "Evaluation":
        """Score a model on every episode of a corpus, beside its baselines."""

    def plots(self, model: M, corpus: "Corpus") -> Mapping[str, "Picture"]:
        """For the report of a finished run, from its held-out episodes."""
        return {}

    def simulate(self, model: M, options: Any) -> "Evaluation":
        """Score a model in the environment or the scene that the options name."""
        raise NotImplementedError

    def importer(self) -> Importer | None:
        return None

    def attachments(self, checkpoint: "ExternalCheckpoint") -> Mapping[str, Mapping[str, "Tensor"]]:
        """Further weights to keep in an imported model's folder, by file name."""
        return {}
