"""How sure a rate is."""

import math
from collections.abc import Sequence

_Z = 1.959964
"""For 95%."""


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's (1927) interval, which stays honest at rates near 0 and 1."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    reach = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - reach if successes else 0.0, centre + reach if successes < trials else 1.0)


def paired(before: Sequence[bool], after: Sequence[bool]) -> tuple[float, float]:
    """For the change in a rate, from pairs of trials that share a start (Bonett and Price 2012)."""
    pairs = list(zip(before, after, strict=True))
    changes = ((False, True), (True, False))
    won, lost = ((pairs.count(change) + 1) / (len(pairs) + 2) for change in changes)
    reach = _Z * math.sqrt((won + lost - (won - lost) ** 2) / (len(pairs) + 2))
    return max(won - lost - reach, -1.0), min(won - lost + reach, 1.0)
