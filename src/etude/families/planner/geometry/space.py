"""A robot among obstacles: which motions are free, and the way out of a collision."""

from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor

from etude.families.planner.geometry.obstacles import Grid, Obstacles
from etude.families.planner.geometry.robots import Arm, Link, Placed, PointMass
from etude.families.planner.scenes.spec import Scene

_SPHERES_AT_ONCE = 2**17
_POINTS_FOR_FREE = 400

Contacts = tuple[Tensor, Tensor, Tensor]
"""Places in the flattened (spheres, count), forces (axes, places), and squared depths."""


def space_of(scene: Scene) -> "Space":
    # Scenes that differ only in name are equal, but messages and lists of problems go by the name.
    return _space_of(scene, scene.name)


@lru_cache(maxsize=8)
def _space_of(scene: Scene, name: str) -> "Space":
    with torch.inference_mode(False):  # It is kept, and may be differentiated through later.
        return Space(scene)


class Space:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.obstacles = scene, Obstacles(scene)
        self.grid = Grid(self.obstacles)
        self.robot = Arm(scene) if scene.robot.joints else PointMass(scene)
        self.lower, self.upper = torch.tensor([scene.lower, scene.upper], dtype=torch.float32)
        self.touch = 1e-4 * max(map(abs, scene.workspace.min + scene.workspace.max))
        """Anything nearer counts as a collision. It is a hundred times float32's rounding."""

    def is_free(self, paths: Tensor, margin: float = 0.0, graze: float = 0.0) -> Tensor:
        """Prove that paths, (n, waypoints, dof), keep a margin along all their straight segments.

        Nothing can be hit on a segment whose two ends together have more clearance than any sphere
        travels along it (Schwarzer, Saha and Latombe 2005). Any other segment is cut up.

        Args:
            graze: How far the margin may be broken between two checked points. It saves most of
                the work on a draft that will be smoothed and proved later.
        """
        free = ((paths >= self.lower) & (paths <= self.upper)).flatten(1).all(dim=1)
        owners = free.nonzero()[:, 0]
        q = paths[owners].permute(2, 1, 0).contiguous()  # (dof, points, stretches)
        travel = self.robot.travel(q.diff(dim=1).flatten(1)).view_as(q[0, 1:])
        room = self._clearance(q.flatten(1), margin).view(q.shape[1:]) - margin
        while True:
            free[owners[(room <= self.touch).any(dim=0)]] = False
            doubtful = free[owners] & (room[:-1] + room[1:] < travel + self.touch - 2 * graze)
            segment, stretch = doubtful.nonzero().unbind(1)
            if len(segment) == 0:
                return free
            # A round costs nearly the same for one point as for hundreds.
            parts = min(2 + _POINTS_FOR_FREE // len(segment), 16)
            shares = torch.linspace(0, 1, parts + 1)[:, None]
            q = torch.lerp(q[:, None, segment, stretch], q[:, None, segment + 1, stretch], shares)
            inner = self._clearance(q[:, 1:-1].flatten(1), margin).view(parts - 1, -1) - margin
            room = torch.cat(
                [room[None, segment, stretch], inner, room[None, segment + 1, stretch]]
            )
            owners, travel = owners[stretch], (travel[segment, stretch] / parts).expand(parts, -1)

    def clearance(self, positions: Tensor, exact_to: float = torch.inf) -> Tensor:
        """The least gap to an obstacle, a wall or the robot itself, for each of (..., dof).

        Beyond `exact_to` it may be a lower bound, which is quicker.
        """
        q = positions.reshape(-1, positions.shape[-1]).T.contiguous()
        return self._clearance(q, exact_to).view(positions.shape[:-1])

    def room(self, centers: Tensor, radii: Tensor, exact_to: float) -> Tensor:
        """Each sphere's gap to the nearest obstacle or wall, (spheres, count)."""
        points, count = centers.flatten(1), centers.shape[2]
        room = self.grid.least_room.index_select(0, self.grid.cells(points))
        by_sphere = room.view(len(radii), count).sub_(radii[:, None])
        near = (room < exact_to + self.grid.slack).nonzero()[:, 0]
        room[near] = (
            self.obstacles.room(points.index_select(1, near)) - radii[near // max(count, 1)]
        )
        return by_sphere

    def intrusion(self, q: Tensor, margin: float) -> tuple[Tensor, Tensor]:
        """How deep configurations, (dof, count), reach into the margin, and the way out.

        Returns:
            The sum of the contacts' squared depths, (count,), and minus half its gradient.
        """
        placed = self.robot.place(q)
        contacts = [self._with_scene(placed, margin), *self._with_itself(placed, margin)]
        where, forces, squares = (torch.cat(part, dim=-1) for part in zip(*contacts, strict=True))
        total = torch.zeros(q.shape[1]).index_add_(0, where % q.shape[1], squares)
        return total, self.robot.torques(placed, where, forces)

    def collision(self, position: Tensor) -> str | None:
        """What touches what in one configuration, in words."""
        centers, robot = self.robot.place(position[:, None]).centers, self.robot
        distance, numbers = self.obstacles.nearest(centers[..., 0])
        gap, sphere = (distance - robot.radii).min(dim=0)
        if gap <= self.touch and self.scene.obstacles:
            shape = self.scene.obstacles[int(numbers[sphere])]
            what = f"the {type(shape).__name__.lower()} at {list(shape.center)}"
            return f"{robot.part(int(sphere))} {_depth(gap)} {what}"
        gap, sphere = (self.obstacles.to_walls(centers[..., 0]) - robot.radii).min(dim=0)
        if gap <= self.touch:
            return f"{robot.part(int(sphere))} {_depth(gap)} a wall of the workspace"
        for first, second, _, gaps, _ in self._near_links(centers, self.touch):
            if gaps.numel() and gaps.min() <= self.touch:
                return f"{second.name} {_depth(gaps.min())} {first.name}"
        return None

    def _clearance(self, q: Tensor, exact_to: float) -> Tensor:
        found = []
        for part in q.split(_SPHERES_AT_ONCE // len(self.robot.radii), dim=1):
            centers = self.robot.place(part).centers
            least = self.room(centers, self.robot.radii, exact_to).amin(dim=0)
            if isinstance(self.robot, Arm):
                for first, second in self.robot.pairs:
                    gap = self.robot.least_gap(centers, first, second)
                    near = (gap < exact_to + self.grid.slack).nonzero()[:, 0]
                    if len(near):
                        gaps, _ = self.robot.between(centers.index_select(2, near), first, second)
                        gap[near] = gaps.amin(dim=(0, 1))
                    least = torch.minimum(least, gap)
            found.append(least)
        return torch.cat(found)

    def _with_scene(self, placed: Placed, margin: float) -> Contacts:
        """A sphere feels the walls, and the obstacle that is nearest to the middle of its cell."""
        points, count = placed.centers.flatten(1), placed.centers.shape[2]
        cells, reach = self.grid.cells(points), self.robot.radii + margin
        room = self.grid.least_room.index_select(0, cells).view(-1, count)
        where = (room < reach[:, None]).flatten().nonzero()[:, 0]
        points, reach = points.index_select(1, where), reach[where // count]
        distance, away = self.obstacles.away_from(points, self.grid.nearest[cells[where]])
        depth = (reach - distance).relu()
        walls = points.clamp(self.obstacles.low + reach, self.obstacles.high - reach) - points
        return where, walls.addcmul(away, depth), depth.square() + walls.square().sum(dim=0)

    def _with_itself(self, placed: Placed, margin: float) -> Iterator[Contacts]:
        count = placed.centers.shape[2]
        for first, second, near, gaps, offsets in self._near_links(placed.centers, margin):
            a, b, place = (gaps < margin).nonzero().unbind(1)
            depth, offset = margin - gaps[a, b, place], offsets[:, a, b, place]
            force = depth * torch.nn.functional.normalize(offset, dim=0)
            yield (first.spheres.start + a) * count + near[place], force, depth.square() / 2
            yield (second.spheres.start + b) * count + near[place], -force, depth.square() / 2

    def _near_links(
        self, centers: Tensor, within: float
    ) -> Iterator[tuple[Link, Link, Tensor, Tensor, Tensor]]:
        """For each pair, the configurations in which it may be that near, with gaps and offsets."""
        if isinstance(self.robot, Arm):
            for pair in self.robot.pairs:
                near = (self.robot.least_gap(centers, *pair) <= within).nonzero()[:, 0]
                if len(near):
                    yield *pair, near, *self.robot.between(centers.index_select(2, near), *pair)


def _depth(gap: Tensor) -> str:
    return f"is {-float(gap):.3g} deep in" if gap < 0 else "touches"
