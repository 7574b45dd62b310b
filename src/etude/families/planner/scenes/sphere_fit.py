"""Spheres that cover the whole surface of a convex hull, and stick out by at most a tolerance.

Physics engines also collide a link as its hull, which has an inside even if the mesh has holes.
"""

from itertools import product
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from etude.errors import ConfigError
from etude.storage import cache
from etude.storage.checksums import digest

_VERSION = 1
"""Of the method, for the cache."""
_CANDIDATES, _JUDGES = 32, 400
_SPREADS = (1.0, 0.5, 0.25, 0.0)
"""Of the next candidates, in tolerances."""
_FINEST = 100
"""The most tolerances that a shape may be wide. The work grows with their square."""
_SIDES = 24


def cover(points: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
    """Centers and radii, (n, 4), and the most by which any sticks out of the points' hull."""
    points = np.ascontiguousarray(points, float)
    if (width := np.ptp(points, axis=0).max()) > _FINEST * tolerance:
        raise ConfigError(
            f"A shape that is {width:.3g} wide needs a tolerance of {width / _FINEST:.2g} or more, "
            f"not {tolerance:.2g}. Is its mesh in millimetres, without a scale?"
        )
    name = digest(_VERSION, points.tobytes().hex(), tolerance)
    if entry := cache.find("spheres", name):
        with entry:
            rows = np.frombuffer(entry.read()).reshape(-1, 5)
    else:
        rows = _fitted(points, tolerance)
        cache.store("spheres", name, rows.nbytes, lambda file: file.write(rows.tobytes()))
    return rows[:, :4], float(rows[:, 4].max())


def listed(spheres: np.ndarray) -> list[dict[str, Any]]:
    return [{"center": row[:3], "radius": row[3]} for row in spheres.tolist()]


def box(size: Any) -> np.ndarray:
    return np.array(list(product((-0.5, 0.5), repeat=3))) * size


def cylinder(radius: float, height: float) -> np.ndarray:
    """The corners of a prism around it."""
    angles, outer = np.arange(_SIDES) * 2 * np.pi / _SIDES, radius / np.cos(np.pi / _SIDES)
    ring = outer * np.c_[np.cos(angles), np.sin(angles)]
    return np.concatenate([np.c_[ring, np.full(_SIDES, z)] for z in (-height / 2, height / 2)])


def ball(radius: float) -> np.ndarray:
    """The corners of a polyhedron around it."""
    angles = np.linspace(-np.pi / 2, np.pi / 2, _SIDES // 2 + 1)
    outer = radius / np.cos(np.pi / _SIDES)
    return np.concatenate([cylinder(outer * np.cos(a), 2 * outer * np.sin(a)) for a in angles])


def _fitted(points: np.ndarray, tolerance: float) -> np.ndarray:
    """Rows of center, radius and excess. Each sphere in turn covers the most that is left."""
    # A flat or tiny shape gets a little volume.
    middle = points.mean(axis=0)
    hull = ConvexHull(np.concatenate([points, middle + box(tolerance / 100)]) - middle)
    normals, offsets = hull.equations[:, :3], -hull.equations[:, 3]
    triangles, faces = _bisected(hull.points[hull.simplices], tolerance)
    left, rng, rows = triangles, np.random.default_rng(0), []
    while len(left):
        drawn = rng.integers(len(left), size=_CANDIDATES)
        surface, outwards = left[drawn].mean(axis=1), normals[faces[drawn]]
        judges = left[np.r_[drawn, rng.integers(len(left), size=_JUDGES)]]
        # First the largest ball within the hull that touches each point, then others near the best.
        slopes = 1 - outwards @ normals.T
        depths = (offsets - surface @ normals.T) / np.maximum(slopes, 1e-6)
        centers = surface - np.where(slopes > 1e-6, depths, np.inf).min(axis=1)[:, None] * outwards
        for spread in _SPREADS:
            centers = centers.round(7)
            inside = (offsets - centers @ normals.T).min(axis=1)
            counts = (_furthest(judges, centers) <= inside + tolerance).sum(axis=0)
            best = (counts * (inside >= -1e-6)).argmax()
            center, depth = centers[best], inside[best]
            centers = np.r_[[center], rng.normal(center, spread * tolerance, (_CANDIDATES, 3))]
        needed = _furthest(left, center[None])[:, 0]
        covered = needed <= depth + tolerance
        radius = round(needed[covered].max() + 1e-6, 6)
        rows.append([*center, radius, radius - depth])
        left, faces = left[~covered], faces[~covered]
    return _needed(np.array(rows), triangles) + np.r_[middle, 0, 0]


def _needed(rows: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Without the spheres whose triangles all lie in others too."""
    covers = np.array([_furthest(triangles, row[None, :3])[:, 0] <= row[3] for row in rows])
    times, kept = covers.sum(axis=0), np.ones(len(rows), bool)
    for number in rows[:, 3].argsort():
        if (times[covers[number]] > 1).all():
            times, kept[number] = times - covers[number], False
    return rows[kept]


def _furthest(triangles: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """From each center to each triangle's furthest corner, (triangles, centers)."""
    corners = triangles.transpose(1, 0, 2)
    squares = (corners**2).sum(axis=2, keepdims=True) - 2 * corners @ centers.T
    return np.sqrt((squares.max(axis=0) + (centers**2).sum(axis=1)).clip(min=0))


def _bisected(triangles: np.ndarray, longest: float) -> tuple[np.ndarray, np.ndarray]:
    """Triangles with no longer edge, and the one that each was cut from."""
    faces, done = np.arange(len(triangles)), []
    while len(triangles):
        edges = np.linalg.norm(triangles - np.roll(triangles, -1, axis=1), axis=2)
        long = edges.max(axis=1) > longest
        done.append((triangles[~long], faces[~long]))
        order = (edges[long].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles[long], order[..., None], 1).transpose(1, 0, 2)
        halves = [np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1)]
        triangles, faces = np.concatenate(halves), np.tile(faces[long], 2)
    return np.concatenate([part for part, _ in done]), np.concatenate([part for _, part in done])
