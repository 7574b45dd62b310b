"""Scoring held-out examples, each exactly once, and deciding what the score means."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from etude.engine.batches import Microbatch, ValidationChunks, stream
from etude.engine.config import TrainConfig, ValidationConfig
from etude.engine.devices import Machine
from etude.engine.distributed.cluster import Cluster
from etude.engine.randomness import reseed
from etude.engine.recipe import Recipe
from etude.engine.step.objective import averages, check_values, sums_of
from etude.storage.media import Picture, Video

log = logging.getLogger(__name__)


@dataclass
class EarlyStopping:
    """The best validation so far, and the wait for a better one."""

    best: float | None = None
    best_step: int | None = None
    to_beat: float | None = None
    """The score that last renewed the patience."""
    stale: int = 0
    """Validations since then."""

    def update(self, score: float, step: int, config: ValidationConfig) -> bool:
        """Record a score, and say whether its weights become `best/`."""

        def beats(other: float | None, margin: float) -> bool:
            sign = 1 if config.mode == "max" else -1
            return math.isfinite(score) and (other is None or sign * (score - other) > margin)

        self.stale += 1
        if beats(self.to_beat, config.min_delta):
            self.to_beat, self.stale = score, 0
        if beats(self.best, -config.tolerance):
            self.best_step = step
        if beats(self.best, 0):
            self.best = score
        return self.best_step == step


@dataclass(frozen=True)
class Validator:
    """Its randomness ignores the step, so that scores differ only because the weights do."""

    config: TrainConfig
    cluster: Cluster
    machine: Machine

    def score(self, recipe: Recipe, dataset: Any, step: int, most: int | None) -> dict[str, float]:
        indices = spread(len(dataset), most)
        chunks = ValidationChunks(dataset, self.config, indices)
        mine = range(self.cluster.rank, len(chunks), self.cluster.world_size)
        scored = [
            self._score_part(recipe, part, step)
            for parts in stream(chunks, mine, self.machine)
            for part in parts
        ]
        # Added up in one order, whichever process scored what.
        rows = sorted(row for share in self.cluster.all_gather(scored) for row in share)
        examples = sum(size for _, size, _, _ in rows)
        if examples < len(indices):
            log.warning("Validation left out %d bad samples.", len(indices) - examples)
        counts: dict[str, float] = {}
        for _, _, _, part_counts in rows:
            counts |= {name: counts.get(name, 0) + n for name, n in part_counts.items()}
        return averages([sums for _, _, sums, _ in rows], counts, examples)

    def report(self, recipe: Recipe, dataset: Any) -> Mapping[str, Picture | Video | float]:
        chunks = ValidationChunks(dataset, self.config, spread(len(dataset), self.config.pass_size))
        [parts] = stream(chunks, range(1), replace(self.machine, workers=0))
        reseed(self.config.seed, "report", device=self.machine.device)
        return recipe.report(parts[0].batch) if parts else {}

    def _score_part(
        self, recipe: Recipe, part: Microbatch, step: int
    ) -> tuple[int, int, dict[str, float], dict[str, float]]:
        reseed(self.config.seed, "validation", part.number, device=self.machine.device)
        with self.machine.autocast():
            if recipe.overrides("evaluate"):
                values = recipe.evaluate(part.batch)
            else:
                values = recipe(part.batch, next(iter(recipe.phases())), step)
        size = len(part.examples)
        counts = {k: float(torch.as_tensor(n).sum()) for k, n in recipe.counts(part.batch).items()}
        check_values(values, counts, size, "evaluate")
        return part.number, size, sums_of(values, counts, size), counts


def spread(length: int, most: int | None) -> Sequence[int]:
    """At most `most` indices, evenly spaced, so that a cap still reaches every episode."""
    if most is None or most >= length:
        return range(length)
    return [(2 * i + 1) * length // (2 * most) for i in range(most)]
