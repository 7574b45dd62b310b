"""A camera's tokens, computed once."""

import copy
import logging

import numpy as np
import torch

from etude.data.derived import Derived
from etude.data.episode import Dataset
from etude.data.frames import Frames
from etude.families.tokenizer.model import Tokenizer
from etude.storage import cache

log = logging.getLogger(__name__)


class Tokens(Derived):
    """Int64 (rows, columns) for each step.

    A different rounding can change a token, so they are always computed in plain float32, and on
    a CPU with one thread. If the tokenizer is on a GPU, `prepare` uses that. What the cache cannot
    keep is left to the CPU, since a loader's workers have no GPU.
    """

    def __init__(self, dataset: Dataset, camera: str, tokenizer: Tokenizer) -> None:
        self.device = tokenizer.device
        arithmetic = [torch.__version__, torch.backends.cpu.get_cpu_capability(), self.device.type]
        if self.device.type == "cuda":
            arithmetic.append(torch.cuda.get_device_name(self.device))
        inputs = (camera, tokenizer.fingerprint, arithmetic)
        super().__init__(dataset, "tokens", inputs, tokenizer.grid, np.int64)
        self.frames = Frames(dataset, camera, tokenizer.spec.image_size)
        self.tokenizer = copy.deepcopy(tokenizer).cpu().float().eval()

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        frames = self.frames.read(index, start, stop)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return self.tokenizer.encode(frames)
        finally:
            torch.set_num_threads(threads)

    def prepare(self) -> None:
        if self.device.type == "cpu" or self.nbytes > cache.bound():
            super().prepare()
            return
        # In this process alone, since a forked one cannot use the GPU.
        log.info("Caching the tokens of %s on %s", self.dataset.source, self.device)
        self.tokenizer.to(self.device)
        try:
            for index in range(len(self.lengths)):
                if not self._fill(index):
                    break
        finally:
            self.tokenizer.cpu()
