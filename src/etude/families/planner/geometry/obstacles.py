"""A scene's obstacles and walls as the kernels' tables."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from etude.families.planner.kernels import tables
from etude.families.planner.scenes.poses import axes_of, rotation_of
from etude.families.planner.scenes.spec import Box, Cloud, Cylinder, Mesh, Scene, Sphere, Vector
from etude.families.planner.scenes.vertices import unpacked

_UPRIGHT = axes_of((0, 0, 0, 1))
_NO_TREE = (0, 0, 0, 0)
_DEEP = 1e9
"""Half the depth of what lies in a plane."""
_IN_LEAF = {1: 16, 3: 4}
"""At most so many points, or triangles."""


class Obstacles(NamedTuple):
    shapes: np.ndarray
    """In the order of `Scene.obstacles`, and then any walls."""
    nodes: np.ndarray
    vertices: np.ndarray


def obstacles_of(scene: Scene) -> Obstacles:
    rows: list[tuple] = []
    nodes, vertices = [np.empty((0, 6), np.float32)], [np.empty((0, 3), np.float32)]
    for shape in scene.obstacles:
        if isinstance(shape, Sphere):
            pose = (*_UPRIGHT, *_padded(shape.center, 0))
            rows.append((tables.BOX, pose, (0, 0, 0), shape.radius, *_NO_TREE))
            continue
        axes = axes_of(shape.quaternion)
        if isinstance(shape, Box):
            half = _padded([edge / 2 - shape.rounding for edge in shape.size], _DEEP)
            pose = (*axes, *_padded(shape.center, 0))
            rows.append((tables.BOX, pose, half, shape.rounding, *_NO_TREE))
        elif isinstance(shape, Cylinder):
            half = (shape.radius, shape.radius, shape.height / 2)
            rows.append((tables.CYLINDER, (*axes, *shape.center), half, 0, *_NO_TREE))
        else:
            rows.append(_tree_row(shape, nodes, vertices))
    if space := scene.workspace:
        low, high = np.array(space.min), np.array(space.max)
        pose, half = (*_UPRIGHT, *_padded((low + high) / 2, 0)), _padded((high - low) / 2, _DEEP)
        rows.append((tables.WALLS, pose, half, 0, *_NO_TREE))
    return Obstacles(np.array(rows, tables.SHAPE), np.concatenate(nodes), np.concatenate(vertices))


def _tree_row(shape: Mesh | Cloud, nodes: list[np.ndarray], vertices: list[np.ndarray]) -> tuple:
    """A shape's row. Its tree is added to the others."""
    kind, radius = (
        (tables.POINTS, shape.radius) if isinstance(shape, Cloud) else (tables.TRIANGLES, 0)
    )
    middle, boxes, ordered = _tree(shape.vertices, 1 if kind == tables.POINTS else 3)
    center = shape.position + rotation_of(shape.quaternion) @ middle
    leaves = len(boxes) // 2
    place = (sum(map(len, nodes)), leaves, sum(map(len, vertices)), len(ordered) // leaves)
    nodes.append(boxes)
    vertices.append(ordered)
    return (kind, (*axes_of(shape.quaternion), *center), boxes[1, 3:], radius, *place)


@lru_cache(maxsize=16)
def _tree(packed: str, corners: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A bounding volume hierarchy: its middle, and about that its boxes and the vertices in order.

    Each node is halved along its longest side. Repeating a few items makes all leaves equal.
    """
    items = unpacked(packed).reshape(-1, corners, 3)
    middle = (items.min(axis=(0, 1)) + items.max(axis=(0, 1))) / 2
    leaves = 2 ** max(int(np.ceil(np.log2(len(items) / _IN_LEAF[corners]))), 0)
    count = leaves * -(-len(items) // leaves)
    order = np.arange(count) * len(items) // count
    centers = np.ascontiguousarray(items.mean(axis=1)[order].T)
    for level in range(leaves.bit_length() - 1):
        nodes = centers.reshape(3, 2**level, -1)
        keys = nodes[np.ptp(nodes, axis=2).argmax(axis=0), np.arange(2**level)]
        halved = keys.argpartition(keys.shape[1] // 2) + np.arange(0, count, keys.shape[1])[:, None]
        centers, order = centers.take(halved.ravel(), axis=1), order[halved.ravel()]
    vertices = (items[order] - middle).reshape(leaves, -1, 3)
    low, high = np.zeros((2, 2 * leaves, 3), np.float32)
    low[leaves:], high[leaves:] = vertices.min(axis=1), vertices.max(axis=1)
    while leaves := leaves // 2:
        low[leaves : 2 * leaves] = low[2 * leaves : 4 * leaves].reshape(-1, 2, 3).min(axis=1)
        high[leaves : 2 * leaves] = high[2 * leaves : 4 * leaves].reshape(-1, 2, 3).max(axis=1)
    return middle, np.c_[low + high, high - low] / 2, vertices.reshape(-1, 3)


def _padded(values: Vector | list[float] | np.ndarray, z: float) -> Vector:
    return (*values, z)[:3]
