"""What a frozen model gives each step, computed once."""

import copy
import logging
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from etude.data.cached import CachedField
from etude.data.episode import Dataset
from etude.families.model import Model
from etude.storage import cache

log = logging.getLogger(__name__)


def arithmetic_of(device: torch.device) -> list[str]:
    """What decides the rounding there, and so belongs in a cache's key."""
    arithmetic = [torch.__version__, torch.backends.cpu.get_cpu_capability(), device.type]
    if device.type == "cuda":
        arithmetic.append(torch.cuda.get_device_name(device))
    return arithmetic


class InferredField(CachedField):
    """A subclass says how to `encode` steps with `self.model`, in plain float32.

    A CPU does so with one thread, so that no bit depends on which process happened to do it. If
    `device` is a GPU, `prepare` uses that. What the cache cannot keep is left to the CPU, since a
    loader's workers have no GPU.
    """

    model: Any
    """A copy on the CPU, apart from the one that the engine moves and shards."""
    device: torch.device

    @abstractmethod
    def encode(self, index: int, start: int, stop: int) -> np.ndarray: ...

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return self.encode(index, start, stop)
        finally:
            torch.set_num_threads(threads)

    def prepare(self) -> None:
        if self.device.type == "cpu" or self.nbytes > cache.bound():
            super().prepare()
            return
        # In this process alone, since a forked one cannot use the GPU.
        log.info("Caching the %s of %s on %s", self.kind, self.dataset.source, self.device)
        self.model.to(self.device)
        try:
            for index in range(len(self.lengths)):
                if not self._fill(index):
                    break
        finally:
            self.model.cpu()


class Encoded(InferredField):
    """A parent's tokens: int64 of some shape for each step.

    Args:
        source: JSON-like: what is encoded.
    """

    def __init__(
        self, dataset: Dataset, source: Any, model: Model, shape: Sequence[int], chunk: int = 64
    ) -> None:
        inputs = (source, model.fingerprint, arithmetic_of(model.device))
        super().__init__(dataset, "tokens", inputs, shape, np.int64, chunk)
        self.model, self.device = copy.deepcopy(model).cpu().float().eval(), model.device
