"""A scene as plain values. Lengths are in metres and angles in radians, by convention."""

import math
from dataclasses import dataclass, field
from typing import Literal

from etude.data.problems import counted
from etude.errors import ConfigError, suggest
from etude.storage.settings import Settings

Vector = tuple[float, ...]
Triple = tuple[float, float, float]

_LARGEST = 1e9
"""Its square still fits a float32."""


@dataclass(frozen=True, kw_only=True)
class _Measured(Settings):
    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            numbers = value if isinstance(value, tuple) else (value,)
            finite = all(abs(n) < _LARGEST for n in numbers if isinstance(n, float))
            self.require(name, finite, "finite")


@dataclass(frozen=True, kw_only=True)
class Sphere(_Measured):
    center: Vector
    radius: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("radius", self.radius > 0, f"above 0 for the sphere at {list(self.center)}")


@dataclass(frozen=True, kw_only=True)
class Box(_Measured):
    """Its edges run along the axes."""

    center: Vector
    size: Vector
    """Whole edge lengths."""
    rounding: float = 0.0
    """The radius of its corners."""

    def __post_init__(self) -> None:
        super().__post_init__()
        where = f"for the box at {list(self.center)}"
        fits = len(self.size) == len(self.center) and min(self.size, default=0) > 0
        self.require("size", fits, f"{counted(len(self.center), 'length')} above 0 {where}")
        most = min(self.size) / 2
        self.require("rounding", 0 <= self.rounding <= most, f"from 0 to {most:g} {where}")


@dataclass(frozen=True, kw_only=True)
class Workspace(_Measured):
    """Two corners of the walls that the whole robot stays within."""

    min: Vector
    max: Vector

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.min) not in (2, 3) or not _is_below(self.min, self.max):
            raise ConfigError(
                "workspace needs a min and a larger max, both of 2 or of 3 numbers, not "
                f"{list(self.min)} and {list(self.max)}."
            )

    @property
    def longest_side(self) -> float:
        return max(high - low for low, high in zip(self.min, self.max, strict=True))


@dataclass(frozen=True, kw_only=True)
class Joint(_Measured):
    """As in URDF: move by `xyz`, turn by `rpy`, then turn about `axis` or slide along it."""

    name: str
    type: Literal["revolute", "prismatic", "fixed"] = "revolute"
    parent: str
    child: str
    xyz: Triple = (0.0, 0.0, 0.0)
    rpy: Triple = (0.0, 0.0, 0.0)
    axis: Triple = (0.0, 0.0, 1.0)
    lower: float = -math.pi
    upper: float = math.pi
    velocity: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.moves:
            self.require("axis", any(self.axis), f"a direction for {self.name}")

    @property
    def moves(self) -> bool:
        return self.type != "fixed"


