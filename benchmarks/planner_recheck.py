"""A second collision checker, which shares no geometry with etude's: float64, dense and slow.

The tests and the benchmarks pass every successful plan through it.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from trimesh.triangles import closest_point

import etude
from etude.families.planner.scenes.vertices import unpacked


def mbm_robot(facts):
    """MotionBenchMaker's robots and problems, as etude's."""
    keys = ("joints", "spheres", "self_collision", "tip")
    return etude.load_scene({"robot": {key: facts[key] for key in keys}}).robot


def mbm_scene(problem, robot):
    shapes = defaultdict(list)
    for shape in problem["obstacles"]:
        (width, _, height), is_box = shape["size"], shape["type"] == "box"
        size = {"size": shape["size"]} if is_box else {"radius": width / 2, "height": height}
        placed = {"center": shape["position"], "quaternion": shape["quaternion"]}
        shapes["boxes" if is_box else "cylinders"].append(placed | size)
    return etude.load_scene({"robot": robot, **shapes})


def rotation(axis, angles):
    """Rodrigues' formula, (n, 3, 3)."""
    cross = np.cross(np.eye(3), np.array(axis) / np.linalg.norm(axis))
    angles = np.reshape(angles, (-1, 1, 1))
    return np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * (cross @ cross)


def poses_of(robot, q):
    """By link: rotations, (n, 3, 3), and positions, (n, 3)."""
    poses, values = {robot.joints[0].parent: (np.eye(3)[None], np.zeros((len(q), 3)))}, iter(q.T)
    for joint in robot.joints:
        turn, place = poses[joint.parent]
        place = place + turn @ joint.xyz
        turn = turn @ Rotation.from_euler("xyz", joint.rpy).as_matrix()
        if joint.type == "prismatic":
            place = place + next(values)[:, None] * (turn @ joint.axis) / np.linalg.norm(joint.axis)
        elif joint.type != "fixed":
            turn = turn @ rotation(joint.axis, next(values))
        poses[joint.child] = turn, place
    return poses


def spheres_of(scene, q):
    """By link: centers, (n, spheres, axes), and radii."""
    robot = scene.robot
    if not robot.joints:
        return {"": (q[:, None], np.array([robot.radius]))}
    poses, by_link = poses_of(robot, q), dict(robot.spheres)
    if scene.held:
        poses[None], by_link[None] = poses[scene.held.link or robot.tip_link], scene.held.spheres
    return {
        link: (
            poses[link][1][:, None] + [s.center for s in spheres] @ poses[link][0].mT,
            np.array([s.radius for s in spheres]),
        )
        for link, spheres in by_link.items()
    }


def distances(scene, points):
    """From each of (n, axes) to each obstacle, and to the walls."""

    def seen_from(origin, shape):
        axes = len(origin)
        return (points - origin) @ Rotation.from_quat(shape.quaternion).as_matrix()[:axes, :axes]

    def to_box(offsets, half):
        beyond = np.ascontiguousarray(abs(offsets).T) - np.array(half)[:, None]
        return np.sqrt((beyond.clip(min=0) ** 2).sum(axis=0)) + beyond.max(axis=0).clip(max=0)

    if space := scene.workspace:
        yield np.minimum(points - space.min, space.max - points).min(axis=1)
    for sphere in scene.spheres:
        yield np.linalg.norm(points - sphere.center, axis=1) - sphere.radius
    for box in scene.boxes:
        half = np.array(box.size) / 2 - box.rounding
        yield to_box(seen_from(box.center, box), half) - box.rounding
    for can in scene.cylinders:
        x, y, z = seen_from(can.center, can).T
        yield to_box(np.c_[np.hypot(x, y), z], [can.radius, can.height / 2])
    for cloud in scene.points:
        tree = KDTree(unpacked(cloud.vertices))
        yield tree.query(seen_from(cloud.position, cloud))[0] - cloud.radius
    for mesh in scene.meshes:
        local = seen_from(mesh.position, mesh)
        for triangle in unpacked(mesh.vertices).reshape(-1, 3, 3):
            nearest = closest_point(np.tile(triangle, (len(local), 1, 1)), local)
            yield np.linalg.norm(nearest - local, axis=1)


def clearances(scene, q):
    """For each of (n, dof). Self-collision is between the listed pairs of links."""
    links = spheres_of(scene, np.asarray(q, float))
    centers = np.concatenate([centers for centers, _ in links.values()], axis=1)
    gaps = np.full(centers.shape[:2], np.inf)
    for distance in distances(scene, centers.reshape(-1, centers.shape[2])):
        gaps = np.minimum(gaps, distance.reshape(gaps.shape))
    least = (gaps - np.concatenate([radii for _, radii in links.values()])).min(axis=1)
    for pair in scene.robot.self_collision or ():
        (a, a_radii), (b, b_radii) = (links[name] for name in pair)
        squares = (a * a).sum(axis=2)[..., None] + (b * b).sum(axis=2)[:, None] - 2 * a @ b.mT
        gaps = np.sqrt(abs(squares)) - a_radii[:, None] - b_radii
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
    return _least(scene, dense)


def _least(scene, dense):
    return min(clearances(scene, q).min() for q in np.array_split(dense, len(dense) // 256 + 1))


def faults(plan, scene, start, goal, step=1e-3):
    """The promises that a successful plan breaks, as it is followed by a cubic or linearly."""
    curve = CubicHermiteSpline(plan.times, plan.positions, plan.velocities)
    parts = 1 + (np.linalg.norm(np.diff(plan.positions, axis=0), axis=1) / step).astype(int)
    indices = np.interp(np.arange(parts.sum() + 1), np.r_[0, parts.cumsum()], range(len(parts) + 1))
    times = np.interp(indices, range(len(plan.times)), plan.times)
    within = (scene.lower <= plan.positions) & (plan.positions <= scene.upper)
    kept = {
        "ends": np.array_equal(plan.positions[[0, -1]], [start, goal]),
        "at rest": not plan.velocities[[0, -1]].any(),
        "limits": np.delete(within, scene.wraps, axis=1).all(),
        "velocity": (abs(curve(times, 1)) <= scene.velocity).all(),
        "acceleration": (abs(curve(plan.times, 2)) <= np.add(scene.acceleration, 1e-6)).all(),
        "accelerations": np.allclose(curve(plan.times, 2), plan.accelerations, atol=1e-5),
        "curve": _least(scene, curve(times)) > 0,
        "segments": least_clearance(scene, plan.positions, step) > 0,
    }
    return [name for name, holds in kept.items() if not holds]
