"""How sure a rate is."""

import math

_Z = 1.959964
"""For 95%."""


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's (1927) interval, which stays honest at rates near 0 and 1."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    reach = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - reach if successes else 0.0, centre + reach if successes < trials else 1.0)
