"""A camera's tokens, computed once."""

import copy

import numpy as np
import torch

from etude.data.derived import Derived
from etude.data.episode import Dataset
from etude.data.frames import Frames
from etude.families.tokenizer.model import Tokenizer


class Tokens(Derived):
    """Int64 (rows, columns) for each step.

    A different rounding can change a token, so they are always computed the same way, whichever
    process misses the cache: in float32, on one CPU thread.
    """

    def __init__(self, dataset: Dataset, camera: str, tokenizer: Tokenizer) -> None:
        arithmetic = (torch.__version__, torch.backends.cpu.get_cpu_capability())
        inputs = (camera, tokenizer.fingerprint, arithmetic)
        super().__init__(dataset, "tokens", inputs, tokenizer.grid, np.int64)
        self.frames = Frames(dataset, camera, tokenizer.spec.image_size)
        self.tokenizer = copy.deepcopy(tokenizer).cpu().float().eval()

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        frames = self.frames.read(index, start, stop)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with torch.autocast("cpu", enabled=False):
                return self.tokenizer.encode(frames)
        finally:
            torch.set_num_threads(threads)
