"""One image of a mesh. Lens, lights and paint differ each time, so none of them can be learnt."""

import colorsys

import numpy as np

from etude.families.elevation.rendering.mesh import Mesh, blend, unit
from etude.families.elevation.rendering.raster import Hits, rasterise

_FIELD_OF_VIEW = (25, 55)
"""Degrees. G-Objaverse has 39.6."""
_LIT_FROM_CAMERA = 0.25
"""The share of views whose main light moves with the camera. In the others it is somewhere
overhead."""
_BLOTCHED = 0.25


def direction(elevation: float, azimuth: float) -> np.ndarray:
    """The unit vector at these degrees. A positive elevation points up, along z."""
    up, around = np.radians([elevation, azimuth])
    return np.array([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])


def render(
    mesh: Mesh, elevation: float, azimuth: float, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Uint8 (size, size, RGBA), from a level camera that is aimed at the mesh's centre."""
    towards = direction(elevation, azimuth)
    axes = np.stack([direction(0, azimuth + 90), direction(elevation - 90, azimuth), -towards])
    half_angle = np.radians(rng.uniform(*_FIELD_OF_VIEW)) / 2
    distance = 1.02 / np.sin(half_angle)

    seen = axes.astype(np.float32) @ mesh.corners.transpose(1, 2, 0)
    right, down, ahead = seen.transpose(1, 0, 2)
    nearness = 1 / (ahead + float(distance))
    scale, centre = float(size / 2 / np.tan(half_angle)) * nearness, (size - 1) / 2
    hits = rasterise(centre + scale * right, centre + scale * down, nearness, size)

    points = blend(mesh.corners, hits.triangles, hits.weights)
    normals = unit(blend(mesh.normals, hits.triangles, hits.weights))
    to_camera = unit((distance * towards).astype(np.float32) - points)
    # Both sides of a triangle are lit alike, since many meshes are open or wound either way.
    normals *= np.where(np.einsum("pi,pi->p", normals, to_camera) < -0.1, -1, 1)[:, None]
    diffuse, gloss = _light(normals, towards, rng)
    colors = _paint(mesh, hits, points, rng) * diffuse[:, None] + gloss[:, None]

    image = np.zeros((size * size, 4), np.uint8)
    image[hits.pixels, :3] = np.rint(255 * colors.clip(0, 1))
    image[hits.pixels, 3] = 255
    return image.reshape(size, size, 4)


def _light(
    normals: np.ndarray, towards: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's diffuse light and its highlight, after Blinn and Phong."""
    fill, beside_camera = unit(towards + rng.normal(0, 0.4, (2, 3)))
    overhead = direction(rng.uniform(20, 90), rng.uniform(0, 360))
    main = beside_camera if rng.random() < _LIT_FROM_CAMERA else overhead
    facing = (normals @ np.stack([main, fill, unit(main + towards)], axis=1)).clip(0)
    ambient = rng.uniform(0.2, 0.6)
    strengths = rng.uniform(0.8, 1.1) * (1 - ambient) * np.array([1, rng.uniform(0.2, 0.7)])
    gloss = rng.uniform(-0.3, 0.4) * facing[:, 2] ** rng.uniform(8, 64)
    return ambient + facing[:, :2] @ strengths, gloss.clip(0)


def _paint(mesh: Mesh, hits: Hits, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each point's colour, (points, rgb)."""
    palette = np.stack([_any_color(rng) for _ in mesh.parts])
    owners = mesh.starts.searchsorted(hits.triangles, side="right") - 1
    colors = palette[owners * rng.integers(2)]
    if rng.random() < _BLOTCHED:
        # The waves run in any direction. Level stripes would give the elevation away.
        waves = rng.normal(0, rng.uniform(2, 10), (3, 4)).astype(np.float32)
        colors[np.sin(points @ waves + rng.uniform(0, 7, 4)).sum(axis=1) > 1] = _any_color(rng)
    for number, part in enumerate(mesh.parts):
        if part.colors is not None:
            own = owners == number
            colors[own] = part.color_at(
                hits.triangles[own] - mesh.starts[number], hits.weights[own]
            )
    return colors


def _any_color(rng: np.random.Generator) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(rng.random(), rng.random() ** 2, rng.uniform(0.4, 0.95)))
