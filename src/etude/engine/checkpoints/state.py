"""A run's tensors: where they start from, and copying them out for a checkpoint."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from etude.engine.checkpoints.checkpoint import Progress, Snapshot
from etude.engine.checkpoints.record import Record
from etude.engine.config import TrainConfig
from etude.engine.distributed import tensors
from etude.engine.distributed.cluster import Cluster
from etude.engine.randomness import reseed
from etude.engine.recipe import Recipe
from etude.engine.rounds import Rounds
from etude.engine.step.ema import Ema
from etude.engine.step.update import Updater
from etude.errors import RunError
from etude.storage import models

log = logging.getLogger(__name__)


def initialise(recipe: Recipe, dataset: Any, config: TrainConfig, cluster: Cluster) -> None:
    """Fit and warm-start rank 0's recipe, and give its weights to the other processes."""

    def prepare() -> dict[str, Tensor]:
        reseed(config.seed, "fit")
        recipe.fit(dataset)
        # After `fit`, so that weights come with the statistics that they were trained under.
        if config.init is not None:
            _warm_start(recipe, models.find_model(config.init), config.init_partial)
        return {name: value.detach().cpu() for name, value in tensors.state_of(recipe).items()}

    weights = cluster.on_rank_zero(prepare)
    if not cluster.is_rank_zero:
        load_weights(recipe, weights, "The first process")


def load_weights(recipe: Recipe, weights: Mapping[str, Tensor], origin: object) -> None:
    tensors.adopt_buffers(recipe, weights)
    if faults := tensors.mismatches(recipe, weights):
        raise RunError(f"{origin} has another network:\n{_listed(faults, 8)}\nChoose a new --out.")
    recipe.load_state_dict(weights)


def _warm_start(recipe: Recipe, folder: Path, partial: bool) -> None:
    models.read_description(folder)
    module, _ = recipe.export()
    weights = recipe.inherit(models.read_tensors(folder / models.WEIGHTS))
    faults = tensors.mismatches(module, weights)
    usable = {name: value for name, value in weights.items() if name not in faults}
    if not usable or (faults and not partial):
        remedy = "Add --init-partial to take the weights that do." if usable else "No weight does."
        raise RunError(f"--init {folder} does not match:\n{_listed(faults, 8)}\n{remedy}")
    module.load_state_dict(usable, strict=False)
    log.info("Starting from the weights in %s", folder)
    if faults:
        log.warning("Skipped %d weights of --init:\n%s", len(faults), _listed(faults, len(faults)))


def _listed(faults: Mapping[str, str], most: int) -> str:
    lines = [f"  {name} {fault}" for name, fault in list(faults.items())[:most]]
    return "\n".join(lines + [f"  and {len(faults) - most} more"] * (len(faults) > most))


@dataclass(frozen=True)
class TrainingState:
    """Every process must call these methods; only rank 0 keeps the copies."""

    updater: Updater
    ema: Ema
    rounds: Rounds
    record: Record
    cluster: Cluster

    def restore(self, sections: Mapping[str, Mapping[str, Tensor]], origin: object) -> None:
        """Load all but the weights, which are loaded before sharding."""
        for section, targets in self._sections().items():
            stored = sections.get(section, {})
            if section == "loss_scale":  # `--precision auto` may mean otherwise on this device.
                targets = {name: value for name, value in targets.items() if name in stored}
            elif targets.keys() != stored.keys():
                raise RunError(f"{origin} trained other parameters. Choose a new --out.")
            tensors.fill(targets, stored)

    def snapshot(self, progress: Progress) -> Snapshot:
        weights = self._copy(tensors.state_of(self.updater.recipe))
        sections = {name: self._copy(section) for name, section in self._sections().items()}
        flat = {
            f"{section}/{name}": value
            for section, values in {"weights": weights, **sections}.items()
            for name, value in values.items()
        }
        return Snapshot(copy.deepcopy(progress), flat, *self._export(weights | sections["ema"]))

    def model(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The weights and description of a model folder."""
        return self._export(self._copy(tensors.state_of(self.updater.recipe) | self.ema.state))

    def _sections(self) -> dict[str, dict[str, Tensor]]:
        scales = self.updater.scales.items()
        return {
            "ema": self.ema.state,
            "round": self.rounds.weights,
            "optimizer": self.updater.state,
            "loss_scale": {f"{phase}/{k}": v for phase, s in scales for k, v in vars(s).items()},
        }

    def _copy(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        # Gathered one at a time, so that no device ever holds the whole of a sharded state.
        gathered = ((name, tensors.whole(value.detach())) for name, value in values.items())
        return {k: v.to("cpu", copy=True) for k, v in gathered if self.cluster.is_rank_zero}

    def _export(self, weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if not self.cluster.is_rank_zero:
            return {}, {}
        recipe = self.updater.replica.original
        module, description = recipe.export()
        # Tied weights have several names, and the average goes by the first.
        names = {id(value): name for name, value in reversed(tensors.state_of(recipe).items())}
        exported = {k: weights[names[id(v)]] for k, v in tensors.state_of(module).items()}
        return exported, description | {"training": self.record.to_dict()}
