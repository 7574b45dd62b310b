"""Rigid motions as matrices."""

from collections.abc import Sequence

import numpy as np


def about(axis: int, angle: float) -> np.ndarray:
    """A turn about x, y or z, (4, 4)."""
    matrix, a, b = np.eye(4), (axis + 1) % 3, (axis + 2) % 3
    matrix[a, a] = matrix[b, b] = np.cos(angle)
    matrix[b, a], matrix[a, b] = np.sin(angle), -np.sin(angle)
    return matrix


def origin_of(xyz: Sequence[float], rpy: Sequence[float]) -> np.ndarray:
    """A URDF's `origin`, (4, 4)."""
    matrix = about(2, rpy[2]) @ about(1, rpy[1]) @ about(0, rpy[0])
    matrix[:3, 3] = xyz
    return matrix


def axes_of(quaternion: Sequence[float]) -> tuple[float, ...]:
    """The turned x, y and z axes, one after the other. Plain floats are quicker for so few."""
    x, y, z, w = quaternion
    s = 2 / (x * x + y * y + z * z + w * w)
    return (
        *(1 - s * (y * y + z * z), s * (x * y + z * w), s * (x * z - y * w)),
        *(s * (x * y - z * w), 1 - s * (x * x + z * z), s * (y * z + x * w)),
        *(s * (x * z + y * w), s * (y * z - x * w), 1 - s * (x * x + y * y)),
    )


def rotation_of(quaternion: Sequence[float]) -> np.ndarray:
    return np.reshape(axes_of(quaternion), (3, 3)).T


def rpy_of(rotation: np.ndarray) -> list[float]:
    """Rounded, so that they come back as they were typed."""
    yaw = np.arctan2(rotation[1, 0], rotation[0, 0])
    rest = about(2, -yaw)[:3, :3] @ rotation[:3, :3]
    roll, pitch = np.arctan2(-rest[1, 2], rest[1, 1]), np.arctan2(-rest[2, 0], rest[0, 0])
    return [round(float(angle), 13) + 0.0 for angle in (roll, pitch, yaw)]
