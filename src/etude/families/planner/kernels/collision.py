"""Kinematics, distances and the proof that a motion is free, for eight configurations at once.

The layout follows VAMP (Thomason, Kingston and Kavraki 2024).
"""

import math
from typing import Any

from numpy import ndarray

from etude.families.planner.kernels.lanes import (
    WIDTH,
    Lanes,
    Triple,
    any_less,
    helper,
    inlined,
    kernel,
    load,
    nearest_integer,
    splat,
    sqrt,
    store,
    where_less,
)
from etude.families.planner.kernels.tables import CYLINDER, POINTS, WALLS, World

FAR = 1e18

_TURN = 2 * math.pi
_GIVE_UP = 1.25
"""A proof fails where the gap is below this many margins, or it might never end."""


@inlined
def load3(array: ndarray, row: int, first: int) -> Triple:
    return load(array, row, first), load(array, row, first + 1), load(array, row, first + 2)


@inlined
def _store3(value: Triple, array: ndarray, row: int, first: int) -> None:
    store(value[0], array, row, first)
    store(value[1], array, row, first + 1)
    store(value[2], array, row, first + 2)


@inlined
def minus(a: Triple, b: Triple) -> Triple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def dot(a: Triple, b: Triple) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def _plus_times(a: Triple, b: Triple, factor: Lanes) -> Triple:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@inlined
def _splat3(values: ndarray, first: int) -> Triple:
    return splat(values[first]), splat(values[first + 1]), splat(values[first + 2])


@inlined
def _in_world(frames: ndarray, frame: int, start: Triple, local: Triple) -> Triple:
    """`start` plus a vector that is given in a frame's axes."""
    start = _plus_times(start, load3(frames, frame, 0), local[0])
    start = _plus_times(start, load3(frames, frame, 3), local[1])
    return _plus_times(start, load3(frames, frame, 6), local[2])


@inlined
def _sine_and_cosine(angle: Lanes) -> tuple[Lanes, Lanes]:
    """By Taylor's series of the half angle, to float32's rounding."""
    half = (angle - nearest_integer(angle * (1 / _TURN)) * _TURN) * 0.5
    square, sine, cosine = half * half, splat(1), splat(1)
    for n in range(12, 0, -2):
        sine = 1 - sine * square * (1 / (n * (n + 1)))
        cosine = 1 - cosine * square * (1 / (n * (n - 1)))
    sine *= half
    return 2 * sine * cosine, cosine * cosine - sine * sine


@helper
def _place(joints: ndarray, q: ndarray, frames: ndarray) -> None:
    """Forward kinematics. Each frame is turned so that its joint moves about or along z."""
    zero = splat(0), splat(0), splat(0)
    for joint in range(len(joints)):
        offset, value = joints[joint].offset, load(q, 0, joint)
        x = _in_world(frames, joint, zero, _splat3(offset, 0))
        y = _in_world(frames, joint, zero, _splat3(offset, 3))
        z = _in_world(frames, joint, zero, _splat3(offset, 6))
        origin = _in_world(frames, joint, load3(frames, joint, 9), _splat3(offset, 9))
        if joints[joint].slides:
            origin = _plus_times(origin, z, value)
        else:
            sine, cosine = _sine_and_cosine(value)
            x = _plus_times(_plus_times(zero, x, cosine), y, sine)
            y = cross(z, x)
        _store3(x, frames, joint + 1, 0)
        _store3(y, frames, joint + 1, 3)
        _store3(z, frames, joint + 1, 6)
        _store3(origin, frames, joint + 1, 9)


@inlined
def _beyond(offset: Triple, half: Triple) -> Triple:
    return abs(offset[0]) - half[0], abs(offset[1]) - half[1], abs(offset[2]) - half[2]


@inlined
def _square_outside(beyond: Triple) -> Lanes:
    outside = max(beyond[0], 0), max(beyond[1], 0), max(beyond[2], 0)
    return dot(outside, outside)


@inlined
def _square_to_edge(offset: Triple, edge: Triple) -> Lanes:
    along = min(max(dot(offset, edge) / max(dot(edge, edge), 1e-30), 0), 1)
    rest = _plus_times(offset, edge, 0 - along)
    return dot(rest, rest)


@inlined
def _square_to_triangle(point: Triple, vertices: ndarray, first: int) -> Lanes:
    start = _splat3(vertices[first + 2], 0)
    normal = cross(
        minus(_splat3(vertices[first], 0), start), minus(_splat3(vertices[first + 1], 0), start)
    )
    square, within = splat(FAR), splat(FAR)
    for row in range(first, first + 3):
        end = _splat3(vertices[row], 0)
        edge, offset = minus(end, start), minus(point, start)
        square = min(square, _square_to_edge(offset, edge))
        within, start = min(within, dot(cross(edge, offset), normal)), end
    height = dot(minus(point, start), normal)
    return where_less(0, within, min(height * height / dot(normal, normal), square), square)


