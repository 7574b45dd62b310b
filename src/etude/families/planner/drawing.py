"""Scenes with trajectories in them. An arm is shown from three sides, by the track of its tip."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from etude.families.planner.geometry.space import Space
from etude.families.planner.scenes.spec import Scene, Sphere
from etude.storage.media import Picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FREE, _COLLIDING, _CHOSEN = "#2e9e6b", "#d64545", "#111111"
_OBSTACLE, _NEW_OBSTACLE, _START, _GOAL = "#9aa1a9", "#e0a030", "#2f6fde", "#a35bd1"
_VIEWS = {2: [[0, 1]], 3: [[0, 1], [0, 2], [1, 2]]}


@dataclass(frozen=True)
class Panel:
    """One problem, in joint positions."""

    ends: Tensor
    samples: Tensor
    free: Tensor
    chosen: Tensor | None = None
    title: str = ""


def draw(
    space: Space, panels: Sequence[Panel], caption: str, trained_in: Scene | None = None
) -> Picture:
    # Imported here, so that planning does not wait for it.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    views = _VIEWS[len(space.scene.workspace.min)]
    alone = len(panels) == 1
    rows, columns, inches = (1, len(views), 5.0) if alone else (len(views), len(panels), 2.6)
    figure = Figure(figsize=(inches * columns, inches * rows), dpi=110)
    figure.subplots_adjust(
        *((0.15 / columns, 0.1, 0.98, 0.93) if alone else (0.01, 0.01, 0.99, 0.99))
    )
    figure.subplots_adjust(wspace=0.2 if alone else 0.03, hspace=0.03)
    grid = figure.subplots(rows, columns, squeeze=False).reshape(len(views), len(panels))
    for view, row in zip(views, grid, strict=True):
        for panel, axes in zip(panels, row, strict=True):
            _draw_scene(axes, space.scene, view, trained_in or space.scene)
            _draw_panel(axes, space, panel, view)
            if alone:
                axes.set(xlabel="xyz"[view[0]], ylabel="xyz"[view[1]])
            else:
                axes.set(xticks=[], yticks=[])
    if alone:
        figure.suptitle(f"{space.scene.name}: {panels[0].title}", parse_math=False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Picture(np.asarray(canvas.buffer_rgba())[..., :3].copy(), caption)


def _draw_scene(axes: "Axes", scene: Scene, view: list[int], trained_in: Scene) -> None:
    from matplotlib.collections import PatchCollection
    from matplotlib.patches import BoxStyle, Circle, FancyBboxPatch, Patch

    patches: list[Patch] = []
    for shape in scene.obstacles:
        x, y = np.take(shape.center, view)
        if isinstance(shape, Sphere):
            patches.append(Circle((x, y), shape.radius))
        else:
            width, height = np.take(shape.size, view)
            style = BoxStyle("round", pad=0, rounding_size=shape.rounding)
            patches.append(FancyBboxPatch((x - width / 2, y - height / 2), width, height, style))
    known = set(trained_in.obstacles)
    colours = [_OBSTACLE if shape in known else _NEW_OBSTACLE for shape in scene.obstacles]
    alpha = 1 if len(scene.workspace.min) == 2 else 0.5
    axes.add_collection(PatchCollection(patches, facecolor=colours, alpha=alpha))
    x_limits, y_limits = np.array([scene.workspace.min, scene.workspace.max]).T[view]
    axes.set(xlim=x_limits, ylim=y_limits, aspect="equal")


def _draw_panel(axes: "Axes", space: Space, panel: Panel, view: list[int]) -> None:
    from matplotlib.collections import LineCollection, PatchCollection
    from matplotlib.patches import Circle

    def centers(positions: Tensor) -> np.ndarray:
        """(..., spheres, 2)."""
        placed = space.robot.place(positions.flatten(0, -2).T).centers[view].permute(2, 1, 0)
        return placed.unflatten(0, positions.shape[:-1]).numpy()

    tracks, free = centers(panel.samples)[..., -1, :], panel.free.numpy()
    for shown, colour, alpha in [(~free, _COLLIDING, 0.25), (free, _FREE, 0.5)]:
        axes.add_collection(LineCollection(list(tracks[shown]), color=colour, alpha=alpha, lw=0.8))
    if panel.chosen is not None:
        axes.plot(*centers(panel.chosen)[:, -1].T, color=_CHOSEN, lw=2)
    for pose, colour, marker in zip(centers(panel.ends), (_START, _GOAL), "o*", strict=True):
        balls = map(Circle, pose, space.robot.radii.tolist())
        axes.add_collection(PatchCollection(list(balls), facecolor=colour, alpha=0.2))
        axes.plot(*pose[-1], marker=marker, color=colour, ms=10, mec="white")
