"""Progress for a person: a bar on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Mapping
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 5


class ProgressBar:
    def __init__(self, name: str, step: int, steps: int) -> None:
        self.first_step, self.steps = step, steps
        self.began = self.next_line = time.monotonic()
        self.loss = ""
        self.bar: Progress | None = None
        if sys.stderr.isatty():
            columns = [TextColumn("{task.description}", markup=False), BarColumn(24)]
            columns += [MofNCompleteColumn(), TextColumn("{task.fields[status]}")]
            self.bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=4)
            self.task = self.bar.add_task(name, total=steps, completed=step, status="")
            self.bar.start()

    def advance(self, step: int) -> None:
        if self.bar:
            self.bar.update(self.task, completed=step, status=self._status(step))

    def show(self, row: Mapping[str, float]) -> None:
        step = int(row["step"])
        if "train/loss" in row:
            self.loss = f"loss {row['train/loss']:.4g}  "
        if self.bar:
            self.advance(step)
        elif step == self.steps or time.monotonic() >= self.next_line:
            self.next_line = time.monotonic() + SECONDS_BETWEEN_LINES
            log.info("step %d/%d  %s", step, self.steps, self._status(step))
        if scores := [f"{key[4:]} {v:.4g}" for key, v in row.items() if key.startswith("val/")]:
            log.info("step %d, held out: %s", step, ", ".join(scores))

    def close(self) -> None:
        if self.bar:
            self.bar.stop()

    def _status(self, step: int) -> str:
        rate = (step - self.first_step) / (time.monotonic() - self.began)
        left = timedelta(seconds=round((self.steps - step) / rate))
        return f"{self.loss}{rate:,.1f} steps/s  {left} left"
