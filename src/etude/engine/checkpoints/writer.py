"""Writing checkpoints and models in the background, and thinning out the old ones."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torch import Tensor

from etude.engine.checkpoints import checkpoint
from etude.engine.checkpoints.checkpoint import Snapshot
from etude.engine.checkpoints.mirror import Mirror
from etude.engine.checkpoints.run_folder import CHECKPOINTS, METRICS
from etude.storage import atomic, models


class CheckpointWriter:
    """One write is in flight at a time, so they land in order and memory stays bounded."""

    def __init__(
        self, folder: Path, expired: Callable[[list[int]], list[int]], mirror: Mirror | None
    ) -> None:
        """`expired` picks, from steps sorted newest first, the checkpoints to delete."""
        self.folder, self.expired, self.mirror = folder, expired, mirror
        self.writer = ThreadPoolExecutor(1, "etude-writer")
        self.writing: Future[None] | None = None

    def save(self, snapshot: Snapshot) -> None:
        self._start(self._write, snapshot)

    def save_best(
        self, model: Mapping[str, Tensor], description: Mapping[str, Any], step: int
    ) -> None:
        self._start(models.write_model, self.folder / "best", model, description, step)

    def wait(self) -> None:
        """Block until all is on disk, and raise whatever went wrong."""
        writing, self.writing = self.writing, None
        if writing is not None:
            writing.result()

    def close(self) -> None:
        self.writer.shutdown()

    def _start(self, write: Callable[..., None], *args: Any) -> None:
        self.wait()
        self.writing = self.writer.submit(write, *args)

    def _write(self, snapshot: Snapshot) -> None:
        # The checkpoint comes last: once it exists, so does everything up to its step.
        step = snapshot.progress.step
        with (self.folder / METRICS).open("a") as metrics:
            os.fsync(metrics.fileno())
        models.write_model(self.folder / "model", snapshot.model, snapshot.description, step)
        saved = self.folder / CHECKPOINTS
        checkpoint.write(saved / checkpoint.folder_name(step), snapshot)
        for old in self.expired(checkpoint.steps_in(path.name for path in saved.iterdir())):
            atomic.remove(saved / checkpoint.folder_name(old))
        if self.mirror:
            self.mirror.request()
