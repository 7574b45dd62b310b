"""What is tried when no sample is free. Both give free waypoints, (n, steps, dof), or none."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from etude.families.planner.classical import prune, rrt_connect, smooth
from etude.families.planner.config import GuidanceConfig
from etude.families.planner.diffusion import pin
from etude.families.planner.geometry.space import Space
from etude.families.planner.guidance import Guide
from etude.families.planner.splines import Spline, eased

_NEAR_MISSES = 16
_REPAIRS = [GuidanceConfig(probes=96, margin_scale=s, smoothness=0.03) for s in (1, 0.5, 0.25)]
"""A gap that is too narrow for the whole margin may take a part of it."""
_STEPS_IN_REPAIR = 20
_SEARCHES = 24
_ENOUGH = 6
_ITERATIONS = (300, 2000)
"""With room to spare for smoothing, and then without."""
_STEPS_IN_LEG = 16


def repair(space: Space, spline: Spline, points: Tensor) -> Tensor:
    """Optimise further the splines, (n, points, dof), that collide least."""
    ends = points[:1]
    depths = (-space.clearance(spline.waypoints(points), 0)).relu().sum(dim=1)
    points = points[depths.argsort()[:_NEAR_MISSES]]
    for config in _REPAIRS:
        points = Guide(space, spline, config)(points, _STEPS_IN_REPAIR)
        if len(found := _free(space, spline.waypoints(points), ends)):
            break
    return found


def search(space: Space, spline: Spline, ends: Tensor, rng: np.random.Generator) -> Tensor:
    """RRT-Connect, smoothed if that stays free, and otherwise slowing down for each corner."""
    starts, goals = ends[:, None].expand(-1, _SEARCHES, -1)
    room = min(space.scene.aimed_clearance / 4, float(space.clearance(ends).min()) / 2)
    for margin, iterations in zip((room, 0), _ITERATIONS, strict=True):
        paths = rrt_connect(
            space, starts, goals, rng, margin=margin, iterations=iterations, enough=_ENOUGH
        )
        if not paths:
            continue
        points = smooth(space, spline, list(paths.values()), rng)
        if len(found := _free(space, spline.waypoints(points), ends)):
            return found
        for corners in paths.values():
            if len(found := _free(space, _leg_by_leg(prune(space, corners))[None], ends)):
                return found
    return torch.empty(0, spline.horizon, ends.shape[1])


def _leg_by_leg(corners: Tensor) -> Tensor:
    phases = torch.from_numpy(eased(_STEPS_IN_LEG + 1)[1:, None]).float()
    return torch.cat([corners[:1], *(torch.lerp(a, b, phases) for a, b in pairwise(corners))])


def _free(space: Space, paths: Tensor, ends: Tensor) -> Tensor:
    paths = pin(paths.clamp(space.lower, space.upper), ends)
    return paths[space.is_free(paths)]
