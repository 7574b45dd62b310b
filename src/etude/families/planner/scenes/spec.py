"""A scene as plain values. Lengths are in metres and angles in radians, by convention."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from etude.data.problems import counted
from etude.errors import ConfigError, suggest
from etude.storage.settings import NotNegative, Positive, Settings

Vector = tuple[float, ...]
Triple = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

HELD = "the held object"
"""The name of its link."""
MAX_OBSTACLES = 10_000
MAX_VERTICES = 3_000_000
"""Of all meshes and clouds together."""

_LARGEST = 1e9
"""Its square still fits a float32."""
_RAMP_SECONDS = 0.3
"""From rest to full speed, where no acceleration is given. A Panda allows that."""


@dataclass(frozen=True, kw_only=True)
class Measured(Settings):
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            for number in value if isinstance(value, tuple) else (value,):
                if isinstance(number, float) and not abs(number) < _LARGEST:
                    self.require(name, False, "finite")
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class Sphere(Measured):
    center: Vector
    radius: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("radius", self.radius > 0, f"above 0 for the sphere at {list(self.center)}")

    def __str__(self) -> str:
        return f"the sphere at {list(self.center)}"


@dataclass(frozen=True, kw_only=True)
class _Turned(Measured):
    quaternion: Quaternion = (0.0, 0.0, 0.0, 1.0)
    """x, y, z and w. It turns the shape's axes into the world's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_unit(self.quaternion, self)


@dataclass(frozen=True, kw_only=True)
class Box(_Turned):
    center: Vector
    size: Vector
    """Whole edge lengths."""
    rounding: float = 0.0
    """The radius of its corners."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # A message is worded only when needed, since a scene may be made for each plan.
        if len(self.size) != len(self.center) or min(self.size, default=0) <= 0:
            self.require("size", False, f"{counted(len(self.center), 'length')} above 0 for {self}")
        if not 0 <= self.rounding <= min(self.size) / 2:
            self.require("rounding", False, f"from 0 to {min(self.size) / 2:g} for {self}")
        if len(self.center) == 2 and any(self.quaternion[:2]):
            self.require("quaternion", False, f"a turn about z for {self}")

    def __str__(self) -> str:
        return f"the box at {list(self.center)}"


@dataclass(frozen=True, kw_only=True)
class Cylinder(_Turned):
    """Its axis is its own z, and its ends are flat."""

    center: Triple
    radius: float
    height: float

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("radius", "height"):
            self.require(name, getattr(self, name) > 0, f"above 0 for {self}")

    def __str__(self) -> str:
        return f"the cylinder at {list(self.center)}"


@dataclass(frozen=True, kw_only=True)
class _Vertices(_Turned):
    vertices: str = field(repr=False)
    """As `vertices.packed` gives them."""
    position: Triple = (0.0, 0.0, 0.0)
    """Of their origin."""

    @property
    def count(self) -> int:
        return len(self.vertices) // 16


@dataclass(frozen=True, kw_only=True)
class Mesh(_Vertices):
    """A surface, with three vertices for each triangle."""

    def __str__(self) -> str:
        return f"the mesh at {list(self.position)}"


@dataclass(frozen=True, kw_only=True)
class Cloud(_Vertices):
    radius: NotNegative[float] = 0.005
    """Of the ball around each point."""

    def __str__(self) -> str:
        return "the point cloud"


Obstacle = Sphere | Box | Cylinder | Mesh | Cloud


@dataclass(frozen=True, kw_only=True)
class Workspace(Measured):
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
class Joint(Measured):
    """As in URDF: move by `xyz`, turn by `rpy`, then turn about `axis` or slide along it."""

    name: str
    type: Literal["revolute", "continuous", "prismatic", "fixed"] = "revolute"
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
class Robot(Measured):
    """A serial arm, or without joints a point mass."""

    radius: NotNegative[float] = 0.0
    """Of a point mass."""
    joints: tuple[Joint, ...] = ()
    """From the base outwards."""
    spheres: dict[str, tuple[Sphere, ...]] = field(default_factory=dict, hash=False)
    """What the arm collides with, by link and in that link's frame."""
    self_collision: tuple[tuple[str, str], ...] | None = None
    """The pairs of links that must not touch. By default all that are two or more moving joints
    apart, unless they always touch."""
    tip: str | None = None
    """The link that a pose goal places. By default the one at the end of the arm."""
    excess: float = 0.0
    """The most by which fitted spheres stick out of the shapes that they cover."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values.update(tip=None, excess=0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.joints or self.spheres:
            self._check_arm()

    @cached_property
    def moving(self) -> list[Joint]:
        return [joint for joint in self.joints if joint.moves]

    @cached_property
    def reach(self) -> float:
        """No less than the furthest that the arm gets from its root. 0 for a point mass."""
        to_link: dict[str, float] = {}
        for joint in self.joints:
            stroke = max(-joint.lower, joint.upper) if joint.type == "prismatic" else 0
            to_link[joint.child] = to_link.get(joint.parent, 0) + math.hypot(*joint.xyz) + stroke
        spheres = [(link, sphere) for link, own in self.spheres.items() for sphere in own]
        ends = (to_link.get(link, 0) + math.hypot(*s.center) + s.radius for link, s in spheres)
        return max(ends, default=0.0)

    @property
    def tip_link(self) -> str:
        """Beyond the last joint, a link without spheres is taken for a tool's frame."""
        if self.tip:
            return self.tip
        link = self.moving[-1].child
        while children := [joint.child for joint in self.joints if joint.parent == link]:
            bare = [child for child in children if not self._carries_spheres(child)]
            if len(bare) > 1:
                raise ConfigError(f"Name the end of the arm with robot.tip: {' or '.join(bare)}.")
            if not bare and len(children) > 1:
                break
            [link] = bare or children
        return link

    def _carries_spheres(self, link: str) -> bool:
        children = (joint.child for joint in self.joints if joint.parent == link)
        return bool(self.spheres.get(link)) or any(map(self._carries_spheres, children))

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
                    f"{joint.name} moves a side branch, but an arm is one chain. Make it fixed."
                )
            last += joint.moves
            depths[joint.child] = depths[joint.parent] + joint.moves
        paired = [link for pair in self.self_collision or () for link in pair]
        for link in [*self.spheres, *paired, *filter(None, [self.tip])]:
            if link not in depths:
                raise ConfigError(f"The arm has no link {link}. {suggest(link, depths)}")
        for link in paired:
            if not self.spheres.get(link):
                raise ConfigError(f"{link} has no spheres, so self_collision cannot check it.")
        for first, second in self.self_collision or ():
            if first == second:
                raise ConfigError(f"self_collision pairs {first} with itself. Name another link.")
        for link, spheres in self.spheres.items():
            if any(len(sphere.center) != 3 for sphere in spheres):
                raise ConfigError(f"Each center on {link} must be 3 numbers.")


