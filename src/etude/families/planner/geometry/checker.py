"""A robot among obstacles: which configurations and motions are free of collisions."""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from etude.families.planner.geometry.chain import chain_of
from etude.families.planner.geometry.obstacles import obstacles_of
from etude.families.planner.kernels.collision import nearest_contacts, prove_each
from etude.families.planner.kernels.lanes import WIDTH
from etude.families.planner.kernels.tables import World
from etude.families.planner.scenes.spec import Scene

CELLS = np.empty((2**18, 3), np.float32)
"""Scratch for a proof: enough for five metres of motion at the least gap that counts as free."""


def checker_of(scene: Scene) -> "Checker":
    # Scenes that differ only in name are equal, but messages and lists of problems go by the name.
    return _checker_of(scene, scene.name)


@lru_cache(maxsize=8)
def _checker_of(scene: Scene, name: str) -> "Checker":
    return Checker(scene)


class Checker:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.chain = scene, chain_of(scene)
        chain, obstacles = self.chain, obstacles_of(scene)
        contacts = len(chain.links) * len(obstacles.shapes) + len(chain.pairs)
        scratch = _scratch(scene.dof, len(chain.spheres), 1 << contacts.bit_length())
        self.world = World(
            chain.joints, chain.links, chain.pairs, chain.spheres, *obstacles, *scratch
        )

        self.exact_limits = np.array([scene.lower, scene.upper], float)
        """(2, dof). A joint that wraps has a further turn on either side."""
        self.exact_limits[:, scene.wraps] *= 3
        self.limits = self.exact_limits.astype(np.float32)
        space = scene.workspace
        extent = scene.robot.reach or max(map(abs, space.min + space.max if space else ()))
        furthest = float(np.abs(obstacles.shapes["pose"]).max(initial=0))
        self.touch = 2e-5 * max(extent, furthest / 10)
        """Anything nearer counts as a collision. It is far above float32's rounding."""
        self.margin = 0.75 * self.touch
        """What a proof keeps: a little less, so that it can begin at any free configuration."""

    def is_free(
        self, paths: ArrayLike, margin: float | None = None, tube: np.ndarray | None = None
    ) -> np.ndarray:
        """Prove that paths, (n, waypoints, dof), are free along all of their straight segments.

        Args:
            tube: How far each joint may leave each segment, (waypoints − 1, dof).
        """
        paths = np.ascontiguousarray(paths, np.float32)
        free = ((paths >= self.limits[0]) & (paths <= self.limits[1])).all(axis=(1, 2))
        tube = np.ascontiguousarray(self.limits[:0] if tube is None else tube, np.float32)
        prove_each(self.world, paths, tube, float(margin or self.margin), CELLS, free)
        return free

    def clearance(self, positions: ArrayLike, at_most: float | None = None) -> np.ndarray:
        """The least gap to an obstacle, a wall or the robot itself, for each of (..., dof).

        Args:
            at_most: Larger gaps count as this, which is quicker. By default the scene's size.
        """
        positions = np.asarray(positions)
        found = self.nearest(positions, self.scene.size if at_most is None else at_most)
        return found[:, 0].reshape(positions.shape[:-1])

    def keeps(self, positions: np.ndarray, clearance: float) -> np.ndarray:
        """Which of (n, dof) are free, and that far from all obstacles and walls."""
        free = self.clearance(positions, 2 * self.touch) > self.touch
        # Some of an arm's links are always close to each other.
        alone = self.world._replace(pairs=self.world.pairs[:0])
        return free & (self.nearest(positions, clearance, alone)[:, 0] >= np.float32(clearance))

    def collision(self, position: ArrayLike) -> str | None:
        """What touches what in one configuration, in words."""
        gap, sphere, other, pair = self.nearest(position, 2 * self.touch)[0].tolist()
        if gap > self.touch:
            return None
        names, link_of, obstacles = self.chain.names, self.chain.link_of, self.scene.obstacles
        if pair >= 0:
            what = names[link_of[int(other)]]
        else:
            what = (
                str(obstacles[int(other)]) if other < len(obstacles) else "a wall of the workspace"
            )
        depth = f"is {-gap:.3g} deep in" if gap < 0 else "touches"
        return f"{names[link_of[int(sphere)]]} {depth} {what}"

    def nearest(
        self, positions: ArrayLike, within: float, world: World | None = None
    ) -> np.ndarray:
        """Each configuration's nearest contact, (n, 4), as in `World.contacts`."""
        positions = np.ascontiguousarray(positions, np.float32).reshape(-1, self.scene.dof)
        found = np.full((len(positions), 4), within, np.float32)
        nearest_contacts(world or self.world, positions, float(within), found)
        return found


@cache
def _scratch(dof: int, spheres: int, contacts: int) -> tuple[np.ndarray, ...]:
    shapes = [(2, dof), (1 + dof, 12), (spheres, 3), (contacts, 4)]
    q, frames, *others = (np.zeros((*shape, WIDTH), np.float32) for shape in shapes)
    frames[0] = np.eye(4, 3).reshape(12, 1)
    return q, frames, *others
