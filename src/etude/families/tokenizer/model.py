"""A trained tokenizer."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from etude.data.frames import resize
from etude.errors import DataError
from etude.families.inputs import as_array, checked_images
from etude.families.model import Model
from etude.families.tokenizer.conv_network import ConvNetwork
from etude.families.tokenizer.discriminator import Discriminator
from etude.families.tokenizer.network import Network
from etude.families.tokenizer.patch_network import PatchNetwork
from etude.families.tokenizer.pixels import to_floats, to_uint8
from etude.families.tokenizer.spec import PatchNetworkConfig, TokenizerSpec
from etude.nn.fsq import FSQ
from etude.nn.precision import plain_float32
from etude.nn.quantizer import Quantizer
from etude.nn.vq import VQ
from etude.storage.checksums import digest
from etude.storage.models import tensors_digest
from etude.storage.settings import to_plain

_PIXELS_AT_ONCE = 2**18
_GREY = 0.5


class Tokenizer(Model):
    """Turns each image into a grid of integers below `vocabulary`."""

    kind = "tokenizer"
    spec: TokenizerSpec
    network: Network
    quantizer: Quantizer
    mean_image: Tensor
    """Of the training data: the baseline that reconstructions are scored beside."""

    def __init__(self, spec: TokenizerSpec) -> None:
        super().__init__()
        self.spec = spec
        height, width = spec.image_size
        self.grid = (height // spec.network.stride, width // spec.network.stride)
        if spec.quantizer.method == "fsq":
            self.channels = len(spec.quantizer.levels)
            self.quantizer = FSQ(spec.quantizer.levels)
        else:
            self.channels = spec.quantizer.channels
            self.quantizer = VQ(spec.quantizer.codes, self.channels, spec.quantizer.normalize)
        if isinstance(spec.network, PatchNetworkConfig):
            self.network = PatchNetwork(spec.network, self.grid, self.channels)
        else:
            self.network = ConvNetwork(spec.network, self.channels)
        self.discriminator = Discriminator(spec.discriminator) if spec.discriminator else None
        self.register_buffer("mean_image", torch.full((height, width, 3), _GREY))

    @property
    def vocabulary(self) -> int:
        return self.quantizer.vocabulary

    @property
    def knows_its_data(self) -> bool:
        """False for an imported model, which has no mean image."""
        return bool((self.mean_image != _GREY).any())

    @property
    def fingerprint(self) -> str:
        """Differs between any two tokenizers whose tokens might. The decoder has no part in it."""
        decoding = {id(p) for part in self.network.decoding() for p in part.parameters()}
        parts = torch.nn.ModuleList([self.network, self.quantizer]).state_dict(keep_vars=True)
        weights = {name: value for name, value in parts.items() if id(value) not in decoding}
        shape = [self.spec.network, self.spec.quantizer, self.spec.image_size]
        return digest(to_plain(shape), tensors_digest(weights))

    @torch.no_grad()
    def encode(self, images: ArrayLike) -> np.ndarray:
        """Uint8 (n, height, width, 3) to int64 (n, rows, columns). `n` is optional.

        Images are stretched to the size that the model was trained at. An imported model takes
        them as they are, if their sides are multiples of its stride.
        """
        array = checked_images(images, "images", "(n, height, width, 3)", axes=(3, 4))
        if array.ndim == 3:
            return self.encode(array[None])[0]
        height, width = self.spec.image_size if self.spec.resizes else array.shape[1:3]
        stride = self.spec.network.stride
        if height % stride or width % stride:
            raise DataError(
                f"The sides of images must be multiples of {stride}, not {height}×{width}. "
                "Crop or resize them."
            )
        tokens = np.empty((len(array), height // stride, width // stride), np.int64)
        with plain_float32(self.device):
            for part in passes(len(array), height * width, self.device):
                pixels = to_floats(resize(array[part], (height, width)), self.device)
                tokens[part] = self.to_tokens(pixels).cpu().numpy()
        return tokens

    @torch.no_grad()
    def decode(self, tokens: ArrayLike, size: tuple[int, int] | None = None) -> np.ndarray:
        """Tokens (n, rows, columns) to uint8 (n, height, width, 3). `n` is optional.

        Args:
            size: The height and width to return. By default those of the training data, or for
                an imported model, those of the images that were encoded.
        """
        array = self._checked_tokens(tokens)
        if array.ndim == 2:
            return self.decode(array[None], size)[0]
        height, width = (side * self.spec.network.stride for side in array.shape[1:])
        size = size or (self.spec.source_size if self.spec.resizes else (height, width))
        images = np.empty((len(array), *size, 3), np.uint8)
        for part in passes(len(array), height * width, self.device):
            codes = self.quantizer.codes(torch.from_numpy(array[part]).to(self.device))
            images[part] = resize(to_uint8(self.to_images(codes)), size)
        return images

    def to_codes(self, images: Tensor) -> Tensor:
        """Floats from 0 to 1, (..., *image_size, 3), to codes, (..., rows, columns, channels)."""
        return self.quantizer(self._to_latents(images))

    def to_tokens(self, images: Tensor) -> Tensor:
        """The same as tokens, int64 (..., rows, columns)."""
        return self.quantizer.assign(self._to_latents(images)).tokens

    def to_images(self, codes: Tensor) -> Tensor:
        """The inverse of `to_codes`. It also takes vectors that lie between codes."""
        images = self.network.decode(codes.reshape(-1, *codes.shape[-3:]))
        return images.clamp(0, 1).reshape(*codes.shape[:-3], *images.shape[1:])

    def _to_latents(self, images: Tensor) -> Tensor:
        latents = self.network.encode(images.reshape(-1, *images.shape[-3:]))
        return latents.reshape(*images.shape[:-3], *latents.shape[1:])

    def _checked_tokens(self, tokens: ArrayLike) -> np.ndarray:
        array = as_array(tokens, "tokens")
        grid = array.shape[-2:]
        fits = grid == self.grid if self.spec.resizes else len(grid) == 2 and 0 not in grid
        if array.ndim > 3 or not fits or array.dtype.kind not in "iu":
            rows, columns = self.grid if self.spec.resizes else ("rows", "columns")
            raise DataError(
                f"tokens must be integers of shape (n, {rows}, {columns}), "
                f"not {array.dtype} {array.shape}."
            )
        if array.size and not 0 <= int(array.min()) <= int(array.max()) < self.vocabulary:
            raise DataError(
                f"tokens must be from 0 to {self.vocabulary - 1}, but they run from {array.min()} "
                f"to {array.max()}. Keep them as int64, and decode with the model that made them."
            )
        return np.array(array, np.int64, order="C")


def passes(count: int, pixels: int, device: torch.device | None = None) -> list[slice]:
    """Divide images of so many pixels each into groups that are small enough for one pass."""
    step = max(1, _PIXELS_AT_ONCE * (8 if device and device.type == "cuda" else 1) // pixels)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
