"""A hand-held camera, and what it sees of a lit mesh."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from etude.families.elevation.rendering.mesh import Mesh, blend
from etude.families.elevation.rendering.photo.lighting import Lights, normalised
from etude.families.elevation.rendering.photo.materials import surface_of
from etude.families.elevation.rendering.raster import rasterise
from etude.families.elevation.rendering.view import direction

_DISTANCES = (2.4, 30)
"""In radii of the object: from a phone held close to a long lens."""
_ROLL = 2.0
"""The standard deviation, in degrees, in the half of the views that are not level."""


class Layer(NamedTuple):
    """The object alone, as float32 (channels, size, size), and 0 beside it."""

    colors: np.ndarray
    mask: np.ndarray
    geometry: np.ndarray
    """The normal in the camera's frame; its upward part; the height; and the depth."""


class Camera:
    """It looks at the mesh's centre, and its picture is cropped around the mesh.

    Args:
        fill: The share of the picture's side that the mesh takes.
    """

    def __init__(
        self, mesh: Mesh, elevation: float, azimuth: float, fill: float, rng: Generator
    ) -> None:
        self.mesh, self.rng, self.towards = mesh, rng, direction(elevation, azimuth)
        right, down = direction(0, azimuth + 90), direction(elevation - 90, azimuth)
        roll = np.radians(rng.normal(0, _ROLL)) * rng.integers(2)
        cos, sin = np.cos(roll), np.sin(roll)
        axes = [cos * right + sin * down, cos * down - sin * right, -self.towards]
        self.axes = np.array(axes, np.float32)
        self.distance = 1 / rng.uniform(1 / _DISTANCES[1], 1 / _DISTANCES[0])
        self.eye = (self.distance * self.towards).astype(np.float32)[:, None]

        seen = self.axes @ np.ascontiguousarray(mesh.corners.transpose(2, 1, 0)).reshape(3, -1)
        self.nearness = 1 / (seen[2] + self.distance)
        self.projected = seen[:2] * self.nearness
        low, high = self.projected.min(axis=1), self.projected.max(axis=1)
        self.span = max((high - low).max(), 1e-6) / fill
        shift = (1 - fill) / 2 * rng.normal(0, 0.35, 2).clip(-1, 1)
        self.corner = ((low + high) / 2 + self.span * (shift - 0.5))[:, None]
        self.lights = Lights(mesh, self.towards, rng)

    def layer(self, size: int) -> Layer:
        x, y = ((self.projected - self.corner) / self.span * size - 0.5).reshape(2, 3, -1)
        hits = rasterise(x, y, self.nearness.reshape(3, -1), size)
        channels = np.zeros((10, size * size), np.float32)
        if len(hits.pixels):
            points, normals = (
                blend(values, hits.triangles, hits.weights).T.copy()
                for values in (self.mesh.corners, self.mesh.normals)
            )
            normals, to_camera = normalised(normals), normalised(self.eye - points)
            # Both sides of a triangle are lit alike, since meshes are often open or wound wrongly.
            normals *= np.where((normals * to_camera).sum(axis=0) < -0.1, -1, 1).astype(np.float32)
            surface = surface_of(self.mesh, hits, points, self.rng)
            colors = self.lights.shade(points, normals, to_camera, surface)
            geometry = [*self.axes @ normals, normals[2], points[2], self.axes[2] @ points]
            for channel, values in zip(channels, [*colors, 1, *geometry], strict=True):
                channel[hits.pixels] = values
        return Layer(*np.split(channels.reshape(-1, size, size), [3, 4]))

    def floor(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's point on the plane under the mesh, (3, pixels), and whether there is one."""
        pixels = (np.indices((size, size))[::-1].reshape(2, -1) + 0.5) / size
        rays = self.axes.T @ np.vstack([self.corner + self.span * pixels, np.ones(size * size)])
        drop = self.eye[2, 0] - self.mesh.corners[..., 2].min()
        points = self.eye + rays * drop / (-rays[2]).clip(1e-3)
        return points.astype(np.float32), (rays[2] < -1e-3) & (drop > 0)
