"""The exponential moving average of a recipe's weights."""

import torch
from torch import Tensor

from etude.engine.config import EmaConfig
from etude.engine.distributed.replica import Replica
from etude.engine.distributed.tensors import local
from etude.engine.timeline import Timeline


class Ema:
    """Follows what the phases train. With no decay configured, it holds and does nothing."""

    def __init__(self, replica: Replica, config: EmaConfig, timeline: Timeline) -> None:
        self.replica, self.config = replica, config
        self.start = timeline.in_steps(config.start)
        self.every = timeline.in_steps(config.every)
        self.state: dict[str, Tensor] = {}
        self.buffers: list[str] = []
        if config.decay is not None:
            floats = {k: v for k, v in replica.buffers().items() if v.is_floating_point()}
            self.buffers = list(floats) if config.buffers else []
            sources = replica.trained() | {name: floats[name] for name in self.buffers}
            self.state = {name: tensor.detach().clone() for name, tensor in sources.items()}

    def decay(self, step: int) -> float:
        """The decay of the latest update, once `step` steps are done."""
        updates = (step - self.start) // self.every
        if updates <= 0 or self.config.decay is None:
            return 0.0
        ceiling = (1 + updates) / (10 + updates) if self.config.warmup else 1.0
        return min(self.config.decay, ceiling)

    def update(self, step: int) -> None:
        if not self.state:
            return
        decay = self.decay(step)
        if decay and (step - self.start) % self.every:
            return
        sources = self.replica.trained() | self.replica.buffers()
        averages = [local(tensor) for tensor in self.state.values()]
        latest = [local(sources[name]) for name in self.state]
        with torch.no_grad():
            if decay:
                torch._foreach_lerp_(averages, latest, 1 - decay)
            else:
                torch._foreach_copy_(averages, latest)
            for name in self.buffers:  # The infinities of a mask or a bound have no average.
                average = self.state[name]
                average.copy_(average.where(average.isfinite(), sources[name]))
