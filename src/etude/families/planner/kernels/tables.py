"""A robot and a scene as the kernels read them."""

from typing import NamedTuple

import numpy as np

BOX, CYLINDER, WALLS, POINTS, TRIANGLES = range(5)

JOINT = np.dtype([("slides", "i4"), ("offset", "f4", 12)], align=True)
"""`offset` is the three axes and the origin of its frame at rest, in the frame before."""
LINK = np.dtype([("frame", "i4"), ("bound", "i4"), ("stop", "i4")], align=True)
"""Row `bound` of the spheres encloses the link's own, which follow it up to `stop`."""
PAIR = np.dtype([("first", "i4"), ("second", "i4"), ("usual_gap", "f4")], align=True)
"""Two links that must not touch, the one nearer to the base first."""
SHAPE = np.dtype(
    [
        ("kind", "i4"),
        ("pose", "f4", 12),
        ("half", "f4", 3),
        ("radius", "f4"),
        ("root", "i4"),
        ("leaves", "i4"),
        ("first", "i4"),
        ("in_leaf", "i4"),
    ],
    align=True,
)
"""A box or a cylinder with `half` its extent, grown by `radius`: a sphere is a box of no size.

For points and triangles that box only bounds them. They hang in a binary tree, whose node n has
the children 2n and 2n + 1 and is row `root + n` of the nodes. Each leaf has `in_leaf` vertices.
"""


class World(NamedTuple):
    """The arrays from `q` on are scratch, and have a last axis of lanes.

    Kernels hold the GIL and keep nothing between calls, so threads and scenes can share scratch.
    """

    joints: np.ndarray
    links: np.ndarray
    pairs: np.ndarray
    spheres: np.ndarray
    """(spheres, 4 + dof): the center in its frame, the radius, and the furthest that the center
    can move for one unit of each joint."""
    shapes: np.ndarray
    nodes: np.ndarray
    """(nodes, 6): the center and half the extent of a box."""
    vertices: np.ndarray
    q: np.ndarray
    """(2, dof): configurations, and how far each joint may stray from them."""
    frames: np.ndarray
    """(1 + dof, 12): the three axes and the origin of the base, and after each joint."""
    centers: np.ndarray
    """(spheres, 3)."""
    contacts: np.ndarray
    """(contacts, 4): a gap, the sphere that has it, the shape or other sphere, and the pair or
    else −1."""
