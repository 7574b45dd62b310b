"""Taking possession of a run folder, and finding where to resume in it."""

import logging
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock

from etude.engine.checkpoints import checkpoint
from etude.engine.checkpoints.record import CONFIG, FACTS, Record, has_results
from etude.engine.config import TrainConfig
from etude.errors import ConfigError, RunError
from etude.storage import atomic, models

log = logging.getLogger(__name__)

CHECKPOINTS = "checkpoints"
METRICS = "metrics.jsonl"
LOG = "log.txt"
WANDB_ID = "wandb-id.txt"
_FOLDERS = (CHECKPOINTS, "model", "best", "media", "tensorboard")
_FILES = (CONFIG, METRICS, LOG, "report.html")


def check_folder(config: TrainConfig, fingerprints: Mapping[str, str]) -> Record | None:
    """Refuse an --out that this run would damage; else return the run it holds. Writes nothing."""
    if not str(config.out):
        raise ConfigError("Say where the run goes with --out, for example --out runs/first.")
    folder = Path(config.out)
    if folder.exists() and not folder.is_dir():
        raise RunError(f"--out {folder} is a file. Choose a folder.")
    if not (folder / FACTS).exists():
        if taken := [name for name in _FILES + _FOLDERS if (folder / name).exists()]:
            raise RunError(
                f"{folder} is not a run of etude's, and training would overwrite its {taken[0]}. "
                "Choose a new --out."
            )
        return None
    record = Record.of_run(folder)
    if not has_results(folder):
        return None
    if record is None:
        raise RunError(f"{folder} has lost its {CONFIG}. Restore it, or choose a new --out.")
    record.check(config, fingerprints, folder)
    return record


def check_origin(config: TrainConfig, fingerprints: Mapping[str, str]) -> Record:
    """Refuse a --resume-from that is no whole checkpoint of this run."""
    origin = Path(config.resume_from or "")
    if damage := checkpoint.find_damage(origin):
        raise RunError(f"Cannot resume from {origin}: {damage}. Give a folder of RUN/checkpoints/.")
    if Path(config.out).resolve() in origin.resolve().parents:
        raise RunError(
            f"Going back to {origin.name} would overwrite later steps. Choose a new --out."
        )
    record = Record.of_model(origin)
    assert record is not None
    record.check(config, fingerprints, origin)
    return record


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder. The system frees the lock when its process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # A killed run's workers need a moment to notice, and may share its lock.
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=1)
    except filelock.Timeout:
        raise RunError(
            f"Another run is using {folder}. Wait for it to end, or choose a new --out."
        ) from None
    with lock:
        for each in (folder, *(folder / name for name in _FOLDERS), *folder.glob("media/step-*")):
            atomic.sweep(each)
        yield


def any_checkpoint(folder: Path) -> Path | None:
    """A whole one, found without changing anything."""
    saved = checkpoint.newest_first(folder / CHECKPOINTS)
    return next((path for path in saved if checkpoint.find_damage(path) is None), None)


def latest_checkpoint(folder: Path) -> Path | None:
    """The newest whole checkpoint. Damaged newer ones are renamed, since their steps come again."""
    damaged: list[Path] = []
    for candidate in checkpoint.newest_first(folder / CHECKPOINTS):
        damage = checkpoint.find_damage(candidate)
        if damage is None:
            for bad in damaged:
                bad.rename(bad.with_name(f"damaged-{bad.name}-{secrets.token_hex(2)}"))
            if damaged:
                log.warning("Falling back to %s.", candidate.name)
            return candidate
        log.warning("Checkpoint %s is damaged: %s.", candidate, damage)
        damaged.append(candidate)
    if damaged:
        raise RunError(
            f"Every checkpoint in {folder} is damaged. Restore one from a copy, or start from its "
            f"weights with --init {folder} and a new --out."
        )
    return None


def adopt(origin: Path, folder: Path) -> None:
    """Copy another run's checkpoint into a new run, with the history that led to it."""
    source = origin.parent.parent
    progress = checkpoint.read_progress(origin)
    best_step = progress.early_stopping.best_step
    if (source / METRICS).exists():
        shutil.copyfile(source / METRICS, folder / METRICS)
    model = (models.DESCRIPTION, models.WEIGHTS)
    if (source / "best").exists() and models.read_step(source / "best") == best_step:
        _copy(source / "best", model, folder / "best")
    _copy(origin, model, folder / "model")
    files = (*checkpoint.FILES, checkpoint.CHECKSUMS)
    _copy(origin, files, folder / CHECKPOINTS / checkpoint.folder_name(progress.step))


def _copy(source: Path, names: tuple[str, ...], target: Path) -> None:
    if not target.exists():
        with atomic.staged(target) as draft:
            draft.mkdir()
            for name in names:
                shutil.copyfile(source / name, draft / name)
