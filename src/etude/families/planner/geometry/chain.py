"""A robot as a chain of frames that carry spheres. A point mass slides along each axis in turn."""

from dataclasses import replace
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from etude.errors import ConfigError, suggest
from etude.families.planner.kernels import tables
from etude.families.planner.kernels.collision import place_each
from etude.families.planner.kernels.lanes import WIDTH
from etude.families.planner.scenes.poses import about, origin_of
from etude.families.planner.scenes.spec import HELD, Held, Joint, Robot, Scene, Sphere, Vector

_POSES_AT_FIRST, _POSES_TRIED = 24, 512
"""For finding the links that always touch, or are always close."""


def chain_of(scene: Scene) -> "Chain":
    return _chain_of(scene.robot, scene.held, scene.lower, scene.upper)


class Chain:
    """Each frame is turned so that its joint moves about or along z, and fixed joints vanish."""

    def __init__(self, robot: Robot, held: Held | None, lower: Vector, upper: Vector) -> None:
        joints, by_link = robot.joints, dict(robot.spheres)
        if not joints:
            joints = _sliders(len(lower))
            by_link = {joints[-1].child: (Sphere(center=(0, 0, 0), radius=robot.radius or 1e-30),)}
        if held:
            grip = Joint(name=HELD, type="fixed", parent=held.link or robot.tip_link, child=HELD)
            joints, by_link[HELD] = (*joints, grip), held.spheres
        self.mounts, self.offsets = _flatten(joints)
        self.slides = np.array([joint.type == "prismatic" for joint in joints if joint.moves])
        self.joints = np.array(
            [(s, o[:3].T.ravel()) for s, o in zip(self.slides, self.offsets, strict=True)],
            tables.JOINT,
        )
        self.names = sorted(filter(by_link.get, by_link), key=lambda name: self.mounts[name][0])
        """Of the links that have spheres, from the base outwards."""

        strokes = np.maximum(np.abs(lower), np.abs(upper))
        links: list[tuple[int, int, int]] = []
        rows: list[np.ndarray] = []
        for name in self.names:
            frame, mount = self.mounts[name]
            centers = np.array([(*sphere.center, 1) for sphere in by_link[name]]) @ mount[:3].T
            own = np.c_[
                centers, [s.radius for s in by_link[name]], self._reach(centers, frame, strokes)
            ]
            links.append((frame, len(rows), len(rows) + 1 + len(own)))
            rows += [_enclosing(own), *own]
        self.links, self.spheres = np.array(links, tables.LINK), np.array(rows, np.float32)
        self.link_of = np.repeat(np.arange(len(links)), self.links["stop"] - self.links["bound"])
        """For each row of the spheres."""
        self.solid = np.delete(np.arange(len(rows)), self.links["bound"])
        """The rows that are no link's bound."""
        self.radii = self.spheres[self.solid, 3]
        self.pairs = self._pairs(robot, lower, upper)

    def frames(self, positions: ArrayLike) -> np.ndarray:
        """The poses of the base and after each joint, (n, 1 + dof, 3, 4), from (n, dof)."""
        positions, dof = np.ascontiguousarray(positions, np.float32), len(self.joints)
        frames = np.empty((-(-len(positions) // WIDTH), 1 + dof, 12, WIDTH), np.float32)
        frames[:, 0] = np.eye(4, 3).reshape(12, 1)
        place_each(self.joints, positions, np.empty((2, dof, WIDTH), np.float32), frames)
        return frames.transpose(0, 3, 1, 2).reshape(-1, 1 + dof, 4, 3)[: len(positions)].mT

    def mount(self, link: str) -> tuple[int, np.ndarray]:
        """A link's frame, and its pose in it, (4, 4)."""
        if link not in self.mounts:
            raise ConfigError(f"The arm has no link {link}. {suggest(link, self.mounts)}")
        return self.mounts[link]

    def pose(self, positions: ArrayLike, link: str) -> np.ndarray:
        """(n, 3, 4)."""
        frame, mount = self.mount(link)
        return self.frames(positions)[:, frame] @ mount

    def centers(self, positions: ArrayLike) -> np.ndarray:
        """Of the solid spheres, (n, spheres, 3)."""
        poses = self.frames(positions)[:, self.links["frame"][self.link_of[self.solid]]]
        return (
            np.einsum("nsij,sj->nsi", poses[..., :3], self.spheres[self.solid, :3]) + poses[..., 3]
        )

    def spheres_of(self, link: int) -> slice:
        """Where a link's spheres lie among the solid ones."""
        return slice(self.links["bound"][link] - link, self.links["stop"][link] - link - 1)

    def _reach(self, centers: np.ndarray, frame: int, strokes: np.ndarray) -> np.ndarray:
        """The furthest that each of some points of a frame moves for one unit of each joint."""
        reach = np.zeros((len(centers), len(self.slides)))
        # A point is within `loose` of `fixed`, whatever the joints beyond this one do.
        fixed, loose = centers, np.zeros(len(centers))
        for joint in reversed(range(frame)):
            off_axis = np.hypot(fixed[:, 0], fixed[:, 1])
            if self.slides[joint]:
                reach[:, joint], loose = 1, loose + strokes[joint]
            else:
                reach[:, joint] = loose = loose + off_axis
                fixed = fixed * [0, 0, 1]
            fixed = fixed @ self.offsets[joint][:3, :3].T + self.offsets[joint][:3, 3]
        return reach

    def _pairs(self, robot: Robot, lower: Vector, upper: Vector) -> np.ndarray:
        positions = np.random.default_rng(0).uniform(lower, upper, (_POSES_TRIED, len(lower)))
        frames, pairs = self.links["frame"], []
        listed = {frozenset(pair) for pair in robot.self_collision or ()}
        some = self.centers(positions[:_POSES_AT_FIRST])
        for a, b in combinations(range(len(self.names)), 2):
            names = frozenset((self.names[a], self.names[b]))
            by_default = robot.self_collision is None or HELD in names
            if not (frames[b] - frames[a] >= 2 if by_default else names in listed):
                continue
            gaps = self._open_gaps(some, a, b)
            gaps = gaps if len(gaps) else self._open_gaps(self.centers(positions), a, b)
            if len(gaps) or not by_default:
                pairs.append((a, b, np.median(gaps) if len(gaps) else 0))
        return np.array(pairs, tables.PAIR)

    def _open_gaps(self, centers: np.ndarray, a: int, b: int) -> np.ndarray:
        """Between two links, in those poses in which they do not touch."""
        first, second = self.spheres_of(a), self.spheres_of(b)
        offsets = centers[:, first, None] - centers[:, None, second]
        apart = np.sqrt(np.einsum("...i,...i->...", offsets, offsets))
        gaps = (apart - self.radii[first, None] - self.radii[second]).min(axis=(1, 2))
        return gaps[gaps > 0]


_chain_of = lru_cache(maxsize=16)(Chain)


def _sliders(count: int) -> tuple[Joint, ...]:
    links = [*("", "x", "y")[:count], "the robot"]
    slider = Joint(name="", type="prismatic", parent="", child="")
    return tuple(
        replace(slider, parent=links[n], child=links[n + 1], axis=tuple(np.eye(3)[n]))
        for n in range(count)
    )


def _enclosing(spheres: np.ndarray) -> np.ndarray:
    """A row for a sphere around others. Its reach is the largest of theirs."""
    centers, radii = spheres[:, :3], spheres[:, 3:4]
    middle = ((centers - radii).min(axis=0) + (centers + radii).max(axis=0)) / 2
    radius = (np.linalg.norm(centers - middle, axis=1) + radii[:, 0]).max()
    return np.r_[middle, radius, spheres[:, 4:].max(axis=0)]


def _flatten(
    joints: tuple[Joint, ...],
) -> tuple[dict[str, tuple[int, np.ndarray]], list[np.ndarray]]:
    """Each link's frame and pose in it, and each frame's pose at rest in the one before."""
    mounts, offsets = {joints[0].parent: (0, np.eye(4))}, []
    for joint in joints:
        frame, mount = mounts[joint.parent]
        origin = mount @ origin_of(joint.xyz, joint.rpy)
        if joint.moves:
            x, y, z = joint.axis
            onto_axis = about(2, np.arctan2(y, x)) @ about(1, np.arctan2(np.hypot(x, y), z))
            offsets.append(origin @ onto_axis)
            frame, origin = len(offsets), onto_axis.T
        mounts[joint.child] = (frame, origin)
    return mounts, offsets
