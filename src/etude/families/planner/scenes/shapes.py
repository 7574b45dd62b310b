"""A scene's meshes, point clouds and held object, from what people type to what a scene holds."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from etude.errors import ConfigError
from etude.families.planner.scenes import vertices
from etude.families.planner.scenes.poses import rotation_of
from etude.families.planner.scenes.spec import Box, Cylinder, Measured, Mesh, Sphere, Vector
from etude.storage.home import expanded
from etude.storage.settings import Positive, from_plain, to_plain


@dataclass(frozen=True, kw_only=True)
class _File(Measured):
    file: str
    scale: Positive[float] = 1.0


@dataclass(frozen=True, kw_only=True)
class _HeldShapes(Measured):
    link: str | None = None
    spheres: tuple[Sphere, ...] = ()
    boxes: tuple[Box, ...] = ()
    cylinders: tuple[Cylinder, ...] = ()
    meshes: tuple[Mesh, ...] = ()
    tolerance: float = 0.005
    """How far the spheres that cover the other shapes may stick out of them."""


def meshes(given: Any, folder: Path) -> list[Any]:
    items = given if isinstance(given, list | tuple) else [given]
    return [_with_vertices(item, folder, "meshes") for item in items]


def clouds(given: Any, folder: Path) -> list[Any]:
    """One cloud or a list of them. Each is a file, rows of x, y and z, or a mapping."""
    listed = isinstance(given, list | tuple)
    several = listed and all(isinstance(item, str | os.PathLike | Mapping) for item in given)
    return [_with_vertices(item, folder, "points") for item in (given if several else [given])]


def held(given: Any, folder: Path) -> dict[str, Any]:
    """As spheres that cover all of its shapes."""
    if not isinstance(given, Mapping):
        raise ConfigError("held must list shapes, as in `held: {spheres: [...]}`.")
    values = {**given, "meshes": meshes(given.get("meshes") or [], folder)}
    shapes = from_plain(_HeldShapes, values, "held.")
    spheres = to_plain(shapes.spheres)
    others: list[Box | Cylinder | Mesh] = [*shapes.boxes, *shapes.cylinders, *shapes.meshes]
    if others:
        from etude.families.planner.scenes import sphere_fit

        origin: Vector
        for shape in others:
            if isinstance(shape, Mesh):
                points, origin = vertices.unpacked(shape.vertices), shape.position
            elif isinstance(shape, Cylinder):
                points, origin = sphere_fit.cylinder(shape.radius, shape.height), shape.center
            elif len(shape.size) == 3:
                points, origin = sphere_fit.box(shape.size), shape.center
            else:
                raise ConfigError("A held box needs a center and a size of 3 numbers.")
            placed = points @ rotation_of(shape.quaternion).T + origin
            spheres += sphere_fit.listed(sphere_fit.cover(placed, shapes.tolerance)[0])
    return {"link": shapes.link, "spheres": spheres}


def _with_vertices(item: Any, folder: Path, key: str) -> dict[str, Any]:
    if not isinstance(item, Mapping):
        item = {"file" if isinstance(item, str | os.PathLike) else "vertices": item}
    values = dict(item)
    source = {name: to_plain(values.pop(name)) for name in ("file", "scale") if name in values}
    if "vertices" not in values or source:
        named = from_plain(_File, source, f"{key}.")
        origin: object = (path := folder / expanded(named.file))
        if key == "points":
            points = vertices.checked_points(vertices.read_points(path), path) * named.scale
        else:
            points = np.concatenate(vertices.read_triangles(path)).reshape(-1, 3) * named.scale
    else:
        origin, points = key, vertices.given(values["vertices"], key)
        if key == "points":
            points = vertices.checked_points(points, origin)
        elif points.size == 0 or points.size % 9:
            raise ConfigError("A mesh's vertices must be three for each triangle.")
    if not abs(points).max() < 1e6:
        raise ConfigError(f"{origin} has coordinates that are not finite, or above a million.")
    return values | {"vertices": vertices.packed(points)}
