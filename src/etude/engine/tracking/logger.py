"""Everything that a run writes as it goes. Only rank 0's logger writes."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from etude.engine.config import TrainConfig
from etude.engine.tracking.progress_bar import ProgressBar
from etude.engine.tracking.trackers import Media, Tracker, open_trackers

log = logging.getLogger(__name__)


class Logger:
    """Sends rows to the trackers and the terminal, and times the steps between them."""

    def __init__(self, config: TrainConfig) -> None:
        self.config = config
        self.trackers: list[Tracker] = []
        self.bar: ProgressBar | None = None
        self.profiler: torch.profiler.profile | None = None
        self.steps, self.busy, self.waiting = 0, 0.0, 0.0

    @contextmanager
    def writing(self, step: int, steps: int) -> Iterator[None]:
        folder = Path(self.config.out)
        with ExitStack() as stack:
            self.trackers = open_trackers(self.config, step)
            self.bar = ProgressBar(folder.name, step, steps)
            for tracker in self.trackers:
                stack.callback(tracker.close)
            stack.callback(self.bar.close)
            if self.config.profile:
                self.profiler = stack.enter_context(_profiler(folder / "profile"))
            yield

    def count_step(self, step: int, began: float, fetched: float) -> None:
        """Note a step that began, and got its data, at these `perf_counter` times."""
        self.steps += 1
        self.busy += time.perf_counter() - began
        self.waiting += fetched - began
        if self.bar:
            self.bar.advance(step)
        if self.profiler:
            self.profiler.step()

    def throughput(self, waited: float) -> dict[str, float]:
        """Speed since the last call. A GPU finishes its steps during the seconds of `waited`."""
        seconds = self.busy + waited
        row = {
            "time/examples_per_second": self.steps * self.config.batch_size / seconds,
            "time/data_wait": self.waiting / seconds,
        }
        self.steps, self.busy, self.waiting = 0, 0.0, 0.0
        return row

    def write(self, step: int, row: Mapping[str, float], media: Media) -> None:
        for tracker in self.trackers:
            tracker.log(step, row, media)
        if self.bar:
            self.bar.show(row)


def _profiler(folder: Path) -> torch.profiler.profile:
    def export(profiler: torch.profiler.profile) -> None:
        folder.mkdir(exist_ok=True)
        profiler.export_chrome_trace(str(folder / "trace.json"))
        order = "self_device_time_total" if torch.cuda.is_available() else "self_cpu_time_total"
        (folder / "operators.txt").write_text(profiler.key_averages().table(order, row_limit=40))
        log.info("Wrote a profile to %s", folder)

    # The first steps allocate and compile, and are not typical.
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1)
    return torch.profiler.profile(schedule=schedule, on_trace_ready=export)
