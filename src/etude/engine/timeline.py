"""What happens at which step: the budget, the intervals and the learning rate."""

import math
from bisect import bisect_right

from etude.engine.config import Interval, TrainConfig, in_steps
from etude.errors import ConfigError


class Timeline:
    """A config's budget and intervals in steps. Every method is a pure function of the step."""

    def __init__(self, config: TrainConfig, examples: int) -> None:
        self.schedule = config.schedule
        self.steps_per_epoch = examples / config.batch_size
        if config.steps is not None:
            self.steps = config.steps
        elif config.epochs is not None:
            self.steps = math.ceil(config.epochs * self.steps_per_epoch)
        else:
            raise ConfigError("The run has no budget. Give steps or epochs.")
        self.bounds = [0, *(end for end in self.schedule.segments if end < self.steps), self.steps]
        self.log_every = self.in_steps(config.log_every)
        self.eval_every = self.in_steps(config.eval_every)
        self.save_every = self.in_steps(config.save_every)
        self.keep_last = config.checkpoints.keep_last
        self.keep_every = self.in_steps(config.checkpoints.keep_every)
        self.first_validation = self.in_steps(config.validation.first)
        self.warmup = self.in_steps(self.schedule.warmup)

    def in_steps(self, interval: Interval | None) -> int:
        return in_steps(interval or 0, self.steps_per_epoch)

    def logs(self, step: int) -> bool:
        return _due(step, self.log_every)

    def saves(self, step: int) -> bool:
        return _due(step, self.save_every) or _due(step, self.keep_every)

    def expired(self, saved: list[int]) -> list[int]:
        """Of the steps of checkpoints, newest first, those that need not be kept."""
        older = saved[self.keep_last or len(saved) :]
        return [step for step in older if not _due(step, self.keep_every)]

    def validates(self, step: int) -> bool:
        first = self.first_validation
        early = _due(step, first) and (step // first).bit_count() == 1
        early &= step < (self.eval_every or self.steps)
        return early or _due(step, self.eval_every) or step in self.bounds

    def lr_factor(self, step: int) -> float:
        """The share of the peak rate for the update that starts at `step`, counted from 0."""
        name = self.schedule.name
        segment = bisect_right(self.bounds, step)
        start, end = self.bounds[segment - 1 : segment + 1]
        done, length = step - start, end - start
        warmup = self.warmup
        if self.schedule.warmup is None:
            warmup = int(length * (0.3 if name == "one-cycle" else 0.05))

        if done < warmup:
            if name == "one-cycle":
                return 1 - 24 / 25 * _half_cosine(done / warmup)
            return (done + 1) / warmup
        progress = (done - warmup) / (length - warmup)
        match name:
            case "constant":
                height = 1.0
            case "linear":
                height = 1 - progress
            case "cosine" | "one-cycle":
                height = _half_cosine(progress)
            case "cosine-restarts":
                # In integers, so that rounding cannot delay a restart by a step.
                cycled = (done - warmup) * self.schedule.cycles % (length - warmup)
                height = _half_cosine(cycled / (length - warmup))
        return self.schedule.final + (1 - self.schedule.final) * height


def _due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
