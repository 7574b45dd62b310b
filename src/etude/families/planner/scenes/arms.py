"""From a URDF to an arm: one chain of joints to plan for, and spheres on all that it carries."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from etude.data.problems import counted
from etude.errors import ConfigError, suggest
from etude.families.planner.scenes import sphere_fit
from etude.families.planner.scenes.pairs import with_pairs
from etude.families.planner.scenes.poses import rpy_of
from etude.families.planner.scenes.spec import Measured, Robot
from etude.families.planner.scenes.urdf import Urdf, disabled_pairs, origin_or_identity
from etude.storage.home import expanded
from etude.storage.settings import Positive, from_plain, to_plain

log = logging.getLogger(__name__)

_GRIPPER = re.compile("gripper|finger|jaw", re.IGNORECASE)
_TOLERANCE = 0.008
"""As a share of the arm's length."""
_LIMB = 3
"""A branch of so many joints may be an arm. A shorter one is a finger or a linkage."""
_OPENINGS, _MOST_DRIVERS = 17, 2


@dataclass(frozen=True, kw_only=True)
class _Source(Measured):
    urdf: str
    srdf: str | None = None
    tip: str | None = None
    locked: dict[str, float] = field(default_factory=dict)
    xacro_args: dict[str, str | bool] = field(default_factory=dict)
    tolerance: Positive[float] | None = None


def arm_from_urdf(given: Mapping[str, Any], folder: Path) -> Robot:
    values = to_plain(given)
    own = {item.name: values.pop(item.name) for item in fields(_Source) if item.name in values}
    source = from_plain(_Source, own, "robot.")
    arguments = {
        key: str(v).lower() if isinstance(v, bool) else v for key, v in source.xacro_args.items()
    }
    urdf = Urdf(folder / expanded(source.urdf), arguments)
    spheres = values.get("spheres") or {}
    if not isinstance(spheres, Mapping):
        raise ConfigError("robot.spheres must list the spheres of each link.")

    links = [*map(str, spheres), *filter(None, [source.tip])] if spheres else urdf.links
    arm = _Arm(urdf, source, links, by_hand=bool(spheres))
    values |= {"tip": source.tip, "joints": [arm.joint(joint) for joint in arm.joints]}
    if not spheres:
        values["spheres"], values["excess"] = arm.spheres()
    for link in spheres:
        if drivers := arm.drivers(str(link)):
            raise ConfigError(
                f"{drivers[0].name} moves {link} on a side branch, but an arm is one chain. "
                "Give its position under robot.locked."
            )
    robot = from_plain(Robot, values, "robot.")
    if robot.excess:
        count = sum(map(len, robot.spheres.values()))
        log.info(
            f"{urdf.path.name}: {counted(len(robot.moving), 'joint')}, covered by {count} spheres "
            f"that stick out by at most {1000 * robot.excess:.2g} mm"
        )
    if source.srdf and robot.self_collision is not None:
        raise ConfigError("Give robot.srdf or robot.self_collision, not both.")
    if source.srdf:
        return with_pairs(robot, disabled_pairs(folder / expanded(source.srdf), urdf))
    return with_pairs(robot, set()) if robot.excess and robot.self_collision is None else robot


