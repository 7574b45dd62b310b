"""RRT-Connect (Kuffner and LaValle 2000), with every edge proved."""

import math
from typing import NamedTuple

from numpy import ndarray

from etude.families.planner.kernels.collision import FAR, prove
from etude.families.planner.kernels.lanes import (
    WIDTH,
    helper,
    inlined,
    kernel,
    load,
    splat,
    store,
    where_less,
)
from etude.families.planner.kernels.tables import World

_SHRINK, _GROW, _SHORTEST = 0.7, 2.0, 0.05
"""A node's next step is shorter after each collision, so that trees get out of tight places."""


class Trees(NamedTuple):
    """Scratch for two trees: the start's, and the goals'."""

    nodes: ndarray
    """(2, nodes / lanes, dof, lanes)."""
    parents: ndarray
    steps: ndarray
    """Both (2, nodes)."""
    sizes: ndarray
    edge: ndarray
    """(2, dof)."""
    nearest: ndarray
    """(2, lanes)."""


@inlined
def _copy(source: ndarray, target: ndarray) -> None:
    for joint in range(len(target)):
        target[joint] = source[joint]


@inlined
def _read(nodes: ndarray, node: int, position: ndarray) -> None:
    for joint in range(len(position)):
        position[joint] = nodes[node // WIDTH, joint, node % WIDTH]


@helper
def _add(trees: Trees, tree: int, position: ndarray, parent: int, step: float) -> int:
    node = trees.sizes[tree]
    for joint in range(len(position)):
        if node % WIDTH == 0:
            store(splat(FAR), trees.nodes, tree, node // WIDTH, joint)
        trees.nodes[tree, node // WIDTH, joint, node % WIDTH] = position[joint]
    trees.parents[tree, node], trees.steps[tree, node] = parent, step
    trees.sizes[tree] += 1
    return node


@helper
def _nearest(trees: Trees, tree: int, target: ndarray) -> int:
    least, where = splat(FAR), splat(0)
    for block in range((trees.sizes[tree] + WIDTH - 1) // WIDTH):
        square = splat(0)
        for joint in range(len(target)):
            offset = load(trees.nodes, tree, block, joint) - target[joint]
            square += offset * offset
        least, where = min(square, least), where_less(square, least, block, where)
    store(least, trees.nearest, 0)
    store(where, trees.nearest, 1)
    best = 0
    for lane in range(WIDTH):
        if trees.nearest[0, lane] < trees.nearest[0, best]:
            best = lane
    return int(trees.nearest[1, best]) * WIDTH + best


@helper
def _aim(edge: ndarray, target: ndarray, step: float) -> bool:
    """End an edge at most a step from its start, towards a target. Whether it gets there."""
    square = 0.0
    for joint in range(len(target)):
        offset = target[joint] - edge[0, joint]
        square += offset * offset
    short = max(1 - step / math.sqrt(square), 0.0)
    for joint in range(len(target)):
        edge[1, joint] = target[joint] + short * (edge[0, joint] - target[joint])
    return short == 0


@helper
def _trace(trees: Trees, from_start: int, from_goal: int, path: ndarray) -> int:
    """Join the branches of two nodes that lie at the same position."""
    count, node = 0, trees.parents[0, from_start]
    while node >= 0:
        count, node = count + 1, trees.parents[0, node]
    node = from_start
    for row in range(count - 1, -1, -1):
        node = trees.parents[0, node]
        _read(trees.nodes[0], node, path[row])
    while from_goal >= 0:
        _read(trees.nodes[1], from_goal, path[count])
        count, from_goal = count + 1, trees.parents[1, from_goal]
    return count


@kernel
def rrt_connect(
    world: World,
    ends: ndarray,
    sampling: ndarray,
    step: float,
    iterations: int,
    margin: float,
    trees: Trees,
    cells: ndarray,
    path: ndarray,
) -> int:
    """Fill in the corners of a path from the first of `ends` to any other, and count them.

    Args:
        ends: Without rows, the last search goes on.
        sampling: (4, dof): the lower corner and the size of the box to sample, and the state and
            the increment of a Kronecker sequence, which covers it more evenly than random numbers.
        step: The longest new edge.
    """
    edge, target, sizes, no_tube = trees.edge, path[0], trees.sizes, path[:0]
    if len(ends):
        sizes[0] = sizes[1] = 0
    for number in range(len(ends)):
        _add(trees, min(number, 1), ends[number], -1, step)
    for _ in range(iterations):
        if max(sizes[0], sizes[1]) + 64 > trees.parents.shape[1]:
            break
        for joint in range(len(target)):
            sampling[2, joint] = (sampling[2, joint] + sampling[3, joint]) % 1.0
            target[joint] = sampling[0, joint] + sampling[1, joint] * sampling[2, joint]
        # The smaller tree is the one that is stuck.
        tree = int(sizes[1] <= sizes[0])
        near = _nearest(trees, tree, target)
        _read(trees.nodes[tree], near, edge[0])
        own = 1.0 * trees.steps[tree, near]
        _aim(edge, target, own)
        if not prove(world, edge, no_tube, margin, cells):
            trees.steps[tree, near] = max(_SHRINK * own, _SHORTEST * step)
            continue
        new = _add(trees, tree, edge[1], near, min(_GROW * own, step))

        _copy(edge[1], target)
        near = _nearest(trees, 1 - tree, target)
        for _piece in range(63):
            _read(trees.nodes[1 - tree], near, edge[0])
            arrives = _aim(edge, target, step)
            if not prove(world, edge, no_tube, margin, cells):
                break
            near = _add(trees, 1 - tree, edge[1], near, step)
            if arrives:
                count = _trace(trees, near if tree else new, new if tree else near, path)
                return _pruned(world, path[:count], edge, margin, cells)
    return 0


@helper
def _pruned(world: World, path: ndarray, edge: ndarray, margin: float, cells: ndarray) -> int:
    """Drop the corners that a path can go straight past, and count the rest."""
    here, count = 0, 1
    while here < len(path) - 1:
        _copy(path[here], edge[0])
        there = min(len(path) - 1, here + 64)
        while there > here + 1:
            _copy(path[there], edge[1])
            if prove(world, edge, path[:0], margin, cells):
                break
            there -= 1
        _copy(path[there], path[count])
        here, count = there, count + 1
    return count
