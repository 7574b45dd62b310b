"""A batch of futures, advanced one frame at a time. Everything that imagines goes through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from etude.data.frames import resize
from etude.errors import ConfigError
from etude.families.tokenizer.pixels import to_floats, to_uint8
from etude.families.world.detail import detail_of, render
from etude.families.world.networks import WorldNetworks
from etude.nn.sampling import Sampler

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


class Imagination:
    @torch.no_grad()
    def __init__(self, model: WorldNetworks, prompt: Prompt, sampler: Sampler = GREEDY) -> None:
        self.model, self.sampler = model, sampler
        tokenizer, network, count = model.tokenizer, model.network, prompt.frames[0].shape[1]
        if sampler.temperature and not network.noise_width:
            raise ConfigError(
                f"A {model.spec.network.architecture} model imagines one future, so it takes no "
                "temperature. An autoregressive model, such as world-base, samples."
            )
        used = network.remembered(count)
        tokens = torch.stack([self._encode(frames[:, used]) for frames in prompt.frames], dim=2)
        self.memory = network.start(tokens, self._tensor(prompt.actions[:, count - len(used) :]))
        first, codes = (tokenizer.quantizer.codes(tokens[:, index]) for index in (0, -1))
        generators = np.array([np.random.default_rng(s) for s in prompt.seeds or [0] * len(codes)])
        self.own: dict[str, Any] = {"first": first, "codes": codes, "generators": generators}
        if prompt.state is not None:
            self.own["state"] = self._tensor(prompt.state)
        self.sizes = [frames.shape[2:4] for frames in prompt.frames]
        self.details = [
            detail_of(tokenizer, to_floats(frames[:, -1], model.device), codes[:, camera])
            if model.spec.keep_detail
            else {}
            for camera, frames in enumerate(prompt.frames)
        ]

    @property
    def codes(self) -> Tensor:
        """Of the latest frame, (batch, cameras, rows, columns, channels)."""
        return self.own["codes"]

    @property
    def first(self) -> Tensor:
        """The same of the earliest true frame in memory."""
        return self.own["first"]

    @torch.no_grad()
    def advance(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """Take (batch, stride[, width]) actions. Returns what the heads predict, by label."""
        own, network = self.own, self.model.network
        noise = np.stack([g.random(network.noise_width, np.float32) for g in own["generators"]])
        own["codes"], summary = network.step(
            self.memory, self._tensor(actions), self.sampler, self._tensor(noise)
        )
        predicted = self.model.heads(summary, own["state"]) if "state" in own else {}
        if "state" in predicted:
            own["state"] = predicted["state"]
        return {label: values.cpu().numpy().copy() for label, values in predicted.items()}

    @torch.no_grad()
    def draw(self, rows: np.ndarray | slice = slice(None)) -> list[np.ndarray]:
        """Each camera's latest frames, uint8 (rows, height, width, 3) in the prompt's size."""
        cameras = zip(self.codes[rows].unbind(dim=1), self.sizes, self.details, strict=True)
        return [
            to_uint8(render(self.model.tokenizer, codes, size, _rows_of(detail, rows)))
            for codes, size, detail in cameras
        ]

    def videos(self, actions: np.ndarray) -> list[np.ndarray]:
        """For each camera, the frames that follow actions of shape (batch, time, ...)."""
        steps = []
        for action in actions.swapaxes(0, 1):
            self.advance(action)
            steps.append(self.draw())
        return [np.stack(frames, axis=1) for frames in zip(*steps, strict=True)]

    def replace(self, rows: np.ndarray, other: "Imagination") -> None:
        """Start some futures anew, as those of another batch."""
        for mine, theirs in zip(self._parts(), other._parts(), strict=True):
            for name, values in theirs.items():
                mine[name][rows] = values

    def keep(self, rows: np.ndarray) -> None:
        """Go on with only some of the futures."""
        for part in self._parts():
            part |= _rows_of(part, rows)

    def _parts(self) -> list[dict[str, Any]]:
        return [self.memory, self.own, *self.details]

    def _encode(self, frames: np.ndarray) -> Tensor:
        tokenizer = self.model.tokenizer
        sized = resize(frames, tokenizer.spec.image_size)
        tokens = self._tensor(tokenizer.encode(sized.reshape(-1, *sized.shape[2:])))
        return tokens.unflatten(0, frames.shape[:2])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.model.device)


def _rows_of(values: dict[str, Any], rows: np.ndarray | slice) -> dict[str, Any]:
    return {name: value[rows] for name, value in values.items()}


def continued(
    model: WorldNetworks,
    frames: Sequence[np.ndarray],
    actions: np.ndarray,
    sampler: Sampler = GREEDY,
    seed: int = 0,
) -> list[np.ndarray]:
    """Each camera's frames after the true ones, given the actions from the first of those on."""
    between = frames[0].shape[1] - 1
    prompt = Prompt(frames, actions[:, :between], seeds=[(seed, n) for n in range(len(actions))])
    return Imagination(model, prompt, sampler).videos(actions[:, between:])
