"""A trained action autoencoder."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from etude.errors import DataError
from etude.families.inputs import as_array
from etude.families.model import Model
from etude.families.skills.chunks import ChunkScale
from etude.families.skills.config import SkillsSpec
from etude.families.skills.dense_network import DenseNetwork
from etude.families.skills.transformer_network import TransformerNetwork
from etude.nn.fsq import PublishedFSQ
from etude.nn.precision import plain_float32
from etude.nn.quantizer import Quantizer
from etude.nn.vq import VQ
from etude.storage.models import tensors_digest

_NETWORKS: dict[str, type[DenseNetwork | TransformerNetwork]] = {
    "dense": DenseNetwork,
    "transformer": TransformerNetwork,
}


class Skills(Model):
    kind = "skills"
    spec: SkillsSpec
    network: DenseNetwork | TransformerNetwork
    quantizer: Quantizer

    def __init__(self, spec: SkillsSpec) -> None:
        super().__init__()
        self.spec, config = spec, spec.quantizer
        self.scale = ChunkScale(spec.chunk)
        self.network = _NETWORKS[spec.network.architecture](spec)
        self.quantizer = (
            PublishedFSQ(config.levels)
            if config.method == "fsq"
            else VQ(config.codes, config.code_width, normalize=True)
        )

    @property
    def fps(self) -> float | None:
        return self.spec.fps

    @property
    def fingerprint(self) -> str:
        """Of all but the decoder's layers, which a policy may go on training."""
        weights = self.state_dict().items()
        return tensors_digest({k: v for k, v in weights if not k.startswith("network.decoder.")})

    @property
    def digest_as_parent(self) -> str:
        return self.fingerprint

    @torch.no_grad()
    def encode(self, actions: ArrayLike, state: ArrayLike | None = None) -> np.ndarray:
        """Chunks in the data's units, (n, length, width), to integers, (n, tokens).

        Args:
            state: (n, state width), at each chunk's start, if the actions are relative to it.
        """
        chunk = self.spec.chunk
        chunks = self._checked(actions, "actions", chunk.length, chunk.width).float()
        with plain_float32(self.device):
            latents = self.network.encode(self.scale(chunks, self._state(state, len(chunks))))
            return self.quantizer.assign(latents).tokens.cpu().numpy()

    @torch.no_grad()
    def decode(self, tokens: ArrayLike, state: ArrayLike | None = None) -> np.ndarray:
        """The inverse of `encode`."""
        given, size = self._checked(tokens, "tokens", self.spec.network.tokens), self.vocabulary
        if given.is_floating_point() or ((given < 0) | (given >= size)).any():
            raise DataError(f"tokens must be integers from 0 to {size - 1:,}.")
        scaled = self.network.decode(self.quantizer.codes(given.long()))
        return self.scale.restore(scaled, self._state(state, len(given))).cpu().numpy()

    @property
    def vocabulary(self) -> int:
        return self.quantizer.vocabulary

    def _state(self, state: ArrayLike | None, count: int) -> Tensor | None:
        keys = self.spec.chunk.state
        if not keys:
            return None
        checked = None if state is None else self._checked(state, "state", sum(keys.values()))
        if checked is None or len(checked) != count:
            raise DataError(
                f"These skills are relative to {', '.join(keys)}. Give each one's state."
            )
        return checked.float()

    def _checked(self, values: ArrayLike, name: str, *shape: int) -> Tensor:
        array = as_array(values, name)
        if array.shape[1:] != shape or array.dtype.kind not in "iuf" or array.size == 0:
            wanted = ", ".join(map(str, ("n", *shape)))
            raise DataError(f"{name} must be numbers of shape ({wanted}), not {array.shape}.")
        if not np.isfinite(array).all():
            raise DataError(f"{name} must be finite.")
        plain = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        return torch.from_numpy(plain).to(self.device)
