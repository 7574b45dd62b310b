"""The one way from a folder to a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import torch

from etude.engine.devices import choose_device
from etude.engine.distributed import tensors
from etude.errors import ConfigError, MissingExtraError, RunError
from etude.families.model import Model
from etude.families.table import FAMILIES
from etude.storage import models

if TYPE_CHECKING:
    from etude.families.policy.model import Policy


@dataclass(frozen=True)
class Loaded:
    model: Model
    folder: Path
    step: int | None

    def __str__(self) -> str:
        step = "" if self.step is None else f", step {self.step:,}"
        return f"{self.folder} ({self.model.kind}{step})"


def load(path: str | Path, device: str = "auto") -> Model:
    """Load a model folder, a checkpoint, or a run's `best/` or else `model/`, ready to use."""
    return open_model(path, device).model


def open_policy(path: str | Path, device: str = "auto") -> "Policy":
    return cast("Policy", open_kind(path, "policy", device).model)


def open_kind(path: str | Path, kind: str, device: str = "auto") -> Loaded:
    loaded = open_model(path, device)
    if loaded.model.kind != kind:
        raise ConfigError(f"{path} is a {loaded.model.kind} model. Name a {kind} model.")
    return loaded


def open_model(path: str | Path, device: str = "auto") -> Loaded:
    folder = models.find_model(path)
    description = models.read_description(folder)
    kind = description.get("kind")
    if kind == "custom":
        raise RunError(
            f"{folder} holds the weights of your own recipe, {description.get('recipe')}. Build "
            f"it, and give its load_state_dict the tensors in {models.WEIGHTS}."
        )
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise RunError(f"{folder} holds a model of kind {kind!r}, which needs a newer etude.")
    try:
        # The initial weights are thrown away, so drawing them must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            model = FAMILIES[kind].build(description.get("spec", {}))
    except MissingExtraError:
        raise
    except ConfigError as error:
        raise RunError(
            f"{folder / models.DESCRIPTION} describes no {kind} model: {error}"
        ) from None
    weights = models.read_tensors(folder / models.WEIGHTS)
    for name, fault in tensors.mismatches(model, weights).items():
        raise RunError(f"The weights in {folder} do not fit its config.json: {name} {fault}.")
    model.load_state_dict(weights)
    model.eval().requires_grad_(False).to(choose_device(device))
    return Loaded(model, folder, models.read_step(folder))
