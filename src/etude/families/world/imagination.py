"""A batch of futures, advanced one frame at a time. Everything that imagines goes through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from etude.data.frames import resize
from etude.errors import ConfigError
from etude.families.tokenizer.pixels import to_floats, to_uint8
from etude.families.world.canvas import Canvas
from etude.families.world.one_pass import OnePassMemory, OnePassNetwork
from etude.families.world.token_by_token import TokenByTokenMemory
from etude.nn.sampling import Sampler

if TYPE_CHECKING:
    from etude.families.world.model import WorldModel

GREEDY = Sampler()


@dataclass(frozen=True)
class Prompt:
    """The true past of each future in a batch."""

    frames: Sequence[np.ndarray]
    """For each camera, uint8 (batch, p, height, width, 3) in any size."""
    actions: np.ndarray
    """Between those frames, (batch, p − 1, stride[, width])."""
    state: np.ndarray | None = None
    """At the last frame, (batch, width). Without it, no head is asked."""
    seeds: Sequence[Any] = ()
    """For sampling, one for each future, so that none depends on what shares its batch."""


@dataclass(frozen=True)
class Outcome:
    frames: list[np.ndarray]
    """For each camera, uint8 (batch, height, width, 3) in the prompt's size."""
    guesses: dict[str, np.ndarray]
    """The heads' answers, by label."""


class Imagination:
    @torch.no_grad()
    def __init__(self, model: "WorldModel", prompt: Prompt, sampler: Sampler = GREEDY) -> None:
        self.model, self.sampler = model, sampler
        tokenizer, network, spec = model.tokenizer, model.network, model.spec
        if sampler.temperature and spec.network.is_one_pass:
            raise ConfigError(
                "A one-pass model imagines one future, so it takes no temperature. "
                "A token-by-token model, such as world-base, samples."
            )
        used = 2 if spec.network.is_one_pass else spec.network.context - 1
        seen = [frames[:, -used:] for frames in prompt.frames]
        if spec.network.recall and prompt.frames[0].shape[1] > used:
            seen = [frames[:, [0, -2, -1]] for frames in prompt.frames]
        views = [self._encode(frames) for frames in seen]
        self.canvases = [
            Canvas(
                tokenizer, to_floats(frames[:, -1], model.device), tokens[:, -1], spec.keep_detail
            )
            for frames, tokens in zip(seen, views, strict=True)
        ]
        tokens = torch.cat(views, dim=2)
        actions = self._tensor(prompt.actions[:, prompt.actions.shape[1] + 1 - tokens.shape[1] :])
        self.codes = tokenizer.quantizer.codes(tokens[:, -1])
        """Of the latest frame, (batch, cameras × rows, columns, channels)."""
        self.first = tokenizer.quantizer.codes(tokens[:, 0])
        """The same of the earliest frame in memory."""
        self.memory: Any
        if isinstance(network, OnePassNetwork):
            self.memory = OnePassMemory(network, tokenizer.quantizer.codes(tokens), actions)
        else:
            self.memory = TokenByTokenMemory(network, tokens, actions)
        self.state = None if prompt.state is None else self._tensor(prompt.state)
        self.generators = [np.random.default_rng(seed) for seed in prompt.seeds]

    @torch.no_grad()
    def step(self, actions: np.ndarray) -> Outcome:
        """Take each future's actions up to its next frame, (batch, stride[, width])."""
        guesses = self.advance(actions)
        return Outcome(self.draw(), guesses)

    @torch.no_grad()
    def advance(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """The same without drawing the frames. Returns the heads' answers."""
        self.codes, summary = self._advance(self._tensor(actions))
        guesses = {} if self.state is None else self.model.heads(summary, self.state)
        self.state = guesses.get("state", self.state)
        return {name: values.cpu().numpy().copy() for name, values in guesses.items()}

    @torch.no_grad()
    def draw(self, rows: np.ndarray | slice = slice(None)) -> list[np.ndarray]:
        """The latest frames of some futures, as `Outcome.frames`."""
        views = zip(self.canvases, self.codes[rows].chunk(len(self.canvases), dim=1), strict=True)
        return [to_uint8(canvas.draw(part, rows)) for canvas, part in views]

    def videos(self, actions: np.ndarray) -> list[np.ndarray]:
        """For each camera, the frames that follow actions of shape (batch, time, ...)."""
        steps = [self.step(action).frames for action in actions.swapaxes(0, 1)]
        return [np.stack(frames, axis=1) for frames in zip(*steps, strict=True)]

    def replace(self, rows: np.ndarray, other: "Imagination") -> None:
        """Start some futures anew, as those of another batch."""
        self.memory.replace(rows, other.memory)
        self.first[rows], self.codes[rows] = other.first, other.codes
        for mine, theirs in zip(self.canvases, other.canvases, strict=True):
            mine.replace(rows, theirs)
        if self.state is not None and other.state is not None:
            self.state[rows] = other.state
        for row, generator in zip(rows, other.generators, strict=True):
            self.generators[row] = generator

    def keep(self, rows: np.ndarray) -> None:
        """Go on with only some of the futures."""
        for part in (self.memory, *self.canvases):
            part.keep(rows)
        self.first, self.codes = self.first[rows], self.codes[rows]
        self.state = None if self.state is None else self.state[rows]
        self.generators = [self.generators[row] for row in rows] if self.generators else []

    def _encode(self, frames: np.ndarray) -> Tensor:
        tokenizer = self.model.tokenizer
        sized = resize(frames, tokenizer.spec.image_size)
        tokens = self._tensor(tokenizer.encode(sized.reshape(-1, *sized.shape[2:])))
        return tokens.unflatten(0, frames.shape[:2])

    def _advance(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        quantizer = self.model.tokenizer.quantizer
        if isinstance(self.memory, OnePassMemory):
            codes, summary = self.memory.step(actions)
            # A decoder of FSQ's codes makes sense of what lies between them. A codebook's does not.
            is_smooth = self.model.spec.tokenizer.quantizer.method == "fsq"
            return codes if is_smooth else quantizer.codes(quantizer.tokens(codes)), summary

        chances = np.zeros((len(actions), self.memory.network.block), np.float32)
        for row, generator in zip(chances, self.generators, strict=False):
            generator.random(dtype=np.float32, out=row)
        drawn = self._tensor(chances)
        tokens, summary = self.memory.step(actions, lambda x, at: self.sampler(x, drawn[:, at]))
        return quantizer.codes(tokens), summary

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.model.device)
