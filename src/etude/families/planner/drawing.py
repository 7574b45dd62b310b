"""Scenes with trajectories in them. An arm is shown from three sides, with the track of its tip."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import EllipseCollection, LineCollection, PolyCollection
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull

from etude.families.planner.bspline import evenly_spaced
from etude.families.planner.geometry.chain import Chain, chain_of
from etude.families.planner.scenes.poses import rotation_of
from etude.families.planner.scenes.spec import Box, Cloud, Cylinder, Mesh, Scene, Sphere
from etude.families.planner.scenes.vertices import unpacked
from etude.storage.media import Picture

_FREE, _COLLIDING, _CHOSEN = "#2e9e6b", "#d64545", "#111111"
_OBSTACLE, _NEW_OBSTACLE, _START, _GOAL = "#9aa1a9", "#e0a030", "#2f6fde", "#a35bd1"
_VIEWS = {2: [[0, 1]], 3: [[0, 1], [0, 2], [1, 2]]}
_POSES = 6
_MOST_DRAWN = 20_000
"""Of a cloud's points or a mesh's triangles."""
_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_CIRCLE = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]


@dataclass(frozen=True)
class Panel:
    """One problem, in joint positions."""

    ends: np.ndarray
    samples: np.ndarray
    free: np.ndarray
    chosen: np.ndarray
    """No rows if there is none."""
    title: str = ""


def draw(
    scene: Scene, panels: Sequence[Panel], caption: str, trained_in: Scene | None = None
) -> Picture:
    views, alone = _VIEWS[scene.axes], len(panels) == 1
    rows, columns, inches = (1, len(views), 5.0) if alone else (len(views), len(panels), 2.6)
    figure = Figure(figsize=(inches * columns, inches * rows), dpi=110)
    figure.subplots_adjust(
        *((0.15 / columns, 0.1, 0.98, 0.93) if alone else (0.01, 0.01, 0.99, 0.99))
    )
    figure.subplots_adjust(wspace=0.2 if alone else 0.03, hspace=0.03)
    grid = figure.subplots(rows, columns, squeeze=False).reshape(len(views), len(panels))
    for panel, column in zip(panels, grid.T, strict=True):
        bounds = _bounds(scene, panel)
        for view, axes in zip(views, column, strict=True):
            _draw_scene(axes, scene, view, trained_in or scene)
            _draw_panel(axes, chain_of(scene), panel, view)
            axes.set(xlim=bounds[view[0]], ylim=bounds[view[1]], aspect="equal")
            if alone:
                axes.set(xlabel="xyz"[view[0]], ylabel="xyz"[view[1]])
            else:
                axes.set(xticks=[], yticks=[])
    if alone:
        figure.suptitle(f"{scene.name}: {panels[0].title}", parse_math=False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Picture(np.asarray(canvas.buffer_rgba())[..., :3].copy(), caption)


def _bounds(scene: Scene, panel: Panel) -> np.ndarray:
    """(axes, 2): the workspace, or a cube around the arm's motion."""
    if scene.workspace:
        return np.array([scene.workspace.min, scene.workspace.max]).T
    centers = chain_of(scene).centers(np.concatenate([panel.ends, panel.chosen])).reshape(-1, 3)
    middle = (centers.min(axis=0) + centers.max(axis=0)) / 2
    return middle[:, None] + 0.8 * np.ptp(centers, axis=0).max() * np.array([-1, 1])


def _draw_scene(axes: Axes, scene: Scene, view: list[int], trained_in: Scene) -> None:
    known, outlines, colours = set(trained_in.obstacles), [], []
    for shape in scene.obstacles:
        colour = _OBSTACLE if shape in known else _NEW_OBSTACLE
        if not isinstance(shape, Mesh | Cloud):
            outlines.append(_outline(shape, view))
            colours.append(colour)
            continue
        points = (unpacked(shape.vertices) @ rotation_of(shape.quaternion).T + shape.position)[
            :, view
        ]
        every = 1 + shape.count // _MOST_DRAWN
        if isinstance(shape, Cloud):
            axes.plot(*points[::every].T, ",", color=colour, zorder=0)
        else:
            triangles = list(points.reshape(-1, 3, 2)[:: 1 + every // 3])
            axes.add_collection(PolyCollection(triangles, facecolor=colour, alpha=0.3, lw=0))
    alpha = 1 if scene.axes == 2 else 0.45
    axes.add_collection(PolyCollection(outlines, facecolor=colours, alpha=alpha))


def _outline(shape: Sphere | Box | Cylinder, view: list[int]) -> np.ndarray:
    center = np.take(shape.center, view)
    if isinstance(shape, Sphere):
        return center + shape.radius * _CIRCLE
    if isinstance(shape, Box):
        half = np.pad(np.divide(shape.size, 2) - shape.rounding, (0, 3 - len(shape.size)))
        points, grown = half * list(product((-1, 1), repeat=3)), shape.rounding * _CIRCLE
    else:
        ends = [
            np.c_[shape.radius * _CIRCLE, np.full(len(_CIRCLE), z * shape.height / 2)]
            for z in (-1, 1)
        ]
        points, grown = np.concatenate(ends), np.zeros((1, 2))
    flat = ((points @ rotation_of(shape.quaternion).T)[:, None, view] + grown).reshape(-1, 2)
    return center + flat[ConvexHull(flat, qhull_options="QJ").vertices]


def _draw_panel(axes: Axes, chain: Chain, panel: Panel, view: list[int]) -> None:
    def track(positions: np.ndarray) -> np.ndarray:
        """Of the middle of the last link, (..., 2)."""
        poses = chain.frames(positions.reshape(-1, positions.shape[-1]))[
            :, chain.links[-1]["frame"]
        ]
        middle = poses @ [*chain.spheres[chain.links[-1]["bound"], :3], 1]
        return middle[:, view].reshape(*positions.shape[:-1], 2)

    tracks = track(panel.samples)
    for shown, colour, alpha in [(~panel.free, _COLLIDING, 0.25), (panel.free, _FREE, 0.5)]:
        axes.add_collection(LineCollection(list(tracks[shown]), color=colour, alpha=alpha, lw=0.8))
    axes.plot(*track(panel.chosen).T, color=_CHOSEN, lw=2)
    poses = evenly_spaced(panel.chosen, _POSES) if len(panel.chosen) else panel.ends
    shades = np.linspace(colors.to_rgb(_START), colors.to_rgb(_GOAL), len(poses))
    for number, (centers, shade) in enumerate(zip(chain.centers(poses), shades, strict=True)):
        sizes, alpha = 2 * chain.radii, 0.3 if number in (0, len(poses) - 1) else 0.07
        placed = {"offsets": centers[:, view], "offset_transform": axes.transData}
        axes.add_collection(
            EllipseCollection(sizes, sizes, 0, units="xy", facecolor=shade, alpha=alpha, **placed)
        )
    for point, colour, marker in zip(track(panel.ends), (_START, _GOAL), "o*", strict=True):
        axes.plot(*point, marker=marker, color=colour, ms=10, mec="white")
