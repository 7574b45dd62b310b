"""Tokens that a frozen parent gives each step, computed once."""

import copy
import logging
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from etude.data.derived import Derived
from etude.data.episode import Dataset
from etude.families.model import Model
from etude.storage import cache

log = logging.getLogger(__name__)


class Encoded(Derived):
    """Int64 of some shape for each step. A subclass says how to `encode` them with `self.model`.

    A different rounding can change a token, so they are always computed in plain float32, and on
    a CPU with one thread. If the model is on a GPU, `prepare` uses that. What the cache cannot
    keep is left to the CPU, since a loader's workers have no GPU.

    Args:
        source: JSON-like: what is encoded.
    """

    def __init__(
        self, dataset: Dataset, source: Any, model: Model, shape: Sequence[int], chunk: int = 64
    ) -> None:
        self.device = model.device
        arithmetic = [torch.__version__, torch.backends.cpu.get_cpu_capability(), self.device.type]
        if self.device.type == "cuda":
            arithmetic.append(torch.cuda.get_device_name(self.device))
        inputs = (source, model.fingerprint, arithmetic)
        super().__init__(dataset, "tokens", inputs, shape, np.int64, chunk)
        self.model: Any = copy.deepcopy(model).cpu().float().eval()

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
        log.info("Caching the tokens of %s on %s", self.dataset.source, self.device)
        self.model.to(self.device)
        try:
            for index in range(len(self.lengths)):
                if not self._fill(index):
                    break
        finally:
            self.model.cpu()
