"""Motion that two true frames show and the model does not explain, such as a knock's.

It is measured and not learned, since demonstrations hold too little of it to learn from.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from etude.families.world.dynamics.sprites.camera import Camera, Sprites
from etude.families.world.dynamics.sprites.warp import pixel_centres, resized, sample, sources

DECAY = 0.45
"""From one frame to the next. A thing soon stops on a table, or between the fingers."""
_GENERATORS = torch.tensor(
    [[0.0, 0, 1, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0, 0, 0], [0, -1, 0, 1, 0, 0, 0, 0, 0]]
)
"""Two shifts and a turn, as flattened 3×3 matrices."""
_SHRINKAGES = (8, 8, 4, 4, 2, 2)
_DAMPING = 0.01
_FASTEST = 0.5
_UNEXPLAINED, _FAINT = 0.3, 3e-4
"""A motion that leaves more than this share of the squared error, less this much, is noise."""


def unexplained(camera: Camera, before: Sprites, after: Sprites, expected: Tensor) -> Tensor:
    """Logarithms of rigid motions, by Lucas and Kanade's (1981) method, from coarse to fine.

    Args:
        expected: The model's homographies between the frames, (batch, sprites, 3, 3) as the result.
    """
    sprites, aspect = torch.stack([before.images, after.images]).flatten(1, 2), camera.aspect
    shape, expected = expected.shape, expected.flatten(0, 1)
    generators, speeds = _GENERATORS.to(expected), torch.zeros_like(expected)
    for shrinkage in _SHRINKAGES:
        small = resized(sprites, [max(side // shrinkage, 2) for side in camera.size])
        points = pixel_centres(small.shape[3:], aspect)
        errors, seen = _errors(small, advanced(expected, speeds), points, aspect)
        halfway = small[1] - errors.view_as(small[1]) / 2
        down, across = torch.gradient(halfway, spacing=2 / max(small.shape[3:]), dim=(2, 3))
        x, y, _ = (generators.view(3, 3, 3) @ F.pad(points, (0, 1), value=1).T).split(1, dim=1)
        slopes = across.flatten(2)[:, None] * x + down.flatten(2)[:, None] * y
        slopes = (slopes * seen[:, None]).flatten(2)
        # Damped, since a straight edge does not show how it slides along itself.
        ridge = _DAMPING * (slopes.square().sum(dim=(1, 2), keepdim=True) + len(points))
        normal = slopes @ slopes.mT + ridge * torch.eye(3, device=ridge.device)
        step = torch.linalg.solve_ex(normal, slopes @ errors.flatten(1)[..., None]).result
        speeds = speeds - (step.mT @ generators).view_as(speeds)
    fitted = (advanced(expected, speeds), expected)
    (left, seen), (whole, also_seen) = (_errors(small, each, points, aspect) for each in fitted)
    left, whole = ((each * seen * also_seen).square().mean(dim=(1, 2)) for each in (left, whole))
    # A frame that merely repeats the one before says nothing of speeds.
    changed = (small[1] - small[0]).square().mean(dim=(1, 2, 3)) > _FAINT
    real = changed & (left + _FAINT < _UNEXPLAINED * whole)
    return (speeds.clamp(-_FASTEST, _FASTEST) * real[:, None, None]).view(shape)


def advanced(homographies: Tensor, speeds: Tensor) -> Tensor:
    return homographies + speeds @ (homographies + speeds @ homographies / 2)


def _errors(
    sprites: Tensor, homographies: Tensor, points: Tensor, aspect: Tensor
) -> tuple[Tensor, Tensor]:
    """Of (2, n, 4, height, width): (n, 4, points), and whether the earlier frame had each."""
    grid = sources(homographies, points)[:, None] / aspect
    seen = grid.abs().amax(dim=3) < 1
    return (sprites[1].flatten(2) - sample(sprites[0], grid)[:, :, 0]) * seen, seen
