"""Steps that pull splines smooth and taut while they keep clear of obstacles.

Each step linearises the contacts at some probes along the path, as TrajOpt does (Schulman et al.
2014), and solves for their forces by projected Gauss-Seidel, as physics engines do. Contacts push
across the path and not along it (Ratliff et al. 2009). Neither autograd nor a weight is needed.

Control points are (dof, points) here, padded to whole lanes.
"""

import math
from typing import NamedTuple

from numpy import ndarray

from etude.families.planner.kernels.collision import cross, distance, dot, load3, minus, scan
from etude.families.planner.kernels.lanes import (
    WIDTH,
    Triple,
    any_less,
    helper,
    inlined,
    kernel,
    load,
    splat,
    sqrt,
    store,
    total,
    where_less,
)
from etude.families.planner.kernels.tables import World

_SWEEPS = 4
_PATIENCE = 3
"""A path is left alone once so many steps in a row found it clear."""


class Steps(NamedTuple):
    """Linear maps of the control points. The probes shift at each step, and repeat in the end."""

    relax: ndarray
    """(points, padded points): an implicit gradient step on smoothness, transposed."""
    probes: ndarray
    """(shifts, 2, points, probes): to the probes, and to the path's direction there."""
    weights: ndarray
    """(shifts, probes, 2, padded points): each probe's weights, and the points' response to a
    force on it."""
    stiffness: ndarray
    """(shifts, probes, 2): how far that force moves the probe, and the point that it moves most."""
    limits: ndarray
    """(2, dof)."""
    margin: float
    lookahead: float
    """Beyond the margin, so that a step does not run into what it was about to touch."""
    longest: float
    taper: float
    """How quickly the margin may grow with the distance from an end that lacks it."""
    difference: float
    """For the gradient of a distance."""
    settles: bool
    """Whether to stop when a path is clear."""


class Scratch(NamedTuple):
    moves: ndarray
    """(dof, padded points)."""
    along: ndarray
    """(2, dof, lanes): the path's unit direction, and a contact's gradient."""
    rows: ndarray
    """(constraints, 5 + dof): the probe, the gap to gain, the inverse of what a unit of force
    gains, the most force, the force, and the gap's gradient."""
    lanes: ndarray
    """(1, 4, lanes)."""


@inlined
def _gather(
    centers: ndarray, contacts: ndarray, contact: int, column: int, into: ndarray
) -> Triple:
    """The center of the sphere that a contact names in each lane."""
    for lane in range(WIDTH):
        sphere = int(contacts[contact, column, lane])
        for axis in range(3):
            into[0, axis, lane] = centers[sphere, axis, lane]
    return load3(into, 0, 0)


@helper
def _normal(world: World, contact: int, point: Triple, steps: Steps, into: ndarray) -> Triple:
    """The direction in which a contact's sphere gains clearance, not of unit length."""
    contacts = world.contacts
    if contacts[contact, 3, 0] >= 0:
        return minus(point, _gather(world.centers, contacts, contact, 2, into))
    shape = world.shapes[int(contacts[contact, 2, 0])]
    radius = 0.0
    for lane in range(WIDTH):
        radius = max(radius, world.spheres[int(contacts[contact, 1, lane]), 3])
    within = splat(2 * (radius + steps.margin + steps.lookahead))
    for axis in range(3):
        change = splat(0)
        for sign in range(-1, 2, 2):
            step = sign * steps.difference
            x, y = point[0] + step * (axis == 0), point[1] + step * (axis == 1)
            moved = x, y, point[2] + step * (axis == 2)
            change += sign * distance(shape, world.nodes, world.vertices, moved, within, False)
        store(change, into, 0, axis)
    return load3(into, 0, 0)


