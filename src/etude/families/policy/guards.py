"""Refusing a state that is in other units than the demonstrations."""

import numpy as np

from etude.errors import DataError
from etude.families.policy.interface import Interface

_DEGREES = 180 / np.pi
_TICKS = 4096 / 360
"""In a degree, for Feetech's and Dynamixel's servos, whose middle is tick 2048."""
_MISTAKES = {
    "degrees where the data has radians": lambda state: state / _DEGREES,
    "servo ticks where the data has degrees": lambda state: (state - 2048) / _TICKS,
    "servo ticks where the data has radians": lambda state: (state - 2048) / _TICKS / _DEGREES,
    "millimetres where the data has metres": lambda state: state / 1000,
}


def check_state(state: np.ndarray, interface: Interface) -> None:
    """Refuse an episode's first state, (width,), if it is far from all demonstrations."""
    if not interface.state_range:
        return
    low, high = np.array(interface.state_range).T
    size = np.maximum(np.abs(low), np.abs(high))
    # A joint that the demonstrations hardly moved may rest a little elsewhere on another day.
    scale = np.maximum(np.maximum(high - low, size / 4), np.quantile(high - low, 0.75) / 2) + 1e-3

    def excess(values: np.ndarray, ends: tuple[np.ndarray, ...] = (low, high)) -> np.ndarray:
        return np.abs(values - values.clip(*ends)) / scale

    def mostly(holds: np.ndarray) -> bool:
        """A gripper has a unit of its own."""
        return holds.size > 0 and holds.mean() >= 0.7

    starts = tuple(np.array(interface.start_range or interface.state_range).T)
    # Radians in place of degrees are near zero, and so often within the range of every joint.
    in_degrees = (size > 4 * np.pi) & (size <= 720)
    is_small = (np.abs(state) <= 2 * np.pi) & (excess(state * _DEGREES) < 0.25)
    unusual, joint = excess(state, starts) * in_degrees, int(excess(state).argmax())
    reordered = np.sort(state)[np.argsort(np.argsort(starts[0] + starts[1]))]
    if in_degrees.sum() > 1 and mostly(is_small[in_degrees]) and unusual.max() > 0.1:
        joint, cause = int(unusual.argmax()), "radians where the data has degrees"
    elif excess(state)[joint] > 0.5 and excess(reordered, starts).max() < 0.05:
        cause = "the joints in another order"
    elif excess(state)[joint] > 2:
        fits = {
            cause: excess(convert(state), starts).mean()
            for cause, convert in _MISTAKES.items()
            if mostly(excess(convert(state)) < 0.25) and excess(convert(state))[joint] < 0.25
        }
        cause = min(fits, key=fits.__getitem__, default="another unit, order or calibration")
    else:
        return
    raise DataError(
        f"{interface.joints[joint]} is {state[joint]:.4g}, and the demonstrations had it from "
        f"{low[joint]:.4g} to {high[joint]:.4g}. The likely cause: {cause}. If the state is right, "
        "turn this check off with check_state=False, or `etude serve --no-check-state`."
    )
