"""From a recipe's named values to averages: the one place that knows how they are weighted."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from etude.errors import ConfigError


def check_values(values: Any, counted: Mapping[str, Any], size: int, method: str) -> None:
    """Refuse what would otherwise be averaged wrongly without a sign."""
    if not isinstance(values, Mapping) or not all(isinstance(v, Tensor) for v in values.values()):
        raise ConfigError(f'{method} must return a dictionary of tensors, like {{"loss": ...}}.')
    for name, value in values.items():
        # Any other single number is logged as it is, and a statistic has more axes.
        strict = name == "loss" and name not in counted
        if (strict or value.ndim == 1) and name not in counted and value.shape != (size,):
            raise ConfigError(
                f"{method} must give one {name} per example, shape ({size},), not "
                f'{tuple(value.shape)}. Use reduction="none" and average over the other axes; '
                "a statistic for after_step needs two axes or more."
            )


def loss_terms(values: Mapping[str, Any], counted: Mapping[str, Any]) -> list[str]:
    """The names of the values whose averages add up to the loss."""
    return ["loss"] if "loss" in values else [name for name in values if name in counted]


def sums_of(
    values: Mapping[str, Tensor], counted: Mapping[str, Any], size: int
) -> dict[str, float]:
    """Each loggable value summed over a microbatch of `size`, on the host, in float64."""
    sums = {}
    for name, value in values.items():
        if value.ndim == 1 or name in counted:
            sums[name] = float(sum(value.flatten().tolist()))
        elif value.ndim == 0:
            sums[name] = float(value) * size
    return sums


def averages(
    parts: list[dict[str, float]], counts: Mapping[str, float], examples: int
) -> dict[str, float]:
    """Combine microbatches' sums. A term with no valid items averages to zero."""
    totals: dict[str, float] = {}
    for part in parts:
        for name, value in part.items():
            totals[name] = totals.get(name, 0.0) + value
    means = {name: total / (counts.get(name, examples) or 1) for name, total in totals.items()}
    if terms := loss_terms(means, counts):
        means["loss"] = sum(means[name] for name in terms)
    return means
