"""The training loop."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from etude.engine.batches import Microbatch
from etude.engine.checkpoints.checkpoint import Progress
from etude.engine.checkpoints.state import TrainingState
from etude.engine.checkpoints.writer import CheckpointWriter
from etude.engine.config import TrainConfig
from etude.engine.distributed.cluster import Cluster
from etude.engine.recipe import Recipe
from etude.engine.rounds import Rounds
from etude.engine.signals import StopRequest
from etude.engine.step.ema import Ema
from etude.engine.step.update import Updater
from etude.engine.timeline import Timeline
from etude.engine.tracking.accumulator import MetricAccumulator
from etude.engine.tracking.logger import Logger
from etude.engine.tracking.trackers import Media
from etude.engine.validation import Validator
from etude.errors import ConfigError, suggest
from etude.storage.media import Picture, Video

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Trainer:
    """Every process runs the same loop. Rank 0 alone has a checkpoint writer."""

    config: TrainConfig
    cluster: Cluster
    timeline: Timeline
    progress: Progress
    dataset: Any
    val: Any | None
    update: Updater
    ema: Ema
    rounds: Rounds
    state: TrainingState
    metrics: MetricAccumulator
    validator: Validator
    logger: Logger
    writer: CheckpointWriter | None
    stop: StopRequest
    clock: float = field(default_factory=time.monotonic)

    def train(self, batches: Iterator[list[Microbatch]]) -> None:
        """Take steps until the run is finished, paused or interrupted. The last one is saved."""
        progress, timeline = self.progress, self.timeline
        if progress.step == 0:
            self.check_metric()
        leaving = False
        while not leaving:
            began = time.perf_counter()
            microbatches = next(batches)
            fetched = time.perf_counter()
            lr_factor = timeline.lr_factor(progress.step)
            self.metrics.add(self.update(microbatches, progress.step, lr_factor))
            step = progress.step = progress.step + 1
            self.ema.update(step)
            self.logger.count_step(step, began, fetched)

            # Validate before saving, so that the checkpoint includes the early-stopping verdict.
            if timeline.validates(step):
                self.log(self.training_row(lr_factor), *self.validate())
            elif timeline.logs(step):
                self.log(self.training_row(lr_factor), {}, {})
            progress.finished = step == timeline.steps or self.out_of_patience()
            interrupted = self.cluster.all_reduce_max(self.stop.signal)
            leaving = progress.finished or step == self.config.stop_after or bool(interrupted)
            if leaving or timeline.saves(step):
                self.save()

    def check_metric(self) -> None:
        """Refuse a misspelt `validation.metric` now, from one batch, and not hours into the run."""
        settings = self.config.validation
        if settings.metric == "loss" or (self.val is None and not settings.patience):
            return
        scores: dict[str, float] = {}
        with self.update.replica.evaluating(self.ema.state) as recipe:
            if self.val is not None:
                few = self.config.pass_size
                scores = self.validator.score(recipe, self.val, self.timeline.steps, few)
            if settings.metric not in scores and self.update.recipe.overrides("report"):
                scores |= self.cluster.on_rank_zero(lambda: self.report(recipe, {}))
        if scores and settings.metric not in scores:
            hint = suggest(settings.metric, scores)
            raise ConfigError(
                f"Validation gives no {settings.metric} for validation.metric. {hint}"
            )

    def out_of_patience(self) -> bool:
        patience = self.config.validation.patience
        return patience is not None and self.progress.early_stopping.stale >= patience

    def training_row(self, lr_factor: float) -> dict[str, float]:
        step, roles = self.progress.step, self.update.roles
        began = time.perf_counter()
        row: dict[str, float] = {"step": step, "examples": step * self.config.batch_size}
        row |= {"epoch": step / self.timeline.steps_per_epoch} | self.metrics.flush()
        for phase, optimizer in self.update.optimizers.items():
            row[f"train/{roles.prefix(phase)}lr"] = optimizer.lr * lr_factor
        for phase, scale in self.update.scales.items():
            row[f"train/{roles.prefix(phase)}loss_scale"] = float(scale.value)
        if self.ema.state:
            row["train/ema_decay"] = self.ema.decay(step)
        return row | self.rounds.scores | self.logger.throughput(time.perf_counter() - began)

    def log(self, row: dict[str, float], scores: dict[str, float], media: Media) -> None:
        self.logger.write(self.progress.step, row | scores | {"time/seconds": self.tick()}, media)

    def validate(self) -> tuple[dict[str, float], Media]:
        scores: dict[str, float] = {}
        media: dict[str, Picture | Video] = {}
        reports, calibrates = map(self.update.recipe.overrides, ("report", "calibrated_buffers"))
        if self.val is None and not (reports or calibrates):
            return scores, media
        with self.update.replica.evaluating(self.ema.state) as recipe:
            if calibrates:
                buffers = self.cluster.on_rank_zero(recipe.calibrated_buffers)
                self.update.replica.set_buffers(buffers)
            if self.val is not None:
                most = self.config.validation.max_examples
                scores = self.validator.score(recipe, self.val, self.progress.step, most)
            if reports:
                scores |= self.cluster.on_rank_zero(lambda: self.report(recipe, media))
        settings = self.config.validation
        if self.val is not None or settings.metric in scores or settings.patience:
            self.keep_if_best(scores)
        prefix = "report" if self.val is None else "val"
        return {f"{prefix}/{name}": score for name, score in scores.items()}, media

    def report(self, recipe: Recipe, media: dict[str, Picture | Video]) -> dict[str, float]:
        """Fill `media`, which stays with this process, and return the scores, which all need."""
        held_out = self.val is not None
        scores, examples = {}, self.val if held_out else self.dataset
        for name, item in self.validator.report(recipe, examples).items():
            if isinstance(item, Picture | Video):
                note = "" if held_out else " (Training examples: nothing is held out.)"
                media[name] = replace(item, caption=item.caption + note)
            else:
                scores[name] = float(item)
        return scores

    def keep_if_best(self, scores: dict[str, float]) -> None:
        settings, step = self.config.validation, self.progress.step
        if settings.metric not in scores:
            log.warning(
                "No best/ or early stopping: validation.metric is %s, but validation gives %s.",
                settings.metric,
                ", ".join(scores) or "nothing",
            )
        elif self.progress.early_stopping.update(scores[settings.metric], step, settings):
            model = self.state.model()
            if self.writer:
                self.writer.save_best(*model, step)

    def save(self) -> None:
        self.metrics.synchronize()
        self.tick()
        if self.writer:
            self.writer.wait()  # So that at most one copy of the state is in memory.
        snapshot = self.state.snapshot(self.progress)
        if self.writer:
            self.writer.save(snapshot)

    def tick(self) -> float:
        """Bring the run's total of seconds up to date."""
        before, self.clock = self.clock, time.monotonic()
        self.progress.seconds += self.clock - before
        return self.progress.seconds
