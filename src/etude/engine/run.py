"""One process's part in a run, from claiming the folder to writing the report."""

import logging
import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from etude.data.problems import counted
from etude.engine.checkpoints import checkpoint, run_folder
from etude.engine.checkpoints.checkpoint import Progress
from etude.engine.checkpoints.mirror import Mirror
from etude.engine.checkpoints.opening import Start, open_run
from etude.engine.checkpoints.record import Record, write_record
from etude.engine.checkpoints.state import TrainingState, initialise, load_weights
from etude.engine.checkpoints.writer import CheckpointWriter
from etude.engine.config import TrainConfig
from etude.engine.devices import choose_machine, numerics
from etude.engine.distributed.cluster import join
from etude.engine.distributed.replica import Replica
from etude.engine.randomness import borrowed_generators
from etude.engine.recipe import Recipe
from etude.engine.rounds import Rounds
from etude.engine.signals import Interrupted, StopRequest, on_stop_signals
from etude.engine.step.ema import Ema
from etude.engine.step.update import Updater
from etude.engine.timeline import Timeline
from etude.engine.tracking.accumulator import MetricAccumulator
from etude.engine.tracking.logger import Logger
from etude.engine.tracking.logs import RunLog, run_log, show_messages
from etude.engine.trainer import Trainer
from etude.engine.validation import Validator
from etude.errors import ConfigError
from etude.report.evaluation import EVALUATION
from etude.report.page import REPORT, write_report
from etude.storage.atomic import writing
from etude.storage.home import expanded

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    folder: Path
    step: int
    finished: bool
    """False if the run paused at `stop_after`."""
    best_step: int | None
    """The step of `best/`, if there is one."""


