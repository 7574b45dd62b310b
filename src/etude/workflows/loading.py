"""The one way from a folder to a model."""

from pathlib import Path
from typing import TypeVar

import torch

from etude.engine.devices import choose_device
from etude.engine.distributed import tensors
from etude.errors import ConfigError, MissingExtraError, RunError
from etude.families.model import Model
from etude.families.table import FAMILIES
from etude.storage.models import DESCRIPTION, WEIGHTS, StoredModel

M = TypeVar("M", bound=Model)


def load(path: str | Path, device: str = "auto") -> Model:
    """Load a model folder, a checkpoint, or a run's `best/` or else `model/`, ready to use."""
    stored = StoredModel.find(path)
    folder, kind = stored.folder, stored.kind
    if kind == "custom":
        raise RunError(
            f"{folder} holds the weights of your own recipe, {stored.description.get('recipe')}. "
            f"Build it, and give its load_state_dict the tensors in {WEIGHTS}."
        )
    if kind not in FAMILIES:
        raise RunError(
            f"{folder} holds a model of kind {kind!r}, which needs a newer etude, or the package "
            "that adds that family."
        )
    try:
        # The initial weights are thrown away, so drawing them must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            model = FAMILIES[kind].build(stored.spec(FAMILIES[kind].spec))
    except MissingExtraError:
        raise
    except ConfigError as error:
        raise RunError(f"{folder / DESCRIPTION} describes no {kind} model: {error}") from None
    weights = stored.weights()
    tensors.load_exactly(model, weights, f"The weights in {folder} do not fit its config.json")
    for part in model.modules():
        if isinstance(part, Model):
            part.source = stored
    return model.eval().requires_grad_(False).to(choose_device(device))


def load_as(kind: type[M], model: str | Path | Model, device: str = "auto") -> M:
    """A model of that class, or such a parent within another. A loaded one stays on its device."""
    loaded = model if isinstance(model, Model) else load(model, device)
    found = loaded if isinstance(loaded, kind) else getattr(loaded, kind.kind, None)
    if not isinstance(found, kind):
        raise ConfigError(
            f"{loaded.source.folder} is a {loaded.kind} model. Name a {kind.kind} model, or train "
            f"one with `etude train {kind.kind}-small`."
        )
    return found
