"""Signed distances to a scene's obstacles and walls. Points are (axes, count)."""

import math

import torch
from torch import Tensor

from etude.families.planner.scenes.spec import Box, Scene, Sphere, Vector

_PAIRS_AT_ONCE = 2**15
"""Of points and obstacles. More would leave the CPU's cache."""
_CELLS = {2: 2**16, 3: 2**18}
_MOST_PAIRS_IN_GRID = 2**24
_TINY = 1e-30


class Obstacles:
    """Every obstacle is a box grown by a radius, so that a sphere is a box of no size."""

    def __init__(self, scene: Scene) -> None:
        space = scene.workspace
        self.low, self.high = torch.tensor([space.min, space.max], dtype=torch.float32)[..., None]
        # An empty scene gets one beyond the walls, so that some obstacle is always the nearest.
        far = Sphere(center=tuple(x + 4 * space.longest_side for x in space.max), radius=1e-9)
        shapes = scene.obstacles or (far,)
        self.table = torch.tensor([_row(shape) for shape in shapes], dtype=torch.float32).T.clone()

    @torch.no_grad()
    def nearest(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The distance to the nearest obstacle, and its number."""
        found = [self._to_each(part).min(dim=0) for part in self._parts(points)]
        return torch.cat([f.values for f in found]), torch.cat([f.indices for f in found])

    def distance(self, points: Tensor) -> Tensor:
        """To the nearest obstacle. Differentiable."""
        return _distance(points, self.table.index_select(1, self.nearest(points)[1]))

    def to_walls(self, points: Tensor) -> Tensor:
        return torch.minimum(points - self.low, self.high - points).amin(dim=0)

    def room(self, points: Tensor) -> Tensor:
        """The distance to the nearest obstacle or wall."""
        nearest = torch.cat([self._to_each(part).amin(dim=0) for part in self._parts(points)])
        return torch.minimum(nearest, self.to_walls(points))

    def away_from(self, points: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """The distance from one obstacle for each point, and the direction in which it grows."""
        center, half, radius = self.table.index_select(1, numbers).split(len(points))
        offset = points - center
        beyond = offset.abs() - half
        furthest = beyond.amax(dim=0)
        # Within the box itself, the way out is through the nearest face.
        direction = torch.where(furthest > 0, beyond.relu(), beyond == furthest)
        length = direction.square().sum(dim=0).sqrt().clamp(min=_TINY)
        distance = torch.where(furthest > 0, length, furthest) - radius[0]
        return distance, (direction / length).copysign(offset)

    def _to_each(self, points: Tensor) -> Tensor:
        return _distance(points[:, None], self.table[..., None])

    def _parts(self, points: Tensor) -> tuple[Tensor, ...]:
        return points.split(max(_PAIRS_AT_ONCE // self.table.shape[1], 64), dim=1)


class Grid:
    """Cubic cells over the workspace, which spare most points an exact distance."""

    def __init__(self, obstacles: Obstacles) -> None:
        sides = (obstacles.high - obstacles.low)[:, 0]
        cells = min(_CELLS[len(sides)], _MOST_PAIRS_IN_GRID // obstacles.table.shape[1])
        self.low, self.side = obstacles.low, (math.prod(sides.tolist()) / cells) ** (1 / len(sides))
        self.shape = (sides / self.side).ceil().int().tolist()
        self.last = torch.tensor(self.shape, dtype=torch.float32)[:, None] - 1
        places = torch.cartesian_prod(*(torch.arange(count) + 0.5 for count in self.shape))
        centers = (self.low + self.side * places.T).contiguous()

        distance, self.nearest = obstacles.nearest(centers)
        self.slack = 0.501 * self.side * math.sqrt(len(sides))
        """How far a point can be from the middle of its cell."""
        self.least_room = torch.minimum(distance, obstacles.to_walls(centers)) - self.slack
        """Below 0 in the outermost cells, which also stand for all points beyond the walls."""

    def cells(self, points: Tensor) -> Tensor:
        places = (points - self.low).div_(self.side).clamp_min_(0).clamp_max_(self.last).int()
        cells = places[0]
        for place, count in zip(places[1:], self.shape[1:], strict=True):
            cells = place.add_(cells, alpha=count)
        # A diverged sample's NaN gets any cell. It is beyond the limits, and so never free.
        return cells.clamp_(0, len(self.least_room) - 1)


def _row(shape: Sphere | Box) -> Vector:
    """The center, half of each edge, and the radius."""
    if isinstance(shape, Sphere):
        return (*shape.center, *(0.0 for _ in shape.center), shape.radius)
    return (*shape.center, *(edge / 2 - shape.rounding for edge in shape.size), shape.rounding)


def _distance(points: Tensor, table: Tensor) -> Tensor:
    center, half, radius = table.split(len(points))
    beyond = (points - center).abs() - half
    outside = (beyond.relu().square().sum(dim=0) + _TINY).sqrt()
    return outside + beyond.amax(dim=0).clamp(max=0) - radius[0]
