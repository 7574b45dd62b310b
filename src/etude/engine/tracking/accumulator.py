"""Running means of what the steps returned, and what was skipped."""

import logging
import math
from dataclasses import dataclass, field
from typing import Any

from etude.engine.config import TrainConfig
from etude.engine.distributed.cluster import Cluster
from etude.engine.step.objective import averages, loss_terms, sums_of
from etude.engine.step.update import StepResult
from etude.errors import RunError

log = logging.getLogger(__name__)

MAX_PENDING = 1000
"""Steps whose results may wait on the device."""
MAX_NAMED = 8
"""Examples named in one message."""
MAX_FAULTS_SHOWN = 20


@dataclass
class MetricTotals:
    """What a checkpoint stores, so that a line of metrics does not depend on where a run paused."""

    sums: dict[str, float] = field(default_factory=dict)
    steps: dict[str, int] = field(default_factory=dict)
    skipped_steps: int = 0
    broken_in_a_row: int = 0
    bad_samples: int = 0


@dataclass
class _Entry:
    """One microbatch's results, on the host."""

    number: int
    examples: list[int]
    faults: list[str]
    sums: list[dict[str, float]]
    """By phase."""
    culprits: list[int]
    """The examples whose loss was not finite."""


class MetricAccumulator:
    """Leaves results on the device until `synchronize`, so that no step waits for a copy."""

    def __init__(
        self, dataset: Any, config: TrainConfig, cluster: Cluster, totals: MetricTotals
    ) -> None:
        self.dataset, self.config, self.cluster, self.totals = dataset, config, cluster, totals
        self.pending: list[StepResult] = []

    def add(self, result: StepResult) -> None:
        self.pending.append(result)
        if len(self.pending) >= MAX_PENDING:
            self.synchronize()

    def synchronize(self) -> None:
        """Add up the pending steps one by one. Every process must call this at the same step."""
        pending, self.pending = self.pending, []
        by_rank = self.cluster.all_gather([_entries(result) for result in pending])
        for result, *shares in zip(pending, *by_rank, strict=True):
            entries = sorted((e for share in shares for e in share), key=lambda e: e.number)
            self._accumulate(result, entries)

    def flush(self) -> dict[str, float]:
        """The means since the last flush, and the totals of what was skipped."""
        self.synchronize()
        totals = self.totals
        row = {f"train/{name}": total / totals.steps[name] for name, total in totals.sums.items()}
        totals.sums, totals.steps = {}, {}
        return row | {"skipped_steps": totals.skipped_steps, "bad_samples": totals.bad_samples}

    def _accumulate(self, result: StepResult, entries: list[_Entry]) -> None:
        totals = self.totals
        for fault in (fault for entry in entries for fault in entry.faults):
            totals.bad_samples += 1
            if totals.bad_samples <= MAX_FAULTS_SHOWN:
                log.warning("Replaced a bad sample at step %d: %s", result.step, fault)
        if result.skipped:
            totals.skipped_steps += 1
            if any(phase.broken for phase in result.phases):
                self._report_skipped(result.step, entries)
            return

        totals.broken_in_a_row = 0
        counts = {name: float(count) for name, count in result.counts.items()}
        for index, phase in enumerate(result.phases):
            means = averages([e.sums[index] for e in entries], counts, self.config.batch_size)
            means["grad_norm"] = float(phase.gradient_norm)
            for name, mean in means.items():
                key = phase.prefix + name
                totals.sums[key] = totals.sums.get(key, 0.0) + mean
                totals.steps[key] = totals.steps.get(key, 0) + 1

    def _report_skipped(self, step: int, entries: list[_Entry]) -> None:
        culprits = [index for entry in entries for index in entry.culprits]
        cause = "the loss is NaN or infinite for"
        if not culprits:
            culprits = [index for entry in entries for index in entry.examples]
            cause = "the gradient is NaN or infinite on a batch of"
        describe = getattr(self.dataset, "describe", "example {}".format)
        named = ", ".join(map(describe, culprits[:MAX_NAMED]))
        if len(culprits) > MAX_NAMED:
            named += f" and {len(culprits) - MAX_NAMED} more"
        log.warning("Skipped step %d: %s %s.", step, cause, named)

        self.totals.broken_in_a_row += 1
        if self.totals.broken_in_a_row >= self.config.max_skipped_steps:
            raise RunError(
                f"Stopped at step {step}, after skipping {self.totals.broken_in_a_row} steps in a "
                f"row: {cause} {named}.\nCheck those examples for NaNs (etude inspect DATA), or "
                "start a new run with a lower --lr or --precision fp32. Checkpoints are whole."
            )


def _entries(result: StepResult) -> list[_Entry]:
    entries = []
    for position, part in enumerate(result.microbatches):
        by_phase = [phase.values[position] for phase in result.phases]
        sums = [sums_of(values, result.counts, len(part.examples)) for values in by_phase]
        culprits: list[int] = []
        for values, totals in zip(by_phase, sums, strict=True):
            for name in loss_terms(values, result.counts):
                if not math.isfinite(totals[name]) and values[name].shape == (len(part.examples),):
                    finite = values[name].isfinite().tolist()
                    culprits += [i for i, ok in zip(part.examples, finite, strict=True) if not ok]
        unique = list(dict.fromkeys(culprits))
        entries.append(_Entry(part.number, part.examples, part.faults, sums, unique))
    return entries
