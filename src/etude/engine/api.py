"""`etude.train`: the engine as a library."""

import copy
from collections.abc import Sized
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from etude.engine.checkpoints import checkpoint, run_folder
from etude.engine.checkpoints.state import load_weights
from etude.engine.config import TrainConfig
from etude.engine.distributed.cluster import is_launched
from etude.engine.distributed.launch import launch
from etude.engine.recipe import Recipe
from etude.engine.run import Result, Run
from etude.engine.validation import spread
from etude.errors import ConfigError, DataError
from etude.storage.checksums import digest
from etude.storage.models import tensors_digest


def train(recipe: Recipe, dataset: Any, config: TrainConfig, val: Any | None = None) -> Result:
    """Train a recipe in place and write a run folder. The same call again resumes.

    Args:
        recipe: Starts from the weights that it arrives with, and ends with the last step's.
        dataset: Anything with `__len__` and `__getitem__`, such as a torch Dataset. It may also
            have a `fingerprint` string that tells a resumed run whether it has changed,
            `prepare()` to fill caches, and `describe(index)` to name an example.
        val: Held-out examples, of the same kind.
    """
    if not isinstance(recipe, Recipe):
        raise ConfigError(f"{type(recipe).__name__} must be a subclass of etude.Recipe.")
    fingerprints = {
        "training data": _fingerprint(dataset, "dataset"),
        "validation data": "none" if val is None else _fingerprint(val, "val"),
    }
    if config.processes == 1 or is_launched():
        return Run(recipe, dataset, val, config, fingerprints).execute()

    result = launch(config.processes, _train_a_copy, recipe, dataset, config, val)
    last = Path(result.folder, run_folder.CHECKPOINTS, checkpoint.folder_name(result.step))
    load_weights(recipe, checkpoint.read_tensors(last)["weights"], last)
    return result


def _train_a_copy(recipe: Recipe, dataset: Any, config: TrainConfig, val: Any | None) -> Result:
    # Tensors reach a new process in shared memory, which suits the data but not the weights.
    return train(copy.deepcopy(recipe), dataset, config, val)


def _fingerprint(dataset: Any, argument: str) -> str:
    if not isinstance(dataset, Sized) or not hasattr(dataset, "__getitem__"):
        raise DataError(
            f"{argument} must have __len__ and __getitem__, which {type(dataset).__name__} lacks. "
            "Exact resume needs examples by index: pass the Dataset, not a loader or an iterator."
        )
    length = len(dataset)
    if length == 0:
        raise DataError(f"{argument} has no examples.")
    if isinstance(dataset, Subset):  # An unseeded random_split would leak held-out examples.
        indices = torch.as_tensor(dataset.indices)
        return digest(_fingerprint(dataset.dataset, argument), tensors_digest({"": indices}))
    if isinstance(dataset, ConcatDataset):
        parts = (part for part in dataset.datasets if isinstance(part, Sized) and len(part))
        return digest([_fingerprint(part, argument) for part in parts])
    if isinstance(dataset, TensorDataset):
        rows = list(spread(length, 1024))
        samples = {str(i): tensor[rows] for i, tensor in enumerate(dataset.tensors)}
        return f"{length} {tensors_digest(samples)}"
    return f"{length} {getattr(dataset, 'fingerprint', '')}".strip()
