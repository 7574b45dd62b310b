"""RRT-Connect (Kuffner and LaValle 2000) and smoothing, for many problems in step.

One search alone would spend its time in Python. Hundreds share each call of the checker.
"""

import numpy as np
import torch
from torch import Tensor

from etude.families.planner.config import GuidanceConfig
from etude.families.planner.geometry.space import Space
from etude.families.planner.guidance import Guide
from etude.families.planner.splines import Spline, evenly_spaced

_STEP = 0.08
"""The longest new edge, as a share of the diagonal of the limits."""
_PIECES = 6
"""A tree grows towards the other by as many of this many equal pieces as are free."""
_TRIES_FOR_FREE, _MOST_TRIES = 192, 16
_CORNERS = 48
_SHORTCUTS = 12
"""Few enough to leave some detours, which a model needs when obstacles are added."""
_SMOOTHING = [
    (GuidanceConfig(probes=48, smoothness=0.5, tension=0.3), 10),
    (GuidanceConfig(probes=48, smoothness=0.3, tension=0.05), 8),
    (GuidanceConfig(probes=64, smoothness=0.1, tension=0.0), 6),
]


class _Trees:
    """One tree for each search, all from the starts or all from the goals."""

    def __init__(self, roots: np.ndarray) -> None:
        self.nodes = roots[:, None].copy()
        self.parents = np.full((len(roots), 1), -1)
        self.sizes = np.ones(len(roots), int)

    def nearest(self, trees: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A node of each tree, as its number and its position."""
        offsets = self.nodes[trees, : self.sizes[trees].max()] - targets[:, None]
        numbers = np.einsum("tnd,tnd->tn", offsets, offsets).argmin(axis=1)
        return numbers, self.nodes[trees, numbers]

    def add(self, trees: np.ndarray, parents: np.ndarray, nodes: np.ndarray) -> None:
        if self.sizes.max() == (room := self.nodes.shape[1]):
            self.nodes = np.pad(self.nodes, [(0, 0), (0, room), (0, 0)], constant_values=np.inf)
            self.parents = np.pad(self.parents, [(0, 0), (0, room)])
        self.nodes[trees, self.sizes[trees]] = nodes
        self.parents[trees, self.sizes[trees]] = parents
        self.sizes[trees] += 1

    def branch(self, tree: int) -> np.ndarray:
        """From the newest node to the root."""
        numbers = [self.sizes[tree] - 1]
        while (parent := self.parents[tree, numbers[-1]]) >= 0:
            numbers.append(parent)
        return self.nodes[tree, numbers]


def rrt_connect(
    space: Space,
    starts: Tensor,
    goals: Tensor,
    rng: np.random.Generator,
    *,
    margin: float = 0.0,
    graze: float = 0.0,
    iterations: int = 1000,
    enough: int | None = None,
) -> dict[int, Tensor]:
    """The corners of a free path, (corners, dof), for each row that was solved.

    Args:
        graze: As for `Space.is_free`.
        enough: Stop when this many are solved. By default all.
    """
    lower, upper = space.lower.numpy(), space.upper.numpy()
    step, pieces = _STEP * space.scene.span, np.linspace(0, 1, _PIECES + 1, dtype=np.float32)
    forward, backward = _Trees(starts.numpy()), _Trees(goals.numpy())
    searching = np.arange(len(starts))
    paths: dict[int, Tensor] = {}

    def are_free(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        edges = np.stack([first, (first + last) / 2, last], axis=1)
        return space.is_free(torch.from_numpy(edges), margin, graze).numpy()

    for iteration in range(iterations):
        if len(paths) >= (enough or len(starts)):
            break
        growing, other = (backward, forward) if iteration % 2 else (forward, backward)
        # The last searches are stuck in corners, so each gets several tries, some of them shorter.
        tries = min(max(_TRIES_FOR_FREE // len(searching), 1), _MOST_TRIES)
        trees, steps = np.tile(searching, tries), np.geomspace(step, step / 4, tries, dtype="f4")
        targets = rng.uniform(lower, upper, (len(trees), len(lower))).astype(np.float32)
        parents, near = growing.nearest(trees, targets)
        distances = np.linalg.norm(targets - near, axis=1).clip(min=1e-20)
        shares = (steps.repeat(len(searching)) / distances).clip(max=1)
        new = near + (targets - near) * shares[:, None]
        free = np.flatnonzero(are_free(near, new))
        trees, first = np.unique(trees[free], return_index=True)
        if len(trees) == 0:
            continue
        growing.add(trees, parents[free[first]], new := new[free[first]])

        parents, near = other.nearest(trees, new)
        stops = near[:, None] * (1 - pieces[:, None]) + new[:, None] * pieces[:, None]
        # Nothing beyond the first stop that collides is worth proving.
        clear = space.clearance(torch.from_numpy(stops[:, 1:]), margin).numpy() > margin
        clear = np.logical_and.accumulate(clear, axis=1)
        clear[clear.copy()] = are_free(stops[:, :-1][clear], stops[:, 1:][clear])
        reached = clear.cumprod(axis=1).sum(axis=1)
        moved = np.flatnonzero(reached)
        other.add(trees[moved], parents[moved], stops[moved, reached[moved]])
        for tree in trees[reached == _PIECES].tolist():
            corners = np.concatenate([forward.branch(tree)[::-1], backward.branch(tree)[1:]])
            paths[tree] = torch.from_numpy(corners)
        searching = np.setdiff1d(searching, trees[reached == _PIECES], assume_unique=True)
    return dict(sorted(paths.items()))


def draft_graze(space: Space, margin: float) -> float:
    """No sphere's center enters an obstacle, so that smoothing pushes it out on the right side."""
    return margin + float(space.robot.radii.min())


def smooth(space: Space, spline: Spline, paths: list[Tensor], rng: np.random.Generator) -> Tensor:
    """Control points near some paths' corners, but shorter and rounded. They need checking."""
    most = max(map(len, paths))
    padded = torch.stack([path[torch.arange(most).clamp(max=len(path) - 1)] for path in paths])
    shortened = _cut_short(space, evenly_spaced(padded, _CORNERS), rng)
    fitting = spline.fitting(np.linspace(0, 1, 2 * spline.horizon))
    for config, steps in _SMOOTHING:
        points = fitting @ evenly_spaced(shortened, fitting.shape[1])
        points[:, [0, -1]] = padded[:, [0, -1]]
        points = Guide(space, spline, config)(points, steps)
        shortened = spline.waypoints(points)
    return points


def prune(space: Space, corners: Tensor) -> Tensor:
    """One path without the corners that it can go straight past."""
    kept = [0]
    while (here := kept[-1]) < len(corners) - 1:
        ahead = corners[here + 1 :]
        free = space.is_free(torch.stack([corners[here].expand_as(ahead), ahead], dim=1))
        kept.append(here + 1 + max(free.nonzero()[:, 0].tolist(), default=0))
    return corners[kept]


def _cut_short(space: Space, paths: Tensor, rng: np.random.Generator) -> Tensor:
    rows, places = torch.arange(len(paths)), torch.arange(paths.shape[1])
    margin = space.scene.aimed_clearance / 2
    for _ in range(_SHORTCUTS):
        drawn = np.sort(rng.integers(paths.shape[1], size=(2, len(paths))), axis=0)
        first, last = torch.from_numpy(drawn)
        a, b = paths[rows, first, None], paths[rows, last, None]
        edges = torch.lerp(a, b, torch.linspace(0, 1, 5)[:, None])
        free = space.is_free(edges, margin, draft_graze(space, margin))
        share = (places - first[:, None]) / (last - first).clamp(min=1)[:, None]
        replaced = free[:, None] & (share > 0) & (places < last[:, None])
        paths = torch.where(replaced[..., None], torch.lerp(a, b, share[..., None]), paths)
    return paths
