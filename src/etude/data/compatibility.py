"""Whether data sets mean the same by their actions and states, so that one model can take both."""

from collections.abc import Sequence

import numpy as np

from etude.data.cached import state_of
from etude.data.episode import Dataset, spread
from etude.data.problems import a_few
from etude.data.survey import CONSTANT_RANGE
from etude.errors import DataError

_SAMPLED_EPISODES = 64
_RATIO = 20
"""Below the 57 of degrees to radians, and above what tasks usually differ by."""
_LARGE = 10
"""More than an arm's radians or metres come to."""
_REMEDY = "Convert one, or choose other keys with --sources. If it is meant, add --allow-mismatch."


def check_alike(datasets: Sequence[Dataset], keys: Sequence[Sequence[str]], what: str) -> None:
    """Refuse dimensions in another order, or in other units. `keys` has each data set's own."""
    having = [pair for pair in zip(datasets, keys, strict=True) if pair[1] and not pair[0].stills]
    if len(having) < 2:
        return
    first, *others = (_Dimensions(*pair) for pair in having)
    # Other widths are refused where the examples are made, if the model reads them.
    for other in (other for other in others if len(other.low) == len(first.low)):
        start = f"{first.source} and {other.source} differ in their {what}"
        if first.names and other.names:
            pairs = enumerate(zip(first.names, other.names, strict=True))
            if unlike := [f"{n} is {a} or {b}" for n, (a, b) in pairs if a.lower() != b.lower()]:
                raise DataError(f"{start}: dimension {a_few(unlike)}.\n{_REMEDY}")
        moving = first.moves & other.moves
        small, large = np.sort([first.magnitude, other.magnitude], axis=0)
        apart = moving & (large > _RATIO * small)
        # One task may barely turn a wrist that another does. Few small values are let pass.
        if (apart & (large > _LARGE)).any() or 2 * apart.sum() > moving.sum():
            lines = "".join(
                f"  {(first.names or other.names or range(len(apart)))[n]}: "
                f"{first.span(n)}, against {other.span(n)}\n"
                for n in np.flatnonzero(apart)[:8].tolist()
            )
            raise DataError(f"{start}, as if in other units:\n{lines}{_REMEDY}")


class _Dimensions:
    def __init__(self, dataset: Dataset, keys: Sequence[str]) -> None:
        sample = spread(len(dataset), _SAMPLED_EPISODES)
        values = np.concatenate([state_of(dataset[index], keys) for index in sample])
        self.source, self.low, self.high = dataset.source, values.min(0), values.max(0)
        self.magnitude, self.moves = np.abs(values).max(0), self.high - self.low > CONSTANT_RANGE
        names = [name for key in keys for name in dataset.names.get(key, [])]
        self.names = names if len(names) == len(self.low) else []

    def span(self, dimension: int) -> str:
        return f"{self.low[dimension]:.3g} to {self.high[dimension]:.3g}"
