"""A script that solves `push`: go round the puck, then drive through it towards the goal."""

import cmath

import numpy as np

from etude.sim.push import CONTACT, LAYOUT, SPEED, STATE, Observation

_CLEARANCE = 0.03
_LINED_UP = 0.7
"""Radians off the line through puck and goal within which the pusher closes in."""
_STRIDE = 0.45
"""Radians round the puck that the pusher aims ahead."""


def push_expert(observation: Observation) -> np.ndarray:
    """The action for one observation. It has no memory, so it recovers from any disturbance."""
    pusher = complex(*observation[STATE].tolist())
    puck, goal = (complex(*point) for point in observation[LAYOUT].reshape(2, 2).tolist())

    bearing = cmath.phase(pusher - puck)
    turn = cmath.phase((puck - goal) / (pusher - puck))
    # From full clearance when off to the side, smoothly to pressing when right behind the puck.
    alignment = max(0.0, 1 - (turn / _LINED_UP) ** 2)
    radius = CONTACT + _CLEARANCE - alignment * (_CLEARANCE + 0.8 * SPEED)
    stride = max(_STRIDE, np.arccos(min(1.0, (CONTACT + _CLEARANCE) / abs(pusher - puck))))
    # Turning further than the line steers the puck back onto it.
    target = puck + cmath.rect(radius, bearing + np.clip(1.5 * turn, -stride, stride))

    velocity = (target - pusher) / SPEED
    velocity /= max(1.0, abs(velocity))
    return np.array([velocity.real, velocity.imag], dtype=np.float32)
