"""What the networks over a tokenizer share: from frames to tokens, and from codes to frames."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from etude.data.frames import resize
from etude.families.tokenizer.model import Tokenizer
from etude.families.world.clips import Clips
from etude.families.world.config import WorldSpec
from etude.families.world.dynamics.base import Dynamics, Memory, Past, Sample

_NOTICEABLE_CHANGE = 0.06
"""Where the imagined image has changed by this much, half of the prompt's detail is kept."""


class TokenDynamics(Dynamics):
    """Tokens are int64 (batch, time, cameras, rows, columns)."""

    tokenizer: Tokenizer

    def __init__(self, spec: WorldSpec, tokenizer: Tokenizer) -> None:
        super().__init__(spec)
        self.code_shape = (*tokenizer.grid, tokenizer.channels)
        vars(self)["tokenizer"] = tokenizer  # Not a submodule: it is frozen, and stored once.

    def begin(self, tokens: Tensor, actions: Tensor) -> Memory:
        """From p true frames and the p − 1 actions between them."""
        raise NotImplementedError

    def advance(
        self, memory: Memory, actions: Tensor, sample: Sample, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The next frame's codes and the summary, without a time axis. It updates the memory."""
        raise NotImplementedError

    def encode(self, frames: Sequence[Tensor]) -> Tensor:
        return self.tokenizer.quantizer.codes(self._tokens(frames))

    def codes_of(self, clips: Clips) -> tuple[Tensor, Tensor]:
        codes = self.tokenizer.quantizer.codes
        return codes(torch.cat(clips.first, dim=1)), codes(clips.tokens)

    def start(self, past: Past) -> Memory:
        tokens = self._tokens(past.frames)
        codes = self.tokenizer.quantizer.codes(tokens[:, -1])
        memory = self.begin(tokens, past.actions) | {"codes": codes}
        for camera, frames in enumerate(past.frames if self.spec.keep_detail else ()):
            memory[f"before {camera}"] = before = self._decode(codes[:, camera])
            true = frames[:, -1].movedim(-1, 1) / 255
            memory[f"detail {camera}"] = true - _enlarge(before, true.shape[2:])
        return memory

    def step(self, memory: Memory, actions: Tensor, sample: Sample, noise: Tensor) -> Tensor:
        memory["codes"], summary = self.advance(memory, actions, sample, noise)
        return summary

    def draw(self, memory: Memory, rows: Any, sizes: Sequence[Sequence[int]]) -> list[Tensor]:
        """With the detail that tokens lose, wherever nothing moved."""
        images = []
        for camera, size in enumerate(sizes):
            decoded = self._decode(memory["codes"][rows, camera])
            image = _enlarge(decoded, size)
            if self.spec.keep_detail:
                change = (decoded - memory[f"before {camera}"][rows]).square().mean(1, keepdim=True)
                change = F.avg_pool2d(change, 3, stride=1, padding=1, count_include_pad=False)
                unchanged = _enlarge(1 / (1 + change / _NOTICEABLE_CHANGE**2), size)
                image = torch.addcmul(image, unchanged, memory[f"detail {camera}"][rows])
            images.append(image.movedim(1, -1))
        return images

    def _tokens(self, frames: Sequence[Tensor]) -> Tensor:
        def encoded(camera: Tensor) -> Tensor:
            sized = resize(camera.cpu().numpy(), self.tokenizer.spec.image_size)
            tokens = self.tokenizer.encode(sized.reshape(-1, *sized.shape[-3:]))
            return torch.tensor(tokens, device=camera.device).unflatten(0, camera.shape[:-3])

        return torch.stack([encoded(camera) for camera in frames], dim=-3)

    def _decode(self, codes: Tensor) -> Tensor:
        """With channels first, where resizing is fastest."""
        return self.tokenizer.to_images(codes).movedim(-1, 1).contiguous()


def _enlarge(planes: Tensor, size: Sequence[int]) -> Tensor:
    is_sized = tuple(planes.shape[2:]) == tuple(size)
    return planes if is_sized else F.interpolate(planes, size, mode="bilinear")
