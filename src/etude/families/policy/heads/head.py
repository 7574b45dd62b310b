"""What every action head offers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from etude.families.skills.config import ChunkSpec
from etude.families.skills.model import Skills
from etude.nn.blocks import DenseLayer
from etude.nn.sampling import Sampler


class Setup(NamedTuple):
    """What a head is built for."""

    history: int
    features: int
    chunk: ChunkSpec
    skills: Skills | None


class Context(NamedTuple):
    features: Tensor
    """The encoded observations, (batch, history, features)."""
    task: Tensor
    """(batch, the head's `task_width`)."""


class Targets(NamedTuple):
    actions: Tensor
    """Normalised, (batch, length, action width)."""
    mask: Tensor | None = None
    """Bool (batch, length): the steps that count, if not all do."""
    tokens: Tensor | None = None
    """With skills: the chunk's tokens, (batch, tokens)."""
    decoder_weight: float = 0.0
    """With skills: --decoder-loss."""


class ActionHead(nn.Module):
    task_width = 32
    noise_size = 0
    """How many random numbers a chunk takes."""

    def loss(self, context: Context, targets: Targets) -> dict[str, Tensor]:
        """`loss`, and any terms to log, each (batch,)."""
        raise NotImplementedError

    def sample(self, context: Context, noise: Tensor, sampler: Sampler) -> Tensor:
        """Normalised chunks. `noise`, uniform from 0 to 1, (batch, noise_size), decides them."""
        raise NotImplementedError

    def blocks(self) -> list[nn.Module]:
        """The units for sharding, compiling and activation checkpointing."""
        return [each for part in self.children() if isinstance(part, Trunk) for each in part.layers]


class Trunk(nn.Module):
    """Residual layers from a `Context` to (batch, width), each modulated by the task."""

    def __init__(self, setup: Setup, width: int, layers: int, dropout: float = 0.0) -> None:
        super().__init__()
        task = ActionHead.task_width
        self.embed = nn.Linear(setup.history * setup.features + task, width)
        self.layers = nn.ModuleList(DenseLayer(width, dropout, task) for _ in range(layers))

    def forward(self, context: Context) -> Tensor:
        hidden = self.embed(torch.cat([context.features.flatten(1), context.task], dim=1))
        for layer in self.layers:
            hidden = layer(hidden, context.task)
        return hidden
