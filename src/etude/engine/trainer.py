"""The training loop."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from etude.engine.archive import Archive
from etude.engine.batches import Microbatch
from etude.engine.checkpoint import Progress
from etude.engine.cluster import Cluster
from etude.engine.config import TrainConfig
from etude.engine.ema import Average
from etude.engine.journal import Journal
from etude.engine.ledger import Ledger
from etude.engine.recipe import Recipe
from etude.engine.signals import StopRequest
from etude.engine.state import TrainingState
from etude.engine.timeline import Timeline
from etude.engine.trackers import Media
from etude.engine.update import Updater
from etude.engine.validation import Validator
from etude.storage.media import Picture, Video

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Trainer:
    """Every process runs the same loop. Rank 0 alone has an archive."""

    config: TrainConfig
    cluster: Cluster
    timeline: Timeline
    progress: Progress
    dataset: Any
    val: Any | None
    update: Updater
    average: Average
    state: TrainingState
    ledger: Ledger
    validator: Validator
    journal: Journal
    archive: Archive | None
    stop: StopRequest
    clock: float = field(default_factory=time.monotonic)

    def train(self, batches: Iterator[list[Microbatch]]) -> None:
        """Take steps until the run is finished, paused or interrupted. The last one is saved."""
        progress, timeline = self.progress, self.timeline
        leaving = False
        while not leaving:
            began = time.perf_counter()
            microbatches = next(batches)
            fetched = time.perf_counter()
            lr_factor = timeline.lr_factor(progress.step)
            self.ledger.add(self.update(microbatches, progress.step, lr_factor))
            step = progress.step = progress.step + 1
            self.average.update(step)
            self.journal.count_step(step, began, fetched)

            # Validate before saving, so that the checkpoint includes the early-stopping verdict.
            if timeline.validates(step):
                self.log(self.training_row(lr_factor), *self.validate())
            elif timeline.logs(step):
                self.log(self.training_row(lr_factor), {}, {})
            progress.finished = step == timeline.steps or self.out_of_patience()
            interrupted = self.cluster.largest(self.stop.signal)
            leaving = progress.finished or step == self.config.stop_after or bool(interrupted)
            if leaving or timeline.saves(step):
                self.save()

    def out_of_patience(self) -> bool:
        patience = self.config.validation.patience
        return patience is not None and self.progress.standing.stale >= patience

    def training_row(self, lr_factor: float) -> dict[str, float]:
        step, roles = self.progress.step, self.update.roles
        began = time.perf_counter()
        row: dict[str, float] = {"step": step, "examples": step * self.config.batch_size}
        row |= {"epoch": step / self.timeline.steps_per_epoch} | self.ledger.flush()
        for phase, optimizer in self.update.optimizers.items():
            row[f"train/{roles.prefix(phase)}lr"] = optimizer.lr * lr_factor
        for phase, scale in self.update.scales.items():
            row[f"train/{roles.prefix(phase)}loss_scale"] = float(scale.value)
        if self.average.state:
            row["train/ema_decay"] = self.average.decay(step)
        return row | self.journal.pace(time.perf_counter() - began)

    def log(self, row: dict[str, float], scores: dict[str, float], media: Media) -> None:
        self.journal.write(self.progress.step, row | scores | {"time/seconds": self.tick()}, media)

    def validate(self) -> tuple[dict[str, float], Media]:
        scores: dict[str, float] = {}
        media: dict[str, Picture | Video] = {}
        reports, calibrates = map(self.update.recipe.overrides, ("report", "calibrated_buffers"))
        if self.val is None and not (reports or calibrates):
            return scores, media
        with self.update.replica.evaluating(self.average.state) as recipe:
            if calibrates:
                self.update.replica.set_buffers(self.cluster.first(recipe.calibrated_buffers))
            if self.val is not None:
                scores = self.validator.score(recipe, self.val, self.progress.step)
            if reports:
                scores |= self.cluster.first(lambda: self.report(recipe, media))
        settings = self.config.validation
        if self.val is not None or settings.metric in scores or settings.patience:
            self.judge(scores)
        prefix = "report" if self.val is None else "val"
        return {f"{prefix}/{name}": score for name, score in scores.items()}, media

    def report(self, recipe: Recipe, media: dict[str, Picture | Video]) -> dict[str, float]:
        """Fill `media`, which stays with this process, and return the scores, which all need."""
        held_out = self.val is not None
        scores = {}
        for name, item in self.validator.report(
            recipe, self.val if held_out else self.dataset
        ).items():
            if isinstance(item, Picture | Video):
                note = "" if held_out else " (Training examples: nothing is held out.)"
                media[name] = replace(item, caption=item.caption + note)
            else:
                scores[name] = float(item)
        return scores

    def judge(self, scores: dict[str, float]) -> None:
        settings, step = self.config.validation, self.progress.step
        if settings.metric not in scores:
            log.warning(
                "No best/ or early stopping: validation.metric is %s, but validation gives %s.",
                settings.metric,
                ", ".join(scores) or "nothing",
            )
        elif self.progress.standing.judge(scores[settings.metric], step, settings):
            model = self.state.model()
            if self.archive:
                self.archive.save_best(*model, step)

    def save(self) -> None:
        self.ledger.settle()
        self.tick()
        if self.archive:
            self.archive.wait()  # So that at most one copy of the state is in memory.
        snapshot = self.state.snapshot(self.progress)
        if self.archive:
            self.archive.save(snapshot)

    def tick(self) -> float:
        """Bring the run's total of seconds up to date."""
        before, self.clock = self.clock, time.monotonic()
        self.progress.seconds += self.clock - before
        return self.progress.seconds
