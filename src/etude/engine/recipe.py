"""The contract between the engine and a model: the recipe owns the mathematics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from etude.engine.config import OptimizerConfig
from etude.storage.media import Picture, Video

Batch = Any
"""Examples collated as torch's DataLoader would, on the training device."""


@dataclass(frozen=True)
class Phase:
    """Modules that are updated together, by one optimiser."""

    modules: Sequence[nn.Module | nn.Parameter]
    optimizer: OptimizerConfig | None = None
    """Includes clipping. By default the run's."""
    lr: float | None = None
    """Peak learning rate. By default the run's."""
    first_step: int = 0
    """The phase sits out until this step."""


class Recipe(nn.Module):
    """A model and its losses. Only `forward` is required.

    Keep all state in parameters and buffers, and draw randomness from the global generators of
    torch, numpy or Python. The engine then makes the run resumable, bit for bit.
    """

    collect_every = 0
    """The steps in a round of `collect`. With 0, the whole run is one round."""

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        """Named values of shape (batch,). The engine minimises the mean of `loss`, and logs all.

        A value with more axes is a statistic for `after_step`, and is not logged.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(batch, phase, step).")

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        """For masked terms, the number of valid items in the batch.

        `forward` gives each term named here as a sum over each example's valid items, and the
        engine divides by the count of the whole step. If `forward` returns no `loss`, the loss is
        the sum of these terms' averages.
        """
        return {}

    def after_step(self, totals: dict[str, Tensor]) -> None:
        """Update buffers. Not called on a skipped step.

        Args:
            totals: Each value of `forward`, summed over its first axis, the microbatches and the
                processes. Those of a later phase are named `PHASE/NAME`.
        """

    def phases(self) -> Mapping[str, Phase]:
        """What is trained, in order. Anything in no phase is frozen, and stays in eval mode."""
        return {"main": Phase([self])}

    def fit(self, dataset: Any) -> None:
        """Fill buffers, such as a normaliser's, before the first step. Skipped on resume."""

    def collect(self, dataset: Any, number: int) -> tuple[Any, Mapping[str, float]]:
        """The examples of round `number`, in place of `dataset`, and scores to log.

        Called in one process, in eval mode, on the unsharded EMA weights that the round began
        with. A run that resumes calls it again, so it must keep nothing from earlier rounds.
        """
        return dataset, {}

    def inherit(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Choose what the exported module takes from the weights of `init`."""
        return weights

    def calibrated_buffers(self) -> Mapping[str, Tensor]:
        """New values, by name, for buffers that must suit the exported weights.

        Called before each validation, in one process, on unsharded EMA weights. The buffers must
        belong to a module that is in no phase, so that they are not averaged.
        """
        return {}

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        """Validation values, of shape (batch,).

        Unless this is overridden, the engine calls `forward` with the first phase and the current
        step.
        """
        return self(batch, next(iter(self.phases())), 0)

    def report(self, batch: Batch) -> Mapping[str, Picture | Video | float]:
        """Images, videos and scores for one held-out batch, at each validation."""
        return {}

    def blocks(self) -> Sequence[nn.Module]:
        """The units for sharding, compiling and activation checkpointing."""
        return []

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        """The part of the recipe that a model folder holds, and the JSON that describes it."""
        return self, {"kind": "custom", "recipe": type(self).__qualname__}

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Recipe, method)
