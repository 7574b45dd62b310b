"""Robots as spheres that joints move. Configurations are (dof, count)."""

from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from etude.errors import ConfigError, suggest
from etude.families.planner.scenes.spec import Joint, Scene

_POSES_TRIED = 512
"""For finding the links that always touch."""


class Placed(NamedTuple):
    """A robot in some configurations."""

    centers: Tensor
    """(axes, spheres, count)."""
    frames: list[Tensor]
    """The base's and each moving joint's three axes and origin, (3, 4, count)."""


@dataclass(frozen=True)
class Link:
    name: str
    frame: int
    spheres: slice
    anchor: int
    """The sphere nearest to the middle of the link."""
    extent: float
    """How far from the anchor's center the link reaches."""


class PointMass:
    """One sphere, whose configuration is its position."""

    pairs: tuple[tuple[Link, Link], ...] = ()

    def __init__(self, scene: Scene) -> None:
        self.radii = torch.tensor([float(scene.robot.radius)])

    def place(self, q: Tensor) -> Placed:
        return Placed(q[:, None], [])

    def travel(self, change: Tensor) -> Tensor:
        """The furthest that any sphere can move along a straight line in joint space."""
        return change.square().sum(dim=0).sqrt()

    def torques(self, placed: Placed, where: Tensor, forces: Tensor) -> Tensor:
        return torch.zeros_like(placed.centers[:, 0]).index_add_(1, where, forces)

    def part(self, sphere: int) -> str:
        return "the robot"


