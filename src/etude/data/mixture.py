"""Several datasets drawn from as one."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from etude.data.order import Interleaved, Order, order_of
from etude.data.problems import counted
from etude.errors import ConfigError, DataError
from etude.storage.checksums import digest


class Mixture:
    """Map-style datasets end to end, with an order that draws from each by its weight.

    Args:
        weights: One for each part, in any unit. A part of weight 0 is left out. By default the
            parts' lengths, so that an epoch holds every example once.
    """

    def __init__(self, parts: Sequence[Any], weights: Sequence[float] | None = None) -> None:
        if weights is None or len(weights) == 0:
            weights = [len(part) for part in parts]
            if not any(weights):
                raise DataError("There are no examples to mix.")
        check_weights(weights, len(parts))
        for number, (part, weight) in enumerate(zip(parts, weights, strict=True), 1):
            if weight and len(part) == 0:
                raise DataError(f"Part {number} of the mixture has no examples. Weight it 0.")
        self.parts = [part for part, weight in zip(parts, weights, strict=True) if weight]
        self.weights = [float(weight) for weight in weights if weight]
        self.offsets = [0, *accumulate(map(len, self.parts))]

    @property
    def fingerprint(self) -> str:
        names = [getattr(part, "fingerprint", None) for part in self.parts]
        return digest(names, self.offsets, self.weights)

    def __len__(self) -> int:
        return self.offsets[-1]

    def __getitem__(self, index: int) -> Any:
        number, position = self._locate(index)
        return self.parts[number][position]

    def order(self, seed: int) -> Order:
        count = len(self.parts)
        orders = [order_of(part, seed * count + number) for number, part in enumerate(self.parts)]
        return orders[0] if count == 1 else Interleaved(orders, self.weights, self.offsets[:-1])

    def describe(self, index: int) -> str:
        number, position = self._locate(index)
        if hasattr(self.parts[number], "describe"):
            return self.parts[number].describe(position)
        return f"example {position} of part {number + 1}"

    def prepare(self) -> None:
        prepared = set()  # Parts may share their fields, and would each warn of the same faults.
        for part in self.parts:
            key = id(getattr(part, "fields", part))
            if hasattr(part, "prepare") and key not in prepared:
                prepared.add(key)
                part.prepare()

    def _locate(self, index: int) -> tuple[int, int]:
        index = range(len(self))[index]
        number = bisect_right(self.offsets, index) - 1
        return number, index - self.offsets[number]


def check_weights(weights: Sequence[float], count: int) -> None:
    if len(weights) != count:
        given = counted(len(weights), "weight")
        raise ConfigError(f"Got {given} for {counted(count, 'data set')}. Give one each.")
    if not any(weights) or not all(0 <= weight < math.inf for weight in weights):
        raise ConfigError(f"Weights must be 0 or more, and not all 0. They are {list(weights)}.")