@dataclass(frozen=True, kw_only=True)
class Robot(_Measured):
    """A serial arm, or without joints a point mass."""

    radius: float = 0.0
    """Of a point mass."""
    joints: tuple[Joint, ...] = ()
    """From the base outwards."""
    spheres: dict[str, tuple[Sphere, ...]] = field(default_factory=dict, hash=False)
    """What the arm collides with, by link and in that link's frame."""
    self_collision: tuple[tuple[str, str], ...] | None = None
    """The pairs of links that must not touch. By default all that are two or more moving joints
    apart, unless they always touch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_not_negative("radius")
        if self.joints or self.spheres:
            self._check_arm()

    @property
    def moving(self) -> list[Joint]:
        return [joint for joint in self.joints if joint.moves]

    def _check_arm(self) -> None:
        if not self.moving or not any(self.spheres.values()):
            raise ConfigError("An arm needs joints that move, and spheres on its links.")
        if self.radius:
            raise ConfigError("radius is for a point mass. To pad an arm, enlarge its spheres.")
        depths, last = {self.joints[0].parent: 0}, 0
        for joint in self.joints:
            if joint.parent not in depths or joint.child in depths:
                raise ConfigError(f"{joint.name} must join an earlier link to a new one.")
            if joint.moves and depths[joint.parent] != last:
                raise ConfigError(
                    f"{joint.name} moves a side branch, but an arm is one chain. Cover a gripper's "
                    "fingers with spheres on its hand."
                )
            last += joint.moves
            depths[joint.child] = depths[joint.parent] + joint.moves
        for link in [*self.spheres, *(link for pair in self.self_collision or () for link in pair)]:
            if link not in depths:
                raise ConfigError(f"The arm has no link {link}. {suggest(link, depths)}")
        for link in (link for pair in self.self_collision or () for link in pair):
            if not self.spheres.get(link):
                raise ConfigError(f"{link} has no spheres, so self_collision cannot check it.")
        for first, second in self.self_collision or ():
            if first == second:
                raise ConfigError(f"self_collision pairs {first} with itself. Name another link.")
        for link, spheres in self.spheres.items():
            if any(len(sphere.center) != 3 for sphere in spheres):
                raise ConfigError(f"Each center on {link} must be 3 numbers.")


@dataclass(frozen=True, kw_only=True)
class Limits(_Measured):
    """One number for each joint. What is left out is the arm's own, or else the workspace's."""

    lower: Vector = ()
    upper: Vector = ()
    velocity: Vector = ()
    """Per second. 1 for a point mass."""


@dataclass(frozen=True, kw_only=True)
class Problems(_Measured):
    """How starts and goals are drawn at random."""

    clearance: float | None = None
    """From obstacles, when scoring. By default 2.5% of the workspace's longest side."""
    distance: float | None = None
    """From each other, in joint space. By default 15% of the diagonal of the limits."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_not_negative("clearance", "distance")


@dataclass(frozen=True, kw_only=True)
class Scene(_Measured):
    name: str = field(default="", compare=False)
    robot: Robot = Robot()
    workspace: Workspace
    limits: Limits = Limits()
    spheres: tuple[Sphere, ...] = ()
    boxes: tuple[Box, ...] = ()
    margin: float | None = None
    """The clearance that planners aim for. By default 1% of the workspace's longest side."""
    problems: Problems = Problems()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("margin")
        axes = len(self.workspace.min)
        if self.robot.joints and axes != 3:
            raise ConfigError("An arm needs a workspace whose min and max are 3 numbers.")
        for obstacle in self.obstacles:
            if len(obstacle.center) != axes:
                center = list(obstacle.center)
                raise ConfigError(
                    f"The center {center} needs {axes} numbers, as the workspace has."
                )
        for name, values in vars(self.limits).items():
            if values and len(values) != self.dof:
                needed = counted(self.dof, "number")
                raise ConfigError(f"limits.{name} needs {needed}, not {len(values)}.")
        for name, low, high, velocity in zip(
            self.joint_names, self.lower, self.upper, self.velocity, strict=True
        ):
            if low >= high or velocity <= 0:
                raise ConfigError(
                    f"{name} needs a lower limit below its upper one and a velocity above 0, not "
                    f"{low:g}, {high:g} and {velocity:g}. Set them under `limits`."
                )

    @property
    def obstacles(self) -> tuple[Sphere | Box, ...]:
        return (*self.spheres, *self.boxes)

    @property
    def joint_names(self) -> list[str]:
        return [joint.name for joint in self.robot.moving] or [*"xyz"[: len(self.workspace.min)]]

    @property
    def dof(self) -> int:
        return len(self.joint_names)

    @property
    def lower(self) -> Vector:
        return self.limits.lower or tuple(j.lower for j in self.robot.moving) or self.workspace.min

    @property
    def upper(self) -> Vector:
        return self.limits.upper or tuple(j.upper for j in self.robot.moving) or self.workspace.max

    @property
    def velocity(self) -> Vector:
        own = tuple(joint.velocity for joint in self.robot.moving)
        return self.limits.velocity or own or (1.0,) * self.dof

    @property
    def span(self) -> float:
        """The diagonal of the limits: the scale of distances in joint space."""
        return math.dist(self.lower, self.upper)

    @property
    def aimed_clearance(self) -> float:
        return self.margin or 0.01 * self.workspace.longest_side

    @property
    def end_clearance(self) -> float:
        given = self.problems.clearance
        return 0.025 * self.workspace.longest_side if given is None else given

    @property
    def end_distance(self) -> float:
        return 0.15 * self.span if self.problems.distance is None else self.problems.distance


def _is_below(low: Vector, high: Vector) -> bool:
    return len(low) == len(high) and all(a < b for a, b in zip(low, high, strict=True))
