"""Lamps and a sky, with their shadows. Points and normals are (3, points)."""

import numpy as np
from numpy.random import Generator

from etude.families.elevation.rendering.mesh import Mesh, unit
from etude.families.elevation.rendering.photo.materials import Surface, noise
from etude.families.elevation.rendering.raster import kernel, nearest
from etude.families.elevation.rendering.view import direction

_MAP = 80
"""The side of a shadow map, in texels."""
_SKY = 6
"""Weak lights from all around, whose shadows add up to ambient occlusion."""
_LIT_FROM_CAMERA = 0.25
_LIFT = 0.035
"""How far off its surface a point is tested, so that the surface does not shade itself."""


class Lights:
    """A key light, a fill light beside the camera, and the sky."""

    def __init__(self, mesh: Mesh, towards: np.ndarray, rng: Generator) -> None:
        u, (fill, flash) = rng.uniform, unit(towards + rng.normal(0, 0.45, (2, 3)))
        overhead = unit(direction(u(25, 90), u(0, 360)) + 0.3 * towards)
        key = flash if rng.random() < _LIT_FROM_CAMERA else overhead
        turn = u(0, 360)
        sky = [direction(10 + 70 * (n + u()) / _SKY, turn + 137.5 * n) for n in range(_SKY)]
        self.directions = np.array([key, fill, *sky], np.float32)
        powers = np.r_[u(0.1, 1.2), u(0.05, 0.5), np.full(_SKY, u(0.3, 1.5) / _SKY)]
        self.colors = (powers * np.exp(rng.normal(0, 0.06, (3, 2 + _SKY)))).astype(np.float32)
        self.ambient, self.rng = u(0.03, 0.25), rng

        across = unit(np.cross(self.directions, rng.normal(0, 1, 3)))
        axes = [_MAP / 2.1 * across, _MAP / 2.1 * np.cross(self.directions, across)]
        self.axes = np.stack([*axes, self.directions], axis=1).astype(np.float32)
        corners = np.ascontiguousarray(mesh.corners.transpose(2, 1, 0)).reshape(3, -1)
        views = ((own @ corners).reshape(3, 3, -1) for own in self.axes)
        self.maps = np.stack(
            [nearest(x + _MAP / 2, y + _MAP / 2, z + 2, _MAP) for x, y, z in views]
        )

    def shade(
        self, points: np.ndarray, normals: np.ndarray, to_camera: np.ndarray, surface: Surface
    ) -> np.ndarray:
        """Colours in sRGB, (3, points), exposed for the object."""
        u, lit = self.rng.uniform, self._visible(points + _LIFT * normals)
        normals = normalised(normals + surface.bumps)
        facing = (self.directions @ normals).clip(0)
        openness = (0.4 + 0.6 * lit[2:].mean(axis=0)).astype(np.float32)
        diffuse = self.colors @ (facing * lit) + self.ambient * openness
        exposure = u(0.7, 1.45) / float(np.quantile(diffuse[1, ::16], 0.9))

        cosine = (normals * to_camera).sum(axis=0).clip(0, 1)
        mirrored = 2 * cosine * normals - to_camera
        glints = (self.directions[:2] @ mirrored).clip(0.2) ** float(np.exp(u(1.5, 3.9))) * lit[:2]
        room = 0.45 + 0.25 * mirrored[2] + 0.6 * noise(mirrored, u(1.5, 4), self.rng)[0]
        reflected = room.clip(0.02) * openness + u(0.5, 2) * glints.sum(axis=0)
        albedo, fresnel = surface.colors**2, 0.03 + 0.4 * np.square(np.square(1 - cosine))
        matte = albedo * diffuse * exposure
        matte += surface.gloss * (fresnel * reflected + u(0.1, 0.7) * glints.sum(axis=0))
        metal = (0.15 + 0.85 * albedo) * (reflected + 0.15 * exposure * diffuse)
        return np.sqrt((matte + surface.metal * (metal - matte)).clip(0, 1))

    def floor(self, points: np.ndarray) -> np.ndarray:
        """The share of its light that each point of the floor keeps, (points,)."""
        powers = self.colors[1] * self.directions[:, 2].clip(0)
        return (powers @ self._visible(points) + self.ambient) / (powers.sum() + self.ambient)

    def _visible(self, points: np.ndarray) -> np.ndarray:
        """How much of each light reaches each point, (lights, points)."""
        seen = (self.axes.reshape(-1, 3) @ points.astype(np.float32)).reshape(len(self.axes), 3, -1)
        shares = np.ones((len(seen), points.shape[1]), np.float32)
        _look_up(self.maps, seen, shares)
        return shares


def normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.square(vectors).sum(axis=0) + 1e-12)


@kernel
def _look_up(maps: np.ndarray, seen: np.ndarray, shares: np.ndarray) -> None:
    """Percentage-closer filtering (Reeves et al. 1987), over four texels."""
    for light in range(len(maps)):
        for n in range(seen.shape[2]):
            x, y = seen[light, 0, n] + _MAP / 2, seen[light, 1, n] + _MAP / 2
            if 0 <= x < _MAP - 1 and 0 <= y < _MAP - 1:
                column, row, near = int(x), int(y), max(seen[light, 2, n] + 2.02, 0.01)
                u, v = x - column, y - row
                a, b = maps[light, row, column] < near, maps[light, row, column + 1] < near
                c, d = maps[light, row + 1, column] < near, maps[light, row + 1, column + 1] < near
                shares[light, n] = (1 - v) * ((1 - u) * a + u * b) + v * ((1 - u) * c + u * d)
