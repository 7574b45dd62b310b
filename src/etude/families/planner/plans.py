"""What planning returns, and its files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from etude.data.problems import counted
from etude.errors import ConfigError
from etude.families.planner.bspline import at_indices, segment_lengths
from etude.families.planner.config import SearchConfig
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.problems import Problem
from etude.families.planner.scenes.spec import Scene
from etude.families.planner.timing import Trajectory, timed
from etude.storage import versions
from etude.storage.atomic import write_json
from etude.storage.config_files import write_yaml
from etude.storage.home import expanded
from etude.storage.quoting import write_csv

if TYPE_CHECKING:
    from etude.storage.media import Picture

FORMAT_VERSION = 1

Method = Literal["search", "learned", "repaired", "fallback"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """Without success, the trajectory has no steps."""

    success: bool
    method: Method | None
    """`search` needed no model. With one, `learned` is a free sample, `repaired` a near miss that
    was optimised until free, and `fallback` RRT-Connect's."""
    times: np.ndarray = field(repr=False)
    """Evenly spaced seconds from 0, (steps,)."""
    positions: np.ndarray = field(repr=False)
    """(steps, dof). They are free, and so are the straight segments and the cubics between them."""
    velocities: np.ndarray = field(repr=False)
    accelerations: np.ndarray = field(repr=False)
    samples: np.ndarray = field(repr=False)
    """All that the model drew, or else each search's smooth path, (n, horizon, dof).
    `samples[free]` are the alternatives."""
    free: np.ndarray = field(repr=False)
    scene: Scene = field(repr=False)
    ends: np.ndarray = field(repr=False)
    """The start and the goal, as joint positions, (2, dof)."""

    @classmethod
    def along(
        cls,
        paths: Iterable[np.ndarray],
        method: Method,
        problem: Problem,
        config: SearchConfig,
        samples: np.ndarray,
        free: np.ndarray,
    ) -> "Plan":
        """The first of some free paths whose timed curve is free too."""
        checker, goal, found = problem.checker, problem.goals[0], None
        for path in paths:
            # Back from float32 to the user's own numbers, which is far within the proof's margin.
            path = path.astype(float).clip(*checker.exact_limits)
            goal = problem.goals[abs(problem.goals - path[-1]).sum(axis=1).argmin()]
            path[0], path[-1] = problem.start, goal
            if found := timed(checker, path, config.duration):
                break
        trajectory = found or Trajectory(np.empty(0), *np.empty((3, 0, len(goal))))
        return cls(
            success=bool(found),
            method=method if found else None,
            **trajectory._replace(positions=trajectory.positions + problem.turns)._asdict(),
            samples=samples + problem.turns.astype(np.float32),
            free=free,
            scene=checker.scene,
            ends=np.array([problem.start, goal]) + problem.turns,
        )

    @property
    def duration(self) -> float | None:
        return float(self.times[-1]) if self.success else None

    @property
    def path_length(self) -> float | None:
        return float(segment_lengths(self.positions).sum()) if self.success else None

    @cached_property
    def clearance(self) -> float | None:
        """The least gap to an obstacle, a wall or the robot itself, at eight points a segment."""
        if not self.success:
            return None
        checker = checker_of(self.scene)
        dense = at_indices(self.positions, np.arange(8 * len(self.positions) - 7) / 8)
        return float(checker.clearance(dense, checker.clearance(self.ends).min()).min())

    @property
    def free_fraction(self) -> float:
        return float(self.free.mean()) if len(self.free) else float(self.success)

    @property
    def joints(self) -> list[str]:
        return self.scene.joint_names

    def to_dict(self) -> dict[str, Any]:
        names = ("success", "method", "duration", "path_length", "clearance", "free_fraction")
        arrays = {key: getattr(self, key).tolist() for key in Trajectory._fields}
        return {name: getattr(self, name) for name in (*names, "joints")} | arrays

    def to_joint_trajectory(self) -> dict[str, Any]:
        """The fields of ROS 2's `trajectory_msgs/msg/JointTrajectory`."""
        rows = zip(*(getattr(self, key).tolist() for key in Trajectory._fields), strict=True)
        points = []
        for time, *values in rows:
            sec, nanosec = divmod(round(time * 1e9), 10**9)
            point = dict(zip(Trajectory._fields[1:], values, strict=True))
            points.append(point | {"time_from_start": {"sec": sec, "nanosec": nanosec}})
        return {"joint_names": self.joints, "points": points}

    def save(self, path: str | Path) -> None:
        """Write JSON, CSV with a row for each step, or a `JointTrajectory` as YAML."""
        path = expanded(path)
        if path.suffix.lower() == ".json":
            write_json(path, {versions.KEY: FORMAT_VERSION} | self.to_dict())
        elif path.suffix.lower() == ".csv":
            header = ["time", *self.joints, *(f"{name}_velocity" for name in self.joints)]
            write_csv(path, [header, *np.c_[self.times, self.positions, self.velocities].tolist()])
        elif path.suffix.lower() == ".yaml":
            write_yaml(path, self.to_joint_trajectory())
        else:
            raise ConfigError(f"{path} must end in .json, .csv or .yaml.")

    def picture(self, trained_in: Scene | None = None) -> "Picture":
        """The robot along its path. Obstacles that `trained_in` lacks stand out."""
        from etude.families.planner.drawing import Panel, draw  # It waits for matplotlib.

        title: str = self.method or "No solution"
        if self.method != "search" and len(self.free):
            title += f"; {self.free.sum()} of {counted(len(self.free), 'sample')} free"
        panel = Panel(self.ends, self.samples, self.free, self.positions, title)
        return draw(self.scene, [panel], title, trained_in)