@helper
def _in_tree(shape: Any, nodes: ndarray, vertices: ndarray, point: Triple, within: Lanes) -> Lanes:
    """The distance to the nearest point or triangle, or `within` if that is less."""
    best, node = within * within, 1
    while True:
        box = nodes[shape.root + node]
        beyond = _beyond(minus(point, _splat3(box, 0)), _splat3(box, 3))
        if any_less(_square_outside(beyond), best):
            if node < shape.leaves:
                node *= 2
                continue
            first = shape.first + (node - shape.leaves) * shape.in_leaf
            if shape.kind == POINTS:
                for row in range(first, first + shape.in_leaf):
                    offset = minus(point, _splat3(vertices[row], 0))
                    best = min(dot(offset, offset), best)
            else:
                for row in range(first, first + shape.in_leaf, 3):
                    best = min(_square_to_triangle(point, vertices, row), best)
        while node & 1:
            node >>= 1
        if node == 0:
            return sqrt(best)
        node += 1


@inlined
def distance(
    shape: Any, nodes: ndarray, vertices: ndarray, point: Triple, within: Lanes, roughly: bool
) -> Lanes:
    """Negative inside a solid. Beyond `within`, or `roughly`, it may be only a lower bound."""
    offset, pose = minus(point, _splat3(shape.pose, 9)), shape.pose
    x, y = dot(offset, _splat3(pose, 0)), dot(offset, _splat3(pose, 3))
    local = x, y, dot(offset, _splat3(pose, 6))
    beyond = _beyond(local, _splat3(shape.half, 0))
    if shape.kind == CYLINDER:
        beyond = sqrt(x * x + y * y) - shape.half[0], splat(-FAR), beyond[2]
    furthest = max(max(beyond[0], beyond[1]), beyond[2])
    if shape.kind == WALLS:
        return 0 - furthest
    if shape.kind >= POINTS and not roughly:
        return _in_tree(shape, nodes, vertices, local, max(within + shape.radius, 0)) - shape.radius
    return sqrt(_square_outside(beyond)) + min(furthest, 0) - shape.radius


@inlined
def _travel(spheres: ndarray, sphere: int, q: ndarray, first: int, stop: int) -> Lanes:
    """The furthest that a sphere moves as some of the joints stray."""
    travel = splat(1e-30)
    for joint in range(first, stop):
        travel += load(q, 1, joint) * spheres[sphere, 4 + joint]
    return travel


@inlined
def _apart(centers: ndarray, spheres: ndarray, a: int, b: int) -> Lanes:
    offset = minus(load3(centers, a, 0), load3(centers, b, 0))
    return sqrt(dot(offset, offset)) - (spheres[a, 3] + spheres[b, 3])


@inlined
def _record(contacts: ndarray, row: int, nearest: Triple, pair: int) -> None:
    _store3(nearest, contacts, row, 0)
    store(splat(pair), contacts, row, 3)


@helper
def scan(world: World, margin: float, proving: bool) -> tuple[int, Lanes]:
    """Find what comes within a margin in the configurations `world.q`.

    Returns:
        How many contacts were recorded: one for each link and shape, and each pair, that is that
        near in some lane. When proving there are none, or −1 for a collision. And the share of the
        joints' straying that is proved to keep the margin, at most 1.
    """
    joints, links, pairs, spheres, shapes, nodes, vertices, q, frames, centers, contacts = world
    _place(joints, q, frames)
    count, share = 0, splat(1)
    for link in links:
        origin = load3(frames, link.frame, 9)
        for sphere in range(link.bound, link.stop):
            center = _in_world(frames, link.frame, origin, _splat3(spheres[sphere], 0))
            _store3(center, centers, sphere, 0)

    for number in range(len(links) - 1, -1, -1):  # The hand is the likeliest to collide.
        link = links[number]
        if link.frame == 0:
            break  # The base stands on the floor, and no plan can move it.
        near = margin + _travel(spheres, link.bound, q, 0, link.frame)
        bound, reach = load3(centers, link.bound, 0), near + spheres[link.bound, 3]
        for other in range(len(shapes)):
            shape = shapes[other]
            if not any_less(distance(shape, nodes, vertices, bound, reach, True), reach):
                continue
            least, which = near, splat(0)
            for sphere in range(link.bound + 1, link.stop):
                center, radius = load3(centers, sphere, 0), spheres[sphere, 3]
                # A little further, so that finding nothing is not mistaken for a contact.
                within = 1.001 * (least + radius) + margin
                gap = distance(shape, nodes, vertices, center, within, False) - radius
                if not proving:
                    least, which = min(gap, least), where_less(gap, least, sphere, which)
                elif any_less(gap, near):
                    if any_less(gap, _GIVE_UP * margin):
                        return -1, share
                    share = min((gap - margin) / _travel(spheres, sphere, q, 0, link.frame), share)
            if any_less(least, near):
                _record(contacts, count, (least, which, splat(other)), -1)
                count += 1

    for number in range(len(pairs)):
        a, b = links[pairs[number].first], links[pairs[number].second]
        # Only the joints between two links bring them nearer.
        near = margin + _travel(spheres, b.bound, q, a.frame, b.frame)
        if not any_less(_apart(centers, spheres, a.bound, b.bound), near):
            continue
        least, which, against = near, splat(0), splat(0)
        for sphere in range(b.bound + 1, b.stop):
            if not any_less(_apart(centers, spheres, a.bound, sphere), near):
                continue
            gap, nearest = splat(FAR), splat(0)
            for other in range(a.bound + 1, a.stop):
                apart = _apart(centers, spheres, other, sphere)
                gap, nearest = min(apart, gap), where_less(apart, gap, other, nearest)
            if not proving:
                against = where_less(gap, least, nearest, against)
                least, which = min(gap, least), where_less(gap, least, sphere, which)
            elif any_less(gap, _GIVE_UP * margin):
                return -1, share
            else:
                share = min((gap - margin) / _travel(spheres, sphere, q, a.frame, b.frame), share)
        if any_less(least, near):
            _record(contacts, count, (least, which, against), number)
            count += 1
    return count, share