@dataclass
class Run:
    recipe: Recipe
    dataset: Any
    val: Any | None
    config: TrainConfig
    fingerprints: Mapping[str, str]
    """Digests of the inputs, by the name that a refusal calls them."""
    conclude: Callable[[Path], None] | None = None
    """Called on rank 0 with the folder of the finished run, before the report is written."""
    split: Any = None
    """JSON-like: which episodes are on which side. It is only stored."""

    def __post_init__(self) -> None:
        is_scored = self.val is not None or self.recipe.overrides("report")
        if self.config.validation.patience and not is_scored:
            raise ConfigError("validation.patience counts validations, so it needs held-out data.")
        self.cluster = join()
        self.folder = expanded(self.config.out)
        self.config = replace(self.config, out=self.folder, processes=self.cluster.world_size)
        self.machine = choose_machine(self.config, self.cluster)
        self.stop = StopRequest()
        url = self.config.checkpoints.mirror
        self.mirror = Mirror(url, self.folder) if url and self.cluster.is_rank_zero else None

    def execute(self) -> Result:
        show_messages(self.cluster.is_rank_zero)
        with writing(self.folder), run_log() as messages, ExitStack() as stack:
            arguments = (self.fingerprints, len(self.dataset), self.cluster, self.mirror, stack)
            start = self.cluster.on_rank_zero(lambda: open_run(self.config, *arguments))
            self.config, progress = start.config, start.progress
            timeline = Timeline(self.config, len(self.dataset))
            stack.enter_context(borrowed_generators(self.machine.device))
            stack.enter_context(numerics(self.config, self.machine))
            if self.mirror:
                self.mirror.start(timeline.expired)
            self._train(start, timeline, messages)
            number = self.cluster.all_reduce_max(self.stop.signal)
            self.cluster.on_rank_zero(lambda: self._leave(progress, timeline, number))
        if number:
            raise Interrupted(128 + number)
        return Result(
            self.folder, progress.step, progress.finished, progress.early_stopping.best_step
        )

    def _train(self, start: Start, timeline: Timeline, messages: RunLog) -> None:
        config, cluster, progress = self.config, self.cluster, start.progress
        stored = checkpoint.read_tensors(start.checkpoint) if start.checkpoint else None
        if stored:
            load_weights(self.recipe, stored["weights"], start.checkpoint)
        if progress.finished or progress.step >= (config.stop_after or timeline.steps):
            cluster.on_rank_zero(lambda: self._adopt(start))
            return
        for dataset in (self.dataset, self.val):
            if hasattr(dataset, "prepare"):
                cluster.once_per_host(dataset.prepare)  # type: ignore[union-attr]
        if not stored:
            initialise(self.recipe, self.dataset, config, cluster)

        with ExitStack() as stack:
            replica = Replica(self.recipe, config, cluster, self.machine.device, stack)
            update = Updater(replica, config, cluster, self.machine)
            ema = Ema(replica, config.ema, timeline)
            rounds = Rounds(update, ema)
            record = cluster.on_rank_zero(lambda: self._begin_writing(start, messages))
            state = TrainingState(update, ema, rounds, record, cluster)
            if stored:
                state.restore(stored, start.checkpoint)
                del stored
            log.info(replica.roles.summary(self.recipe))
            logger, writer = Logger(config), None
            if cluster.is_rank_zero:
                stack.enter_context(logger.writing(progress.step, timeline.steps))
                writer = CheckpointWriter(self.folder, timeline.expired, self.mirror)
                stack.callback(writer.close)
            metrics = MetricAccumulator(self.dataset, config, cluster, progress.totals)
            batches = rounds.batches(self.dataset, range(progress.step, timeline.steps), metrics)
            stack.enter_context(closing(batches))
            stack.enter_context(on_stop_signals(self.stop))
            self._announce(progress.step, timeline.steps)
            Trainer(
                config=config,
                cluster=cluster,
                timeline=timeline,
                progress=progress,
                dataset=self.dataset,
                val=self.val,
                update=update,
                ema=ema,
                rounds=rounds,
                state=state,
                metrics=metrics,
                validator=Validator(config, cluster, self.machine),
                logger=logger,
                writer=writer,
                stop=self.stop,
            ).train(batches)
            replica.update_original()
            if writer:
                writer.wait()

    def _begin_writing(self, start: Start, messages: RunLog) -> Record:
        record = self._adopt(start) or self._write_record()
        messages.path = self.folder / run_folder.LOG
        return record

    def _adopt(self, start: Start) -> Record | None:
        """If the checkpoint is another run's, make it this one's."""
        if start.checkpoint is None or self.folder in start.checkpoint.parents:
            return None
        record = self._write_record()
        run_folder.adopt(start.checkpoint, self.folder)
        return record

    def _write_record(self) -> Record:
        machine = self.machine
        return write_record(
            self.folder, self.config, self.fingerprints, self.split, machine.name, machine.precision
        )

    def _announce(self, step: int, steps: int) -> None:
        config = self.config
        if step:
            log.info("Resuming from step %d", step)
        spread = f", {config.processes} processes ({config.sharding})" * (config.processes > 1)
        log.info(
            f"Training {self.folder} for {counted(steps, 'step')} of {config.batch_size} on "
            f"{counted(len(self.dataset), 'example')}: {self.machine.name}, "
            f"{self.machine.precision}, {counted(config.threads or 1, 'thread')}{spread}"
        )

    def _leave(self, progress: Progress, timeline: Timeline, number: int) -> None:
        again = "Run the same command to continue"
        if progress.finished:
            early = ", stopping early for lack of improvement" * (progress.step < timeline.steps)
            log.info(f"{self.folder} has finished at step {progress.step}{early}.")
        elif number:
            log.info(f"Saved step {progress.step} on {signal.Signals(number).name}. {again}.")
        else:
            log.info(f"Paused at step {progress.step}. {again}, without --stop-after.")

        if not number:  # After a signal the time may be short. The next command reports.
            self._report(progress.finished)
        if self.mirror:
            self.mirror.close()

    def _report(self, finished: bool) -> None:
        saved = checkpoint.newest_first(self.folder / run_folder.CHECKPOINTS)[0]
        evaluation, report = self.folder / EVALUATION, self.folder / REPORT
        if finished and self.conclude and _written(evaluation) < _written(saved):
            self.conclude(self.folder)
        if _written(report) < max(_written(saved), _written(evaluation)):
            write_report(self.folder)


def _written(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0.0
