"""Rank 0's work before the first step: claim the folder and decide where the run starts."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from etude.engine.checkpoints import checkpoint, run_folder
from etude.engine.checkpoints.checkpoint import Progress
from etude.engine.checkpoints.mirror import Mirror
from etude.engine.checkpoints.record import Record
from etude.engine.config import TrainConfig
from etude.engine.devices import default_threads
from etude.engine.distributed.cluster import Cluster
from etude.engine.timeline import Timeline
from etude.errors import ConfigError, RunError, import_extra
from etude.storage import models

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    config: TrainConfig
    """With nothing left open that the result depends on."""
    progress: Progress
    checkpoint: Path | None


def preflight(config: TrainConfig, fingerprints: Mapping[str, str]) -> Record | None:
    """Every refusal that needs no write. Returns the record of the run being continued."""
    record = run_folder.check_folder(config, fingerprints)
    # Once the run has results of its own, the checkpoint that it came from may go.
    if config.resume_from is not None and (record is None or Path(config.resume_from).exists()):
        origin = run_folder.check_origin(config, fingerprints)
        record = record or origin
    if record is None and config.init is not None:
        models.find_model(config.init)
    if config.tracking.wandb != "off":
        import_extra("wandb", "wandb")
    return record


def open_run(
    config: TrainConfig,
    fingerprints: Mapping[str, str],
    examples: int,
    cluster: Cluster,
    mirror: Mirror | None,
    stack: ExitStack,
) -> Start:
    """Lock the folder for as long as `stack` lasts, and fetch or find its latest checkpoint."""
    folder = Path(config.out)
    preflight(config, fingerprints)
    Timeline(config, examples)  # Refuses a config with no budget.
    stack.enter_context(run_folder.locked(folder))
    if mirror and not checkpoint.newest_first(folder / run_folder.CHECKPOINTS):
        mirror.restore(lambda record: record.check(config, fingerprints, mirror.url))
    record = preflight(config, fingerprints)  # Again, now that nobody else can change the folder.
    if record is not None:
        config = record.carry_over(config)
    config = replace(
        config,
        threads=config.threads or default_threads(cluster),
        microbatch_size=config.microbatch_size or -(-config.batch_size // cluster.world_size),
    )
    _check_sharing(config, cluster)

    latest = run_folder.latest_checkpoint(folder)
    if latest is None and config.resume_from is not None:
        latest = Path(config.resume_from)
    progress = checkpoint.read_progress(latest) if latest else Progress()
    if record is not None and record.changes_budget(config):
        config = _extended(config, progress, examples)
    if progress.finished and progress.step in config.schedule.segments:
        progress.finished, progress.early_stopping.stale = False, 0
    return Start(config, progress, latest)


def _extended(config: TrainConfig, progress: Progress, examples: int) -> TrainConfig:
    if not progress.finished:
        raise RunError(
            f"{config.out} has not finished its budget. Finish it with the old one, then extend."
        )
    if Timeline(config, examples).steps <= progress.step:
        raise ConfigError(f"--extend needs a budget above the {progress.step} steps already done.")
    segments = tuple(sorted({*config.schedule.segments, progress.step}))
    return replace(config, schedule=replace(config.schedule, segments=segments))


def _check_sharing(config: TrainConfig, cluster: Cluster) -> None:
    microbatches = -(-config.batch_size // config.pass_size)
    if microbatches % cluster.world_size == 0:
        return
    uneven = (
        f"{cluster.world_size} processes cannot share {microbatches} microbatch(es) a step evenly"
    )
    if config.sync_batchnorm:
        raise ConfigError(f"{uneven}, as --sync-batchnorm needs. Change --microbatch-size.")
    log.warning(
        "%s, so some will idle. The result is unaffected; a new run could use a smaller "
        "--microbatch-size.",
        uneven,
    )