class Arm:
    """Each frame is turned so that its joint moves about or along z, and fixed joints vanish."""

    def __init__(self, scene: Scene) -> None:
        robot = scene.robot
        self.slides = [joint.type == "prismatic" for joint in robot.moving]
        self.mounts, offsets = _flatten(robot.joints)
        self.offsets = [_tensor(offset.T) for offset in offsets]

        covered = (name for name, spheres in robot.spheres.items() if spheres)
        names = sorted(covered, key=lambda name: self.mounts[name][0])
        ends = [0, *accumulate(len(robot.spheres[name]) for name in names)]
        self.links, self.local = [], []
        for name, first in zip(names, ends, strict=False):
            frame, mount = self.mounts[name]
            centers = np.array([(*sphere.center, 1) for sphere in robot.spheres[name]]) @ mount.T
            radii = np.array([sphere.radius for sphere in robot.spheres[name]])
            extents = (np.linalg.norm(centers[:, None] - centers, axis=2) + radii).max(axis=1)
            spheres, anchor = slice(first, first + len(radii)), first + int(extents.argmin())
            self.links.append(Link(name, frame, spheres, anchor, float(extents.min())))
            self.local.append(_tensor(centers))
        self.radii = _tensor([sphere.radius for name in names for sphere in robot.spheres[name]])
        self.frame_of = torch.tensor([self.mounts[n][0] for n in names for _ in robot.spheres[n]])
        self.reach = _tensor(self._reach(scene, offsets))[:, None]
        self.pairs = self._pairs(scene)

    def pose(self, positions: Tensor | ArrayLike, link: str) -> Tensor:
        """A link's rotation and translation, (..., 3, 4), from (..., dof). Differentiable."""
        positions = torch.as_tensor(positions, dtype=torch.float32)
        if positions.shape[-1:] != (len(self.slides),):
            raise ConfigError(
                f"positions must have shape (..., {len(self.slides)}), not {(*positions.shape,)}."
            )
        if link not in self.mounts:
            raise ConfigError(f"The arm has no link {link}. {suggest(link, self.mounts)}")
        frame, mount = self.mounts[link]
        poses = self._frames(positions.reshape(-1, len(self.slides)).T)[frame].permute(2, 0, 1)
        return (poses @ _tensor(mount)).reshape(*positions.shape[:-1], 3, 4)

    def place(self, q: Tensor) -> Placed:
        frames = self._frames(q)
        parts = zip(self.links, self.local, strict=True)
        return Placed(torch.cat([local @ frames[link.frame] for link, local in parts], 1), frames)

    def travel(self, change: Tensor) -> Tensor:
        """The furthest that any sphere can move along a straight line in joint space.

        It also bounds how much nearer two spheres get, since only the joints between them count.
        """
        return (change.abs() * self.reach).sum(dim=0)

    def torques(self, placed: Placed, where: Tensor, forces: Tensor) -> Tensor:
        """What forces on spheres do to the joints: the transposed Jacobian, (dof, count).

        Args:
            where: For each force, its place in the flattened (spheres, count).
            forces: (3, forces).
        """
        count, dof = placed.centers.shape[2], len(self.slides)
        points = placed.centers.flatten(1).index_select(1, where)
        slots = self.frame_of[where // count] * count + where % count
        loads = torch.zeros(6, (dof + 1) * count)
        loads.index_add_(1, slots, torch.cat([forces, _cross(points, forces)]))
        torques, carried = [], torch.zeros(6, count)
        for joint in range(dof, 0, -1):
            carried += loads[:, joint * count : (joint + 1) * count]
            (force, moment), frame = carried.split(3), placed.frames[joint]
            felt = force if self.slides[joint - 1] else moment - _cross(frame[:, 3], force)
            torques.append((frame[:, 2] * felt).sum(dim=0))
        return torch.stack(torques[::-1])

    def between(self, centers: Tensor, first: Link, second: Link) -> tuple[Tensor, Tensor]:
        """The gaps between two links' spheres, (first's, second's, count), and their offsets."""
        offsets = centers[:, first.spheres, None] - centers[:, None, second.spheres]
        radii = self.radii[first.spheres, None] + self.radii[second.spheres]
        return (offsets.square().sum(dim=0) + 1e-30).sqrt() - radii[..., None], offsets

    def least_gap(self, centers: Tensor, first: Link, second: Link) -> Tensor:
        """A cheap lower bound on the gap between two links."""
        offset = centers[:, first.anchor] - centers[:, second.anchor]
        return offset.square().sum(dim=0).sqrt() - (first.extent + second.extent)

    def part(self, sphere: int) -> str:
        return next(link.name for link in self.links if sphere < link.spheres.stop)

    def _frames(self, q: Tensor) -> list[Tensor]:
        frames = [torch.eye(3, 4)[..., None].expand(3, 4, q.shape[1])]
        for offset, slides, value, cos, sin in zip(
            self.offsets, self.slides, q, q.cos(), q.sin(), strict=True
        ):
            x, y, z, origin = (offset @ frames[-1]).unbind(1)
            if slides:
                origin = origin.addcmul(value, z)
            else:
                x, y = (cos * x).addcmul(sin, y), (cos * y).addcmul(sin, x, value=-1)
            frames.append(torch.stack([x, y, z, origin], dim=1))
        return frames

    def _reach(self, scene: Scene, offsets: list[np.ndarray]) -> list[float]:
        """For each joint, the furthest that any sphere moves for one unit of it."""
        reach, onwards, onwards_of_axis = [], 0.0, 0.0
        for joint in reversed(range(len(offsets))):
            parts = zip(self.links, self.local, strict=True)
            own = [local[:, :3].numpy() for link, local in parts if link.frame == joint + 1]
            centers = np.concatenate([np.zeros((1, 3)), *own])
            from_axis = max(np.linalg.norm(centers[:, :2], axis=1).max(), onwards_of_axis)
            from_origin = max(np.linalg.norm(centers, axis=1).max(), onwards)
            reach.append(1.0 if self.slides[joint] else from_axis)
            if self.slides[joint]:
                from_origin += max(abs(scene.lower[joint]), abs(scene.upper[joint]))
            shift = offsets[joint][:3, 3]
            onwards = from_origin + np.linalg.norm(shift)
            onwards_of_axis = from_origin + np.linalg.norm(shift[:2])
        return reach[::-1]

    def _pairs(self, scene: Scene) -> tuple[tuple[Link, Link], ...]:
        pairs = combinations(self.links, 2)
        if scene.robot.self_collision is not None:
            listed = {frozenset(pair) for pair in scene.robot.self_collision}
            return tuple((a, b) for a, b in pairs if frozenset((a.name, b.name)) in listed)
        q = np.random.default_rng(0).uniform(scene.lower, scene.upper, (_POSES_TRIED, scene.dof))
        centers = self.place(_tensor(q.T)).centers
        apart = ((a, b) for a, b in pairs if b.frame - a.frame >= 2)
        return tuple(p for p in apart if self.between(centers, *p)[0].amin(dim=(0, 1)).max() > 0)


def _flatten(
    joints: tuple[Joint, ...],
) -> tuple[dict[str, tuple[int, np.ndarray]], list[np.ndarray]]:
    """Each link's frame and pose in it, and each frame's pose at rest in the one before."""
    mounts, offsets = {joints[0].parent: (0, np.eye(4))}, []
    for joint in joints:
        frame, mount = mounts[joint.parent]
        origin = np.eye(4)
        origin[:3, 3] = joint.xyz
        origin = mount @ origin @ _turn(2, joint.rpy[2]) @ _turn(1, joint.rpy[1])
        origin = origin @ _turn(0, joint.rpy[0])
        if joint.moves:
            x, y, z = joint.axis
            onto_axis = _turn(2, np.arctan2(y, x)) @ _turn(1, np.arctan2(np.hypot(x, y), z))
            offsets.append(origin @ onto_axis)
            frame, origin = len(offsets), onto_axis.T
        mounts[joint.child] = (frame, origin)
    return mounts, offsets


def _turn(axis: int, angle: float) -> np.ndarray:
    matrix, a, b = np.eye(4), (axis + 1) % 3, (axis + 2) % 3
    matrix[a, a] = matrix[b, b] = np.cos(angle)
    matrix[b, a], matrix[a, b] = np.sin(angle), -np.sin(angle)
    return matrix


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.cross(a, b, dim=0)


def _tensor(values: np.ndarray | list[float]) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))