@dataclass(frozen=True, kw_only=True)
class Held(Measured):
    """An object that moves with a link. It may touch the links less than two joints from that."""

    link: str | None = None
    """By default the tip."""
    spheres: tuple[Sphere, ...]
    """In that link's frame."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if {len(sphere.center) for sphere in self.spheres} != {3}:
            raise ConfigError("held needs shapes, each with a center of 3 numbers.")


@dataclass(frozen=True, kw_only=True)
class Limits(Measured):
    """One number for each joint. What is left out is the arm's own, or else the workspace's."""

    lower: Vector = ()
    upper: Vector = ()
    velocity: Vector = ()
    """Per second. 1 for a point mass."""
    acceleration: Vector = ()
    """Per second squared. By default a joint takes 0.3 s to reach its velocity."""


@dataclass(frozen=True, kw_only=True)
class Problems(Measured):
    """How starts and goals are drawn at random."""

    clearance: NotNegative[float] | None = None
    """From obstacles, when scoring. By default 2.5% of the scene's size."""
    distance: NotNegative[float] | None = None
    """From each other, in joint space. By default 15% of the diagonal of the limits."""


@dataclass(frozen=True, kw_only=True)
class Scene(Measured):
    name: str = field(default="", compare=False)
    robot: Robot = Robot()
    workspace: Workspace | None = None
    """An arm needs none."""
    limits: Limits = Limits()
    spheres: tuple[Sphere, ...] = ()
    boxes: tuple[Box, ...] = ()
    cylinders: tuple[Cylinder, ...] = ()
    meshes: tuple[Mesh, ...] = ()
    points: tuple[Cloud, ...] = ()
    held: Held | None = None
    margin: Positive[float] | None = None
    """The clearance that planners aim for. By default 1% of the workspace's longest side, or
    without one 0.5% of the arm's reach."""
    problems: Problems = Problems()

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values.update(cylinders=[], meshes=[], points=[], held=None)
            values["limits"]["acceleration"] = []
            for box in values["boxes"]:
                box["quaternion"] = [0.0, 0.0, 0.0, 1.0]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_space()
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

        self.limits.require("acceleration", min(self.acceleration) > 0, "above 0")

    def _check_space(self) -> None:
        if not self.robot.joints and not self.workspace:
            raise ConfigError(
                "There is no workspace, as in `workspace: {min: [0, 0], max: [1, 1]}`, and no arm."
            )
        if self.robot.joints and self.axes != 3:
            raise ConfigError("An arm needs a workspace whose min and max are 3 numbers.")
        if sum(shape.count for shape in (*self.meshes, *self.points)) > MAX_VERTICES:
            raise ConfigError(f"Meshes and points have over {MAX_VERTICES:,} vertices, the limit.")
        for center in [s.center for s in self.spheres] + [box.center for box in self.boxes]:
            if len(center) != self.axes:
                raise ConfigError(f"The center {list(center)} needs {self.axes} numbers.")
        if self.axes == 2 and (self.cylinders or self.meshes or self.points):
            raise ConfigError("Cylinders, meshes and points need a workspace of 3 dimensions.")
        if self.held:
            if not self.robot.joints:
                raise ConfigError("Only an arm can hold an object. Remove `held`.")
            links = [joint.child for joint in self.robot.joints]
            if (link := self.held.link or self.robot.tip_link) not in links:
                raise ConfigError(f"The arm has no link {link}. {suggest(link, links)}")

    @property
    def obstacles(self) -> tuple[Obstacle, ...]:
        return (*self.spheres, *self.boxes, *self.cylinders, *self.meshes, *self.points)

    @property
    def axes(self) -> int:
        return len(self.workspace.min) if self.workspace else 3

    @property
    def size(self) -> float:
        """The scale of distances in space."""
        return self.workspace.longest_side if self.workspace else 2 * self.robot.reach

    @property
    def joint_names(self) -> list[str]:
        return [joint.name for joint in self.robot.moving] or [*"xyz"[: self.axes]]

    @property
    def dof(self) -> int:
        return len(self.robot.moving) or self.axes

    @cached_property
    def lower(self) -> Vector:
        corner = self.workspace.min if self.workspace else ()
        return self.limits.lower or tuple(joint.lower for joint in self.robot.moving) or corner

    @cached_property
    def upper(self) -> Vector:
        corner = self.workspace.max if self.workspace else ()
        return self.limits.upper or tuple(joint.upper for joint in self.robot.moving) or corner

    @cached_property
    def wraps(self) -> list[int]:
        """The continuous joints, unless `limits` bounds them. They are sampled from −π to π."""
        bounded = self.limits.lower or self.limits.upper
        joints = enumerate(self.robot.moving)
        return [number for number, joint in joints if joint.type == "continuous" and not bounded]

    @property
    def velocity(self) -> Vector:
        own = tuple(joint.velocity for joint in self.robot.moving)
        return self.limits.velocity or own or (1.0,) * self.dof

    @property
    def acceleration(self) -> Vector:
        return self.limits.acceleration or tuple(v / _RAMP_SECONDS for v in self.velocity)

    @property
    def span(self) -> float:
        """The diagonal of the limits: the scale of distances in joint space."""
        return math.dist(self.lower, self.upper)

    @property
    def aimed_clearance(self) -> float:
        return self.margin or (0.01 if self.workspace else 0.0025) * self.size

    @property
    def end_clearance(self) -> float:
        given = self.problems.clearance
        return 0.025 * self.size if given is None else given

    @property
    def end_distance(self) -> float:
        return 0.15 * self.span if self.problems.distance is None else self.problems.distance


def require_unit(quaternion: Quaternion, owner: object) -> None:
    """Within the rounding of one typed with a single decimal."""
    if abs((length := math.hypot(*quaternion)) - 1) > 0.05:
        raise ConfigError(
            f"The quaternion of {owner} has a length of {length:.3g}, and must have 1. It is x, y, "
            "z and w, so that [0, 0, 0, 1] turns nothing."
        )


def _is_below(low: Vector, high: Vector) -> bool:
    return len(low) == len(high) and all(a < b for a, b in zip(low, high, strict=True))
