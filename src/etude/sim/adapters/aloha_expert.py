"""A script for ALOHA's cube transfer: ACT's waypoints, followed by inverse kinematics."""

from functools import cache
from typing import Any

import numpy as np

from etude.errors import import_extra
from etude.sim.tasks import Observation

CUBE = "observation.environment_state"
STATE = "observation.state"

_TIP = np.array([0.1347, 0, -0.002])
"""Between the fingers, in the frame of `gripper_link`. All lengths are in metres."""
_MEETING = np.array([0, 0.5, 0.25])
_DAMPING = 1e-3
_WEIGHTS = np.array([1, 1, 1, 0.3, 0.3, 0.3])
"""Of the errors in position and in rotation."""
_CLOSED, _OPEN = 0.0, 1.0

Waypoint = tuple[int, np.ndarray, np.ndarray, float]
"""A step; the tip's position; its rotation vector from the arm's zero pose; the gripper."""


def scene() -> str:
    assets = import_extra("gym_aloha.constants", "aloha").ASSETS_DIR
    return str(assets / "bimanual_viperx_transfer_cube.xml")


class TransferExpert:
    """It looks only at an episode's first observation."""

    def __init__(self) -> None:
        self.step = 0

    def __call__(self, observation: Observation) -> np.ndarray:
        if self.step == 0:
            state, (left, right) = observation[STATE], _waypoints(observation[CUBE][:3])
            self.arms = _Arm("left", state[:6], left), _Arm("right", state[7:13], right)
        self.step += 1
        return np.concatenate([arm.command(self.step) for arm in self.arms])


def _waypoints(cube: np.ndarray) -> tuple[list[Waypoint], list[Waypoint]]:
    x, y, z = np.eye(3)
    rolled, tilted, level = np.radians(90) * x, np.radians(-60) * y, np.zeros(3)
    back, forward = _MEETING - 0.1 * x - 0.02 * z, _MEETING + 0.02 * x - 0.02 * z
    left = [
        (100, back, rolled, _OPEN),
        (260, forward, rolled, _OPEN),
        (310, forward, rolled, _CLOSED),
        (360, back, level, _CLOSED),
    ]
    right = [
        (90, cube + 0.08 * z, tilted, _OPEN),
        (130, cube - 0.025 * z, tilted, _OPEN),
        (170, cube - 0.025 * z, tilted, _CLOSED),
        (200, _MEETING + 0.05 * x, tilted, _CLOSED),
        (220, _MEETING, tilted, _CLOSED),
        (310, _MEETING, tilted, _OPEN),
        (360, _MEETING + 0.1 * x, tilted, _OPEN),
    ]
    return left, right


class _Arm:
    """A kinematic copy, which takes one damped least-squares step towards each target."""

    def __init__(self, side: str, angles: np.ndarray, waypoints: list[Waypoint]) -> None:
        import mujoco

        self.model, self.data = _model(), mujoco.MjData(_model())
        self.link = self.data.body(f"vx300s_{side}/gripper_link")
        first = self.model.joint(f"vx300s_{side}/waist").id
        self.joints = slice(first, first + 6)
        _, self.zero = self._pose()
        self.data.qpos[self.joints] = angles
        tip, rotation = self._pose()
        waypoints = [(0, tip, (rotation * self.zero.inv()).as_rotvec(), _CLOSED), *waypoints]
        self.steps, *self.path = np.array([np.hstack(waypoint) for waypoint in waypoints]).T

    def command(self, step: int) -> np.ndarray:
        import mujoco

        target = np.array([np.interp(step, self.steps, values) for values in self.path])
        tip, rotation = self._pose()
        turn = rotation.from_rotvec(target[3:6]) * self.zero * rotation.inv()
        error = _WEIGHTS * np.concatenate([target[:3] - tip, turn.as_rotvec()])
        whole = np.zeros((6, self.model.nv))
        mujoco.mj_jac(self.model, self.data, whole[:3], whole[3:], tip, self.link.id)
        jacobian = _WEIGHTS[:, None] * whole[:, self.joints]
        change = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + _DAMPING * np.eye(6), error)
        angles = (self.data.qpos[self.joints] + change).clip(*self.model.jnt_range[self.joints].T)
        self.data.qpos[self.joints] = angles
        return np.append(angles, target[6])

    def _pose(self) -> tuple[np.ndarray, Any]:
        import mujoco
        from scipy.spatial.transform import Rotation

        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        rotation = Rotation.from_quat(self.link.xquat, scalar_first=True)
        return self.link.xpos + rotation.apply(_TIP), rotation


@cache
def _model() -> Any:
    return import_extra("mujoco", "aloha").MjModel.from_xml_path(scene())
