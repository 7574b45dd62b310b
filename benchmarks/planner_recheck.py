"""A second collision checker, which shares no code with etude's: float64, dense and slow.

The tests and the benchmarks pass every successful plan through it.
"""

from itertools import pairwise

import numpy as np


def rotation(axis, angles):
    """Rodrigues' formula, (n, 3, 3)."""
    cross = np.cross(np.eye(3), np.array(axis) / np.linalg.norm(axis))
    angles = np.reshape(angles, (-1, 1, 1))
    return np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * (cross @ cross)


def spheres_of(robot, q):
    """By link: centers, (n, spheres, axes), and radii."""
    if not robot.joints:
        return {"": (q[:, None], np.array([robot.radius]))}
    poses, values = {robot.joints[0].parent: (np.eye(3)[None], np.zeros((len(q), 3)))}, iter(q.T)
    for joint in robot.joints:
        turn, place = poses[joint.parent]
        place = place + turn @ joint.xyz
        for axis in (2, 1, 0):
            turn = turn @ rotation(np.eye(3)[axis], joint.rpy[axis])
        if joint.type == "revolute":
            turn = turn @ rotation(joint.axis, next(values))
        elif joint.type == "prismatic":
            place = place + next(values)[:, None] * (turn @ joint.axis) / np.linalg.norm(joint.axis)
        poses[joint.child] = turn, place
    return {
        link: (
            poses[link][1][:, None] + [s.center for s in spheres] @ poses[link][0].mT,
            np.array([s.radius for s in spheres]),
        )
        for link, spheres in robot.spheres.items()
    }


def clearances(scene, q):
    """For each of (n, dof). Self-collision is between the listed pairs of links."""
    links = spheres_of(scene.robot, np.asarray(q, float))
    centers = np.concatenate([centers for centers, _ in links.values()], axis=1)
    gaps = np.minimum(centers - scene.workspace.min, scene.workspace.max - centers).min(axis=2)
    for sphere in scene.spheres:
        gaps = np.minimum(gaps, np.linalg.norm(centers - sphere.center, axis=2) - sphere.radius)
    for box in scene.boxes:
        half = np.array(box.size) / 2 - box.rounding
        offsets = centers - box.center
        outside = np.linalg.norm(offsets - offsets.clip(-half, half), axis=2)
        inside = (half - abs(offsets)).min(axis=2).clip(min=0)
        gaps = np.minimum(gaps, outside - inside - box.rounding)
    least = (gaps - np.concatenate([radii for _, radii in links.values()])).min(axis=1)
    for pair in scene.robot.self_collision or ():
        (a, a_radii), (b, b_radii) = (links[name] for name in pair)
        gaps = np.linalg.norm(a[:, :, None] - b[:, None], axis=3) - a_radii[:, None] - b_radii
        least = np.minimum(least, gaps.min(axis=(1, 2)))
    return least


def least_clearance(scene, positions, step=1e-3):
    """Along the straight segments between positions, at most `step` apart in joint space."""
    dense = np.concatenate(
        [
            np.linspace(a, b, 2 + int(np.linalg.norm(b - a) / step))
            for a, b in pairwise(np.asarray(positions, float))
        ]
    )
    return min(
        clearances(scene, part).min() for part in np.array_split(dense, len(dense) // 512 + 1)
    )


def faults(plan, scene, start, goal, step=1e-3):
    """The promises that a successful plan breaks."""
    speeds = np.diff(plan.positions, axis=0) / np.diff(plan.times)[:, None]
    kept = {
        "ends": np.array_equal(plan.positions[[0, -1]], [start, goal]),
        "at rest": not plan.velocities[[0, -1]].any(),
        "limits": ((scene.lower <= plan.positions) & (plan.positions <= scene.upper)).all(),
        "velocity": (abs(np.concatenate([speeds, plan.velocities])) <= scene.velocity).all(),
        "free": least_clearance(scene, plan.positions, step) > 0,
    }
    return [name for name, holds in kept.items() if not holds]
