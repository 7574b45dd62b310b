"""`push`: steer a pusher so that it shoves a puck onto a goal.

The table is the unit square, with x to the right and y downwards, as in the image. Nothing has
momentum, so one frame shows the whole state.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

PUSHER_RADIUS = 0.065
PUCK_RADIUS = 0.09
CONTACT = PUSHER_RADIUS + PUCK_RADIUS
GOAL_RADIUS = 0.125
TOLERANCE = 0.04
"""The task is solved when the puck's centre is this close to the goal's."""
SPEED = 0.035
"""How far a full action moves the pusher along each axis."""
MAX_STEPS = 100
FPS = 10
SIZE = 64

CAMERA = "observation.images.top"
STATE = "observation.state"
LAYOUT = "observation.environment_state"

_SUBSTEPS = 3
_TABLE, _GOAL, _PUCK, _PUSHER = np.array(
    [(243, 239, 230), (168, 216, 185), (232, 106, 51), (38, 84, 166)], dtype=np.float32
)

Observation = dict[str, np.ndarray]


class PushEnv(gymnasium.Env[Any, np.ndarray]):
    """Observations hold an image, the pusher's position, and the puck's and the goal's.

    The action is the pusher's velocity, each axis from −1 to 1. The reward is how much closer the
    puck came to the goal, plus 1 on success, which ends the episode and sets `info["success"]`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": FPS}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = spaces.Dict(
            {
                CAMERA: spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8),
                STATE: spaces.Box(0, 1, (2,), np.float32),
                LAYOUT: spaces.Box(0, 1, (4,), np.float32),
            }
        )
        # Points are complex numbers, x + iy: plain Python is far quicker than numpy on pairs.
        self.pusher = self.puck = self.goal = 0j

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        while True:
            # The puck starts far enough from the walls for the pusher to get behind it.
            self.pusher, self.puck, self.goal = (
                complex(*self.np_random.uniform(margin, 1 - margin, 2))
                for margin in (0.1, 0.26, 0.2)
            )
            if abs(self.puck - self.goal) > 0.3 and abs(self.pusher - self.puck) > CONTACT + 0.05:
                return self._observe(), {"success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != (2,) or not np.isfinite(action).all():
            raise ValueError(f"An action of push is two finite numbers, not {action!r}.")
        before = abs(self.puck - self.goal)
        velocity = complex(*np.clip(action, -1, 1).tolist())
        for _ in range(_SUBSTEPS):
            self.pusher = _on_table(self.pusher + velocity * SPEED / _SUBSTEPS, PUSHER_RADIUS)
            self.puck = _on_table(_clear_of(self.puck, self.pusher), PUCK_RADIUS)
            # A puck that the wall holds stops the pusher.
            self.pusher = _on_table(_clear_of(self.pusher, self.puck), PUSHER_RADIUS)
        after = abs(self.puck - self.goal)
        success = after < TOLERANCE
        return self._observe(), before - after + success, success, False, {"success": success}

    def render(self) -> Any:
        return self._draw() if self.render_mode else None

    def _observe(self) -> Observation:
        points = np.array([self.pusher, self.puck, self.goal], np.complex64).view(np.float32)
        return {CAMERA: self._draw(), STATE: points[:2], LAYOUT: points[2:]}

    def _draw(self) -> np.ndarray:
        canvas = np.tile(_TABLE, (SIZE, SIZE, 1))
        _paint_disc(canvas, self.goal, GOAL_RADIUS, _GOAL)
        _paint_disc(canvas, self.puck, PUCK_RADIUS, _PUCK)
        _paint_disc(canvas, self.pusher, PUSHER_RADIUS, _PUSHER)
        return canvas.round().astype(np.uint8)


def _on_table(centre: complex, radius: float) -> complex:
    x, y = (min(max(value, radius), 1 - radius) for value in (centre.real, centre.imag))
    return complex(x, y)


def _clear_of(centre: complex, other: complex) -> complex:
    """Move one disc the shortest way out of the other."""
    offset = centre - other
    return other + offset / abs(offset) * CONTACT if abs(offset) < CONTACT else centre


def _paint_disc(canvas: np.ndarray, centre: complex, radius: float, colour: np.ndarray) -> None:
    """Edge pixels blend by how much of them is covered, so motion below a pixel shows."""
    x, y, reach = centre.real * SIZE, centre.imag * SIZE, radius * SIZE + 0.5
    top, bottom = max(int(y - reach), 0), min(int(y + reach) + 1, SIZE)
    left, right = max(int(x - reach), 0), min(int(x + reach) + 1, SIZE)
    distance = np.hypot(np.arange(top, bottom)[:, None] + 0.5 - y, np.arange(left, right) + 0.5 - x)
    window = canvas[top:bottom, left:right]
    window += (reach - distance).clip(0, 1)[..., None] * (colour - window)
