"""A camera's tokens, computed once."""

import numpy as np

from etude.data.episode import Dataset
from etude.data.frames import Frames
from etude.families.encoded import Encoded
from etude.families.tokenizer.model import Tokenizer


class Tokens(Encoded):
    """Int64 (rows, columns) for each step."""

    def __init__(self, dataset: Dataset, camera: str, tokenizer: Tokenizer) -> None:
        super().__init__(dataset, camera, tokenizer, tokenizer.grid)
        self.frames = Frames(dataset, camera, tokenizer.spec.image_size)

    def encode(self, index: int, start: int, stop: int) -> np.ndarray:
        return self.model.encode(self.frames.read(index, start, stop))