@helper
def _linearise(
    world: World, points: ndarray, end_gaps: ndarray, shift: int, steps: Steps, scratch: Scratch
) -> tuple[int, bool]:
    """List the constraints of all probes. Returns their number, and whether the path is clear."""
    q, frames, contacts, along, rows = (
        world.q,
        world.frames,
        world.contacts,
        scratch.along,
        scratch.rows,
    )
    dof, last, count, clear = len(points), steps.probes.shape[2] - 1, 0, True
    for first in range(0, steps.probes.shape[3], WIDTH):
        speed, from_start, to_goal = splat(1e-20), splat(0), splat(0)
        for joint in range(dof):
            position, slope = splat(0), splat(0)
            for point in range(last + 1):
                position += load(steps.probes, shift, 0, point, first) * points[joint, point]
                slope += load(steps.probes, shift, 1, point, first) * points[joint, point]
            store(position, q, 0, joint)
            store(splat(0), q, 1, joint)
            store(slope, along, 0, joint)
            speed += slope * slope
            from_start += (position - points[joint, 0]) * (position - points[joint, 0])
            to_goal += (position - points[joint, last]) * (position - points[joint, last])
        tapered = min(
            end_gaps[0] + steps.taper * sqrt(from_start), end_gaps[1] + steps.taper * sqrt(to_goal)
        )

        for contact in range(scan(world, steps.margin + steps.lookahead, False)[0]):
            gap, wanted = load(contacts, contact, 0), min(tapered, steps.margin)
            felt, lowest, pair = (
                splat(steps.margin + steps.lookahead),
                0,
                int(contacts[contact, 3, 0]),
            )
            if pair >= 0:  # Some links are always close, and cannot keep the margin.
                usual = world.pairs[pair].usual_gap
                wanted, felt = min(wanted, 0.5 * usual), min(felt, 0.9 * usual)
                lowest = world.links[world.pairs[pair].first].frame
            if not any_less(gap, felt):
                continue
            clear = clear and not any_less(gap, 0.5 * wanted)
            sphere = 0
            for lane in range(WIDTH):
                sphere = max(sphere, int(contacts[contact, 1, lane]))
            highest = 0
            for link in world.links:
                if link.bound < sphere:
                    highest = link.frame

            center = _gather(world.centers, contacts, contact, 1, scratch.lanes)
            normal = _normal(world, contact, center, steps, scratch.lanes)
            scale, forwards = 1 / sqrt(dot(normal, normal) + 1e-30), splat(0)
            for joint in range(dof):
                motion, slope = load3(frames, joint + 1, 6), splat(0)
                if not world.joints[joint].slides:
                    motion = cross(motion, minus(center, load3(frames, joint + 1, 9)))
                if lowest <= joint < highest:
                    slope = dot(motion, normal) * scale
                store(slope, along, 1, joint)
                forwards += slope * load(along, 0, joint)
            square = splat(1e-12)
            for joint in range(dof):
                slope = load(along, 1, joint) - load(along, 0, joint) * (forwards / speed)
                store(slope, along, 1, joint)
                square += slope * slope

            store(where_less(gap, felt, square, 0), scratch.lanes, 0, 0)
            store(wanted - gap, scratch.lanes, 0, 1)
            for lane in range(WIDTH):
                probe, strength = first + lane, scratch.lanes[0, 0, lane]
                if strength == 0 or count == len(rows):
                    continue
                rows[count, 0], rows[count, 1] = probe, scratch.lanes[0, 1, lane]
                rows[count, 2] = 1 / (strength * steps.stiffness[shift, probe, 0])
                furthest = math.sqrt(strength) * steps.stiffness[shift, probe, 1]
                rows[count, 3], rows[count, 4] = steps.longest / furthest, 0
                for joint in range(dof):
                    rows[count, 5 + joint] = along[1, joint, lane]
                count += 1
    return count, clear


@inlined
def _shorten(moves: ndarray, longest: float) -> None:
    """Scale all moves down alike, if any point's is longer than the longest."""
    most = longest * longest
    for point in range(moves.shape[1]):
        square = 0.0
        for joint in range(len(moves)):
            square += moves[joint, point] * moves[joint, point]
        most = max(most, square)
    for joint in range(len(moves)):
        for block in range(0, moves.shape[1], WIDTH):
            store(load(moves, joint, block) * (longest / math.sqrt(most)), moves, joint, block)


@inlined
def _solve(rows: ndarray, weights: ndarray, moves: ndarray) -> None:
    for _ in range(_SWEEPS):
        for row in range(len(rows)):
            probe, gained = int(rows[row, 0]), splat(0)
            for block in range(0, moves.shape[1], WIDTH):
                change = splat(0)
                for joint in range(len(moves)):
                    change += load(moves, joint, block) * rows[row, 5 + joint]
                gained += change * load(weights, probe, 0, block)
            force = rows[row, 4] + (rows[row, 1] - total(gained)) * rows[row, 2]
            force = min(max(force, 0.0), rows[row, 3])
            if force == rows[row, 4]:
                continue
            for block in range(0, moves.shape[1], WIDTH):
                response = load(weights, probe, 1, block) * (force - rows[row, 4])
                for joint in range(len(moves)):
                    moved = load(moves, joint, block) + response * rows[row, 5 + joint]
                    store(moved, moves, joint, block)
            rows[row, 4] = force


@kernel
def guide(
    world: World,
    paths: ndarray,
    end_gaps: ndarray,
    first: int,
    stop: int,
    steps: Steps,
    scratch: Scratch,
) -> None:
    """Take the steps numbered from `first` to `stop` on each of (paths, dof, padded points)."""
    moves, count = scratch.moves, len(steps.relax)
    for number in range(len(paths)):
        points, calm = paths[number], 0
        for step in range(first, stop):
            shift = step % len(steps.probes)
            constraints, clear = _linearise(world, points, end_gaps, shift, steps, scratch)
            calm = calm + 1 if clear else 0
            if steps.settles and calm == _PATIENCE:
                break
            for joint in range(len(points)):
                for block in range(0, moves.shape[1], WIDTH):
                    relaxed = splat(0)
                    for point in range(count):
                        relaxed += load(steps.relax, point, block) * points[joint, point]
                    store(relaxed - load(points, joint, block), moves, joint, block)
            _shorten(moves, steps.longest)
            _solve(scratch.rows[:constraints], steps.weights[shift], moves)
            for joint in range(len(points)):
                # A spline stays within the hull of its control points, and so within the limits.
                lower, upper = steps.limits[0, joint], steps.limits[1, joint]
                for point in range(1, count - 1):
                    moved = points[joint, point] + moves[joint, point]
                    points[joint, point] = min(max(moved, lower), upper)
