"""The sampler and the costs of Motion Planning Diffusion (Carvalho et al. 2023).

States are (n, horizon, 2 × dof): each waypoint's position, then its velocity.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.families.planner.config import SamplerConfig
from etude.families.planner.costs import Cost, gradient_of, own_cost
from etude.families.planner.denoiser import Denoiser
from etude.families.planner.diffusion import pin
from etude.families.planner.geometry.checker import Checker
from etude.families.planner.geometry.robots import Kinematics, to_obstacles, to_walls
from etude.families.planner.splines import STEP_SECONDS, subdivide

_LAST_PASSES = 5
"""Made at the lowest level, besides its own."""
_GUIDED_SHARE = 0.25
_STEPS_PER_PASS = 5
_NOISE_SCALE = 0.5
_LOOSE_RADIUS = 0.01


@dataclass(frozen=True)
class ReferenceGuide:
    denoiser: Denoiser
    checker: Checker
    config: SamplerConfig
    cost: Cost | None = None

    def costs(self, states: Tensor) -> dict[str, Tensor]:
        """Each unweighted cost of each trajectory, (n,)."""
        chain, scene = self.checker.chain, self.checker.scene
        positions, parts = states[..., : scene.dof], self.config.points_between + 1
        centers = Kinematics(chain).centers(subdivide(positions, parts)[:, 1:])
        radii = torch.from_numpy(chain.radii)
        reach = radii + scene.end_clearance

        def total(depths: Tensor) -> Tensor:
            return depths.relu().flatten(1).sum(dim=1) / parts

        def between(first: slice, second: slice) -> Tensor:
            offsets = centers[..., first, None, :] - centers[..., None, second, :]
            return total(reach[first, None] + radii[second] - offsets.norm(dim=-1))

        costs = {
            "obstacles": total(reach - to_obstacles(scene, centers, float(reach.max()))),
            "workspace": total(reach - to_walls(scene, centers)),
            "smoothness": _smoothness(positions, states[..., scene.dof :]),
        }
        if len(chain.pairs):
            pairs = [(chain.spheres_of(a), chain.spheres_of(b)) for a, b, _ in chain.pairs]
            costs["self"] = torch.stack([between(*pair) for pair in pairs]).sum(dim=0)
        return costs | ({"own": own_cost(self.cost, positions)} if self.cost else {})

    @torch.enable_grad()
    def step(self, trajectories: Tensor) -> Tensor:
        """What to add to normalised trajectories, though its gradients are in the joints' units."""
        restored = self.denoiser.restore(trajectories).detach().requires_grad_()
        weights = {"smoothness": self.config.smoothness_weight}
        step = torch.zeros_like(restored)
        for name, cost in self.costs(self.denoiser.states(restored)).items():
            gradient = gradient_of(cost.sum(), restored)
            gradient = gradient / gradient.norm(dim=2, keepdim=True).clamp(min=1)
            step[:, 1:-1] -= weights.get(name, self.config.collision_weight) * gradient[:, 1:-1]
        return step.to(trajectories.device)


def reference_chain(
    denoiser: Denoiser, ends: Tensor, draw: Callable[[], Tensor], guide: ReferenceGuide | None
) -> Iterator[Tensor]:
    """Normalised trajectories: the first noise, then the result of each pass.

    Args:
        ends: A normalised trajectory whose first and last states are kept.
        draw: Gives unit noise.
    """
    schedule = denoiser.schedule
    yield (x := pin(draw(), ends))
    for level in [*reversed(range(len(schedule))), *[0] * _LAST_PASSES]:
        levels = torch.full((len(x),), level, device=x.device)
        x = schedule.mean_below(denoiser(x, level).clamp(-1, 1), x, levels)
        if guide and level < math.ceil(_GUIDED_SHARE * len(schedule)):
            for _ in range(_STEPS_PER_PASS):
                x = pin(x + guide.step(x), ends)
        deviation = (schedule.log_variance[level] / 2).exp() * (level > 0)
        yield (x := pin(x + _NOISE_SCALE * deviation * draw(), ends))


def sample_reference(guide: ReferenceGuide, ends: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    """Waypoints, (n, horizon, dof), between ends, (2, dof)."""
    denoiser = guide.denoiser
    line = denoiser.from_points(denoiser.spline.line(*ends)[None])
    *_, last = reference_chain(denoiser, line, draw, guide if guide.config.guided else None)
    return pin(denoiser.states(denoiser.restore(last))[..., : denoiser.dof], ends)


def loose_check(checker: Checker, paths: Tensor) -> tuple[Tensor, Tensor]:
    """The reference's verdict on each path, and the share of its checked points that collide.

    It looks at five points within each segment, and takes every sphere to have a radius of 0.01.
    """
    fractions = torch.linspace(0, 1, 7)[1:-1, None]
    q = torch.lerp(paths[:, :-1, None], paths[:, 1:, None], fractions).flatten(0, 2)
    spheres = checker.world.spheres.copy()
    spheres[checker.chain.solid, 3] = _LOOSE_RADIUS
    spheres[checker.chain.links["bound"], 3] += _LOOSE_RADIUS
    world = checker.world._replace(spheres=spheres, pairs=checker.world.pairs[:0])
    hits = torch.from_numpy(checker.nearest(q.numpy(), 0, world)[:, 0] < 0).view(len(paths), -1)
    lower, upper = torch.from_numpy(checker.limits)
    within = ((paths >= lower) & (paths <= upper)).flatten(1).all(dim=1)
    return within & ~hits.any(dim=1), hits.float().mean(dim=1)


def waypoint_variance(paths: Tensor) -> Tensor:
    """The reference's measure of how much paths differ."""
    by_waypoint = paths.transpose(0, 1)
    distances = torch.cdist(by_waypoint, by_waypoint, compute_mode="donot_use_mm_for_euclid_dist")
    return distances.triu(diagonal=1).flatten(1).var(dim=1).sum()


def _smoothness(positions: Tensor, velocities: Tensor) -> Tensor:
    """The negative log prior of a Gaussian process whose acceleration is white noise."""
    dt = STEP_SECONDS
    a, b = positions.diff(dim=1) - dt * velocities[:, :-1], velocities.diff(dim=1)
    return (12 * a * a / dt**3 - 12 * a * b / dt**2 + 4 * b * b / dt).sum(dim=(1, 2))