@helper
def prove(world: World, path: ndarray, tube: ndarray, margin: float, cells: ndarray) -> bool:
    """Whether all of the straight segments of a path, (waypoints, dof), keep a margin.

    A cell of a segment is free if, at its middle, each sphere has more clearance than it can travel
    within the cell (Schwarzer, Saha and Latombe 2005). Any other cell is cut up.

    Args:
        tube: How far each joint may leave each segment, (segments, dof). Without rows, not at all.
        cells: Scratch, (cells, 3), for a queue of segment, middle and half width. A proof that
            needs more of them fails.
    """
    q, segments = world.q, len(path) - 1
    parts = max(WIDTH // segments, 1)
    head, tail = 0, segments * parts
    if tail > len(cells):
        return False
    for cell in range(tail):
        cells[cell, 0], cells[cell, 1] = cell // parts, (cell % parts + 0.5) / parts
        cells[cell, 2] = 0.5 / parts
    while head < tail:
        taken = min(tail - head, WIDTH)
        for lane in range(WIDTH):
            cell = head + min(lane, taken - 1)
            segment = int(cells[cell, 0])
            for joint in range(path.shape[1]):
                change = path[segment + 1, joint] - path[segment, joint]
                q[0, joint, lane] = path[segment, joint] + cells[cell, 1] * change
                q[1, joint, lane] = cells[cell, 2] * abs(change)
                if len(tube):
                    q[1, joint, lane] += tube[segment, joint]
        count, share = scan(world, margin, True)
        if count < 0:
            return False
        store(share, q, 0, 0)
        for cell in range(head, head + taken):
            proved = q[0, 0, cell - head]
            if proved >= 1:
                continue
            parts, segment = min(int(1.2 / max(proved, 0.1)) + 1, WIDTH), int(cells[cell, 0])
            hopeless = len(tube) > 0  # Cutting up a cell does not narrow its tube.
            for joint in range(path.shape[1] if hopeless else 0):
                change = path[segment + 1, joint] - path[segment, joint]
                hopeless &= 8 * cells[cell, 2] * abs(change) <= tube[segment, joint] + 1e-6
            if hopeless or tail + parts > len(cells):
                return False
            half = cells[cell, 2] / parts
            for part in range(parts):
                cells[tail, 0], cells[tail, 2] = cells[cell, 0], half
                cells[tail, 1] = cells[cell, 1] + (2 * part + 1 - parts) * half
                tail += 1
        head += taken
    return True


@kernel
def prove_each(
    world: World, paths: ndarray, tube: ndarray, margin: float, cells: ndarray, free: ndarray
) -> None:
    """Clear `free`, (paths,), wherever the proof fails."""
    for number in range(len(paths)):
        if free[number]:
            free[number] = prove(world, paths[number], tube, margin, cells)


@inlined
def fill_lanes(q: ndarray, positions: ndarray, first: int) -> None:
    for joint in range(positions.shape[1]):
        store(splat(0), q, 1, joint)
        for lane in range(WIDTH):
            q[0, joint, lane] = positions[min(first + lane, len(positions) - 1), joint]


@kernel
def nearest_contacts(world: World, positions: ndarray, within: float, found: ndarray) -> None:
    """For each of (n, dof), lower `found`, (n, 4), to any nearer contact within a distance."""
    contacts = world.contacts
    for first in range(0, len(positions), WIDTH):
        fill_lanes(world.q, positions, first)
        for contact in range(scan(world, within, False)[0]):
            for lane in range(min(WIDTH, len(positions) - first)):
                if contacts[contact, 0, lane] < found[first + lane, 0]:
                    for column in range(4):
                        found[first + lane, column] = contacts[contact, column, lane]


@kernel
def place_each(joints: ndarray, positions: ndarray, q: ndarray, frames: ndarray) -> None:
    """Fill in `frames`, (n / lanes, 1 + dof, 12, lanes), whose bases are given."""
    for batch in range(len(frames)):
        fill_lanes(q, positions, batch * WIDTH)
        _place(joints, q, frames[batch])
