"""A trained tokenizer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from etude.data.frames import resize
from etude.errors import DataError
from etude.families.model import Model
from etude.families.tokenizer.config import TokenizerSpec
from etude.families.tokenizer.patch_network import PatchNetwork
from etude.families.tokenizer.pixels import as_array, checked_images, to_floats, to_uint8
from etude.nn.fsq import FSQ
from etude.storage.checksums import digest
from etude.storage.models import tensors_digest
from etude.storage.settings import from_plain

_IMAGES_AT_ONCE = 64


class Tokenizer(Model):
    """Turns each image into a grid of integers below `vocabulary`."""

    kind = "tokenizer"
    spec: TokenizerSpec
    mean_image: Tensor

    def __init__(self, spec: TokenizerSpec) -> None:
        super().__init__()
        self.spec = spec
        height, width = spec.image_size
        self.grid = (height // spec.network.stride, width // spec.network.stride)
        self.channels = len(spec.quantizer.levels)
        self.network = PatchNetwork(spec.network, self.grid, self.channels)
        self.quantizer = FSQ(spec.quantizer.levels)
        self.register_buffer("mean_image", torch.full((height, width, 3), 0.5))

    @property
    def vocabulary(self) -> int:
        return self.quantizer.vocabulary

    @property
    def fingerprint(self) -> str:
        """Differs between any two tokenizers whose tokens might."""
        return digest(self.describe(), tensors_digest(self.state_dict()))

    @torch.no_grad()
    def encode(self, images: ArrayLike) -> np.ndarray:
        """Uint8 (n, height, width, 3) of any size to int64 (n, rows, columns). `n` is optional."""
        array = checked_images(images, "images", "(n, height, width, 3)", axes=(3, 4))
        if array.ndim == 3:
            return self.encode(array[None])[0]
        tokens = np.empty((len(array), *self.grid), np.int64)
        for start in range(0, len(array), _IMAGES_AT_ONCE):
            part = slice(start, start + _IMAGES_AT_ONCE)
            pixels = to_floats(resize(array[part], self.spec.image_size), self.device)
            tokens[part] = self.quantizer.tokens(self.to_codes(pixels)).cpu().numpy()
        return tokens

    @torch.no_grad()
    def decode(self, tokens: ArrayLike, size: tuple[int, int] | None = None) -> np.ndarray:
        """Tokens (n, rows, columns) to uint8 (n, height, width, 3). `n` is optional.

        Args:
            size: The height and width to return. By default those of the training data.
        """
        array = self._checked_tokens(tokens)
        if array.ndim == 2:
            return self.decode(array[None], size)[0]
        size = size or self.spec.source_size
        images = np.empty((len(array), *size, 3), np.uint8)
        for start in range(0, len(array), _IMAGES_AT_ONCE):
            part = slice(start, start + _IMAGES_AT_ONCE)
            codes = self.quantizer.codes(torch.from_numpy(array[part]).to(self.device))
            images[part] = resize(to_uint8(self.to_images(codes)), size)
        return images

    def to_codes(self, images: Tensor) -> Tensor:
        """Floats from 0 to 1, (..., *image_size, 3), to codes, (..., rows, columns, channels)."""
        centred = (images - self.mean_image).reshape(-1, *images.shape[-3:])
        codes = self.quantizer(self.network.encode(centred))
        return codes.reshape(*images.shape[:-3], *codes.shape[1:])

    def to_images(self, codes: Tensor) -> Tensor:
        """The inverse of `to_codes`. It also takes codes that lie between levels."""
        images = self.network.decode(codes.reshape(-1, *codes.shape[-3:])) + self.mean_image
        return images.clamp(0, 1).reshape(*codes.shape[:-3], *images.shape[1:])

    def _checked_tokens(self, tokens: ArrayLike) -> np.ndarray:
        array = as_array(tokens, "tokens")
        if array.ndim > 3 or array.shape[-2:] != self.grid or array.dtype.kind not in "iu":
            raise DataError(
                f"tokens must be integers of shape (n, {self.grid[0]}, {self.grid[1]}), "
                f"not {array.dtype} {array.shape}."
            )
        if array.size and not 0 <= int(array.min()) <= int(array.max()) < self.vocabulary:
            raise DataError(
                f"tokens must be from 0 to {self.vocabulary - 1}, but they run from {array.min()} "
                f"to {array.max()}. Keep them as int64, and decode with the model that made them."
            )
        return np.array(array, np.int64, order="C")


def build(spec: Mapping[str, Any]) -> Tokenizer:
    return Tokenizer(from_plain(TokenizerSpec, spec))
