"""Kinematics and distances in torch, for costs that autograd differentiates."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from etude.errors import ConfigError
from etude.families.planner.geometry.chain import Chain
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.kernels.tables import WALLS
from etude.families.planner.scenes.spec import Limits, Robot, Scene, Workspace

_DIFFERENCE = 5e-5
"""For the gradient of a distance, as a share of the scene's size."""


class Kinematics:
    def __init__(self, chain: Chain) -> None:
        self.chain = chain

    def pose(self, positions: Tensor | ArrayLike, link: str) -> Tensor:
        """A link's rotation and translation, (..., 3, 4), from (..., dof). Differentiable."""
        frame, mount = self.chain.mount(link)
        return self._frames(positions)[frame] @ _tensor(mount)

    def centers(self, positions: Tensor) -> Tensor:
        """Of the spheres, (..., spheres, 3)."""
        chain, frames = self.chain, self._frames(positions)
        local = _tensor(np.c_[chain.spheres[:, :3], np.ones(len(chain.spheres))])
        parts = [local[bound + 1 : stop] @ frames[frame].mT for frame, bound, stop in chain.links]
        return torch.cat(parts, dim=-2)

    def _frames(self, positions: Tensor | ArrayLike) -> list[Tensor]:
        q, dof = torch.as_tensor(positions, dtype=torch.float32), len(self.chain.slides)
        if q.shape[-1:] != (dof,):
            raise ConfigError(f"positions must have shape (..., {dof}), not {(*q.shape,)}.")
        frames = [torch.eye(3, 4).expand(*q.shape[:-1], 3, 4)]
        for joint, offset in enumerate(self.chain.offsets):
            x, y, z, origin = (frames[-1] @ _tensor(offset)).unbind(-1)
            value = q[..., joint, None]
            if self.chain.slides[joint]:
                origin = origin + value * z
            else:
                x, y = value.cos() * x + value.sin() * y, value.cos() * y - value.sin() * x
            frames.append(torch.stack([x, y, z, origin], dim=-1))
        return frames


def to_obstacles(scene: Scene, points: Tensor, at_most: float) -> Tensor:
    """The signed distances of points, (..., 3). Their gradient is by central differences."""
    # A point mass of no size has the distance as its clearance.
    space = scene.workspace or Workspace(min=(-1, -1, -1), max=(1, 1, 1))
    probe = checker_of(replace(scene, robot=Robot(), workspace=space, limits=Limits(), held=None))
    world = probe.world._replace(shapes=probe.world.shapes[probe.world.shapes["kind"] != WALLS])
    flat, step = points.flatten(0, -2)[:, : scene.axes], _DIFFERENCE * scene.size
    values = flat.detach().numpy()
    distances, slopes = probe.nearest(values, at_most, world)[:, 0], np.zeros_like(values)
    near, shifts = distances < np.float32(at_most), step * np.eye(scene.axes)
    around = (values[near, None, None] + np.stack([shifts, -shifts], axis=1)).astype(np.float32)
    spans = (around[:, :, 0] - around[:, :, 1]).sum(axis=2)  # As they were rounded.
    around = probe.nearest(around, at_most + 2 * step, world)[:, 0].reshape(around.shape[:-1])
    slopes[near] = (around[..., 0] - around[..., 1]) / spans
    linear = ((flat - flat.detach()) * _tensor(slopes)).sum(dim=1)
    return (_tensor(distances) + linear).view(points.shape[:-1])


def to_walls(scene: Scene, points: Tensor) -> Tensor:
    space, points = scene.workspace, points[..., : scene.axes]
    low, high = torch.tensor([space.min, space.max] if space else [(-1e9,), (1e9,)])
    return torch.minimum(points - low, high - points).amin(dim=-1)


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
