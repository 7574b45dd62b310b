"""Train robot-learning models on the data you already have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from etude.data.formats import open_dataset as open_dataset
    from etude.data.mixture import Mixture as Mixture
    from etude.engine.api import train as train
    from etude.engine.config import CheckpointConfig as CheckpointConfig
    from etude.engine.config import EmaConfig as EmaConfig
    from etude.engine.config import OptimizerConfig as OptimizerConfig
    from etude.engine.config import ScheduleConfig as ScheduleConfig
    from etude.engine.config import TrackingConfig as TrackingConfig
    from etude.engine.config import TrainConfig as TrainConfig
    from etude.engine.config import ValidationConfig as ValidationConfig
    from etude.engine.recipe import Phase as Phase
    from etude.engine.recipe import Recipe as Recipe
    from etude.errors import BadSampleError as BadSampleError
    from etude.errors import EtudeError as EtudeError
    from etude.families.planner.collect import collect_trajectories as collect_trajectories
    from etude.families.planner.planning import plan as plan
    from etude.families.planner.scenes.files import load_scene as load_scene
    from etude.storage.media import Picture as Picture
    from etude.storage.media import Video as Video
    from etude.workflows.collecting import collect_episodes as collect_episodes
    from etude.workflows.controller import Controller as Controller
    from etude.workflows.dreaming import dream as dream
    from etude.workflows.elevation import collect_views as collect_views
    from etude.workflows.elevation import elevation as elevation
    from etude.workflows.evaluation import evaluate as evaluate
    from etude.workflows.inspection import inspect as inspect
    from etude.workflows.loading import load as load
    from etude.workflows.ranking.run import rank as rank
    from etude.workflows.tokenizing import tokenize as tokenize
    from etude.workflows.training import train_preset as train_preset

# The imports above resolve on first use, so that `etude --help` does not wait for torch.
_HOMES = {
    "BadSampleError": "errors",
    "CheckpointConfig": "engine.config",
    "Controller": "workflows.controller",
    "EmaConfig": "engine.config",
    "EtudeError": "errors",
    "Mixture": "data.mixture",
    "OptimizerConfig": "engine.config",
    "Phase": "engine.recipe",
    "Picture": "storage.media",
    "Recipe": "engine.recipe",
    "ScheduleConfig": "engine.config",
    "TrackingConfig": "engine.config",
    "TrainConfig": "engine.config",
    "ValidationConfig": "engine.config",
    "Video": "storage.media",
    "collect_episodes": "workflows.collecting",
    "collect_trajectories": "families.planner.collect",
    "collect_views": "workflows.elevation",
    "dream": "workflows.dreaming",
    "elevation": "workflows.elevation",
    "evaluate": "workflows.evaluation",
    "inspect": "workflows.inspection",
    "load": "workflows.loading",
    "load_scene": "families.planner.scenes.files",
    "open_dataset": "data.formats",
    "plan": "families.planner.planning",
    "rank": "workflows.ranking.run",
    "tokenize": "workflows.tokenizing",
    "train": "engine.api",
    "train_preset": "workflows.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'etude' has no attribute {name!r}")
    return getattr(import_module(f"etude.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