class _Arm:
    """A joint that is not planned for becomes fixed. Unless it is locked, as a gripper may be, the
    spheres beyond it cover all of its positions."""

    def __init__(self, urdf: Urdf, source: _Source, links: list[str], by_hand: bool) -> None:
        self.urdf, self.source = urdf, source
        lineages = [urdf.lineage(link) for link in links]
        self.joints = list({joint.name: joint for each in lineages for joint in each}.values())
        for joint in self.joints:
            if joint.type not in ("revolute", "continuous", "prismatic", "fixed"):
                raise ConfigError(
                    f"In {urdf.path}, {joint.name} must be a revolute, continuous, prismatic or "
                    "fixed joint."
                )
        for name, value in source.locked.items():
            if name not in urdf.joints:
                raise ConfigError(f"{urdf.path} has no joint {name}. {suggest(name, urdf.joints)}")
            low, high = _range(joint := urdf.joints[name])
            if joint.mimic or not (low <= value <= high or joint.type == "continuous"):
                allowed = (
                    f"follows {joint.mimic.joint}"
                    if joint.mimic
                    else f"runs from {low:g} to {high:g}"
                )
                raise ConfigError(f"{name} cannot be locked at {value:g}: it {allowed}.")
        lineages = [urdf.lineage(source.tip)] if source.tip else lineages
        branches = [[joint for joint in each if self._moves(joint)] for each in lineages]
        self.planned = [joint.name for joint in self._trunk(branches, bool(by_hand or source.tip))]

    def joint(self, joint: Any) -> dict[str, Any]:
        """As a scene holds it."""
        planned = joint.name in self.planned
        origin = origin_or_identity(joint) if planned else self._across(joint, {})
        values = {"name": joint.name, "parent": joint.parent, "child": joint.child, "type": "fixed"}
        values |= {"xyz": origin[:3, 3].tolist(), "rpy": rpy_of(origin)}
        if not planned:
            return values
        velocity = (joint.limit and joint.limit.velocity) or 0
        values |= dict(zip(("lower", "upper"), _range(joint), strict=True))
        return values | {"type": joint.type, "axis": joint.axis.tolist(), "velocity": velocity}

    def drivers(self, link: str) -> list[Any]:
        """The joints that move a link which the arm takes to be fixed."""
        loose = (
            j for j in self.urdf.lineage(link) if self._moves(j) and j.name not in self.planned
        )
        return list({driver.name: driver for driver in map(self._driver, loose)}.values())

    def spheres(self) -> tuple[dict[str, list[dict[str, Any]]], float]:
        """By link, and the most by which a fitted one sticks out."""
        shifts = (np.linalg.norm(origin_or_identity(j)[:3, 3]) for j in self._after_base())
        tolerance = self.source.tolerance or float(f"{_TOLERANCE * max(sum(shifts), 0.25):.2g}")
        found: dict[str, list[dict[str, Any]]] = {}
        excess = 0.0
        for link, collisions in self.urdf.collisions.items():
            for collision in collisions:
                if (ball := collision.geometry.sphere) and not self.drivers(link):
                    rows = np.r_[origin_or_identity(collision)[:3, 3], ball.radius][None]
                else:
                    try:
                        rows, most = sphere_fit.cover(self._swept(link, collision), tolerance)
                    except ConfigError as error:
                        raise ConfigError(f"For the link {link}: {error}") from None
                    excess = max(excess, most)
                found.setdefault(link, []).extend(sphere_fit.listed(rows))
        if not found:
            raise ConfigError(f"{self.urdf.path} has no <collision> shapes. Give robot.spheres.")
        return found, excess

    def _after_base(self) -> list[Any]:
        lineage = self.urdf.lineage(self.urdf.joints[self.planned[-1]].child)
        return lineage[[joint.name for joint in lineage].index(self.planned[0]) :]

    def _trunk(self, branches: list[list[Any]], named: bool) -> Iterator[Any]:
        """The moving joints up to where the robot forks into fingers, or one is a gripper's."""
        depth = 0
        while branches := [branch for branch in branches if len(branch) > depth]:
            ahead = {branch[depth].name for branch in branches}
            limbs = {branch[depth].name for branch in branches if len(branch) >= depth + _LIMB}
            if len(ahead) > 1 and len(limbs) != 1:
                if depth <= _LIMB and (limbs or depth == 0):
                    raise ConfigError(
                        f"{self.urdf.path} forks at {' and '.join(sorted(ahead))}. Name the end of "
                        "one arm with robot.tip."
                    )
                return
            [name] = limbs or ahead
            joint = self.urdf.joints[name]
            if joint.mimic:
                raise ConfigError(
                    f"In {self.urdf.path}, {name} mimics {joint.mimic.joint}, but each joint of "
                    "an arm must move by itself. Name a link before it with robot.tip."
                )
            if not named and not limbs and depth > _LIMB and _GRIPPER.search(name):
                return
            yield joint
            branches, depth = [b for b in branches if b[depth].name == name], depth + 1
        if depth == 0:
            raise ConfigError(f"{self.urdf.path} has no joint that moves the arm.")

    def _moves(self, joint: Any) -> bool:
        return joint.type != "fixed" and self._driver(joint).name not in self.source.locked

    def _driver(self, joint: Any) -> Any:
        for _ in self.urdf.joints:
            if not joint.mimic:
                return joint
            if joint.mimic.joint not in self.urdf.joints:
                break
            joint = self.urdf.joints[joint.mimic.joint]
        raise ConfigError(
            f"In {self.urdf.path}, {joint.name} mimics no joint that moves by itself."
        )

    def _position(self, joint: Any, given: Mapping[str, float]) -> float:
        if mimic := joint.mimic:
            return (
                mimic.multiplier * self._position(self.urdf.joints[mimic.joint], given)
                + mimic.offset
            )
        return {**self.source.locked, **given}.get(joint.name, np.clip(0.0, *_range(joint)))

    def _across(self, joint: Any, given: Mapping[str, float]) -> np.ndarray:
        """The pose of a joint's child in its parent, (4, 4)."""
        motion = np.eye(4)
        if joint.type != "fixed" and joint.name not in self.planned:
            if not joint.axis.any():
                raise ConfigError(f"In {self.urdf.path}, {joint.name} needs an axis.")
            move = self._position(joint, given) * joint.axis / np.linalg.norm(joint.axis)
            if joint.type == "prismatic":
                motion[:3, 3] = move
            else:
                motion[:3, :3] = Rotation.from_rotvec(move).as_matrix()
        return origin_or_identity(joint) @ motion

    def _swept(self, link: str, collision: Any) -> np.ndarray:
        """A shape's points at all positions of the joints that are neither planned nor locked."""
        points, drivers = self.urdf.points(collision), self.drivers(link)
        if not drivers:
            return points
        names, lineage = [driver.name for driver in drivers], self.urdf.lineage(link)
        if len(drivers) > _MOST_DRIVERS:
            raise ConfigError(f"Give the positions of {', '.join(names)} under robot.locked.")

        def pose(given: Mapping[str, float]) -> np.ndarray:
            return np.linalg.multi_dot([np.eye(4), *(self._across(j, given) for j in lineage)])

        points, rest = (
            points[ConvexHull(points, qhull_options="QJ").vertices],
            np.linalg.inv(pose({})),
        )
        settings = product(*(np.linspace(*_range(driver), _OPENINGS) for driver in drivers))
        poses = np.array([rest @ pose(dict(zip(names, each, strict=True))) for each in settings])
        return (points @ poses[:, :3, :3].mT + poses[:, None, :3, 3]).reshape(-1, 3)


def _range(joint: Any) -> tuple[float, float]:
    if joint.type == "continuous":
        return -math.pi, math.pi
    return (joint.limit.lower or 0.0, joint.limit.upper or 0.0) if joint.limit else (0.0, 0.0)
