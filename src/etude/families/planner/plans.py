"""What planning returns, and its files."""

import csv
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from etude.data.problems import counted
from etude.errors import ConfigError
from etude.families.planner.drawing import Panel, draw
from etude.families.planner.geometry.space import Space, space_of
from etude.families.planner.guidance import Cost, own_cost
from etude.families.planner.scenes.spec import Scene
from etude.families.planner.splines import length_of, roughness_of, subdivide, velocities_of
from etude.storage import versions
from etude.storage.atomic import write_json, write_text
from etude.storage.home import expanded
from etude.storage.media import Picture

FORMAT_VERSION = 1

Method = Literal["learned", "repaired", "fallback"]

_SHORTEST_STEP = 1e-3
"""In seconds, so that time passes even if nothing moves."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """Without success, the trajectory has no steps."""

    success: bool
    method: Method | None
    """`learned` is a sample as drawn, `repaired` one optimised further, `fallback` RRT-Connect."""
    times: np.ndarray = field(repr=False)
    """Evenly spaced seconds from 0, (steps,)."""
    positions: np.ndarray = field(repr=False)
    """(steps, dof). They are free, and so are the straight segments between them."""
    velocities: np.ndarray = field(repr=False)
    """(steps, dof), per second."""
    clearance: float | None
    """The least gap to an obstacle, a wall or the robot itself, at eight points a segment."""
    samples: np.ndarray = field(repr=False)
    """All that the model drew, (n, horizon, dof). `samples[free]` are the alternatives."""
    free: np.ndarray = field(repr=False)
    scene: Scene = field(repr=False)
    ends: np.ndarray = field(repr=False)
    """The start and the goal, (2, dof)."""

    @classmethod
    def along(
        cls,
        path: Tensor,
        method: Method,
        space: Space,
        ends: np.ndarray,
        duration: float,
        **tried: np.ndarray,
    ) -> "Plan":
        """Time a free path as quickly as the limits allow, but to take at least `duration`."""
        scene = space.scene
        # Back from float32 to the user's own numbers, which is far within the checker's tolerance.
        positions = path.double().numpy().clip(scene.lower, scene.upper)
        positions[[0, -1]] = ends
        quickest = (abs(np.diff(positions, axis=0)) / scene.velocity).max() * (1 + 1e-9)
        step = max(quickest, duration / (len(path) - 1), _SHORTEST_STEP)
        return cls(
            success=True,
            method=method,
            times=step * np.arange(len(path)),
            positions=positions,
            velocities=velocities_of(torch.from_numpy(positions), step).numpy(),
            clearance=float(space.clearance(subdivide(path[None], 8)).min()),
            scene=scene,
            ends=ends,
            **tried,
        )

    @classmethod
    def failed(cls, scene: Scene, ends: np.ndarray, **tried: np.ndarray) -> "Plan":
        return cls(
            success=False,
            method=None,
            times=np.empty(0),
            positions=ends[:0],
            velocities=ends[:0],
            clearance=None,
            scene=scene,
            ends=ends,
            **tried,
        )

    @property
    def duration(self) -> float | None:
        return float(self.times[-1]) if self.success else None

    @property
    def path_length(self) -> float | None:
        return float(length_of(torch.from_numpy(self.positions))) if self.success else None

    @property
    def free_fraction(self) -> float:
        return float(self.free.mean())

    @property
    def joints(self) -> list[str]:
        return self.scene.joint_names

    def as_json(self) -> dict[str, Any]:
        names = ("success", "method", "duration", "path_length", "clearance", "free_fraction")
        arrays = {key: getattr(self, key).tolist() for key in ("times", "positions", "velocities")}
        return {name: getattr(self, name) for name in (*names, "joints")} | arrays

    def save(self, path: str | Path) -> None:
        """Write JSON, or CSV with a row for each step, as the name ends."""
        path = expanded(path)
        if path.suffix.lower() == ".json":
            write_json(path, {versions.KEY: FORMAT_VERSION} | self.as_json())
        elif path.suffix.lower() == ".csv":
            writer = csv.writer(text := io.StringIO(), lineterminator="\n")
            writer.writerow(["time", *self.joints, *(f"{name}_velocity" for name in self.joints)])
            writer.writerows(np.c_[self.times, self.positions, self.velocities].tolist())
            write_text(path, text.getvalue())
        else:
            raise ConfigError(f"{path} must end in .json or .csv.")

    def picture(self, trained_in: Scene | None = None) -> Picture:
        """The scene with all samples. Obstacles that `trained_in` lacks stand out."""
        ends, samples, free = map(torch.from_numpy, (self.ends, self.samples, self.free))
        chosen = torch.from_numpy(self.positions).float() if self.success else None
        drawn = counted(len(free), "sample")
        title = f"{self.method or 'No solution'}; {free.sum()} of {drawn} free"
        panel = Panel(ends.float(), samples, free, chosen, title)
        return draw(space_of(self.scene), [panel], title, trained_in)


def best_of(paths: Tensor, cost: Cost | None = None) -> Tensor:
    scores = length_of(paths) + roughness_of(paths)
    if cost:
        scores = scores + own_cost(cost, paths).nan_to_num(torch.inf)
    return paths[scores.argmin()]
