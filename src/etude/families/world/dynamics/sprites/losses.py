"""How far drawn frames are from true ones. Images are floats from 0 to 1, and errors (batch,).

They are logarithms, so that a frame that has gone wrong does not drown the others.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from etude.families.world.dynamics.config import CELL
from etude.families.world.dynamics.sprites.camera import Camera
from etude.families.world.dynamics.sprites.warp import pixel_centres, resized, sample

_FLOOR = 0.003


def pixel_error(drawn: Tensor, true: Tensor) -> Tensor:
    return (_distance(drawn, true) + _FLOOR).log()


def painting_error(painted: Tensor, composited: Tensor, true: Tensor) -> Tensor:
    """By pixels alone, a painter would blur whatever lies a little off, and erase thin things.

    So each region must also have the true contrast, and keep the edges that the sprites got right.
    It is not asked for edges that the sprites lack. It would learn to scatter faint dots, of which
    some lie near any edge. That lengthens the faithful horizon, and shows nothing true.
    """
    own, given, wanted = map(_gradients, (painted, composited, true))
    kept = _strongest(wanted).minimum(_nearby(_strongest(given)))
    erased = _energy((kept - _nearby(_strongest(own))).relu()) / (_energy(kept) + 0.2**2)
    error = _distance(painted, true) + 1.2 * _distance(own, wanted)
    error = error + 0.3 * (_log_contrast(own) - _log_contrast(wanted)).square().mean(dim=(1, 2, 3))
    error = error + 0.3 * (erased.square().mean(dim=(1, 2, 3)) + 1e-8) ** 0.25
    return (error + _FLOOR).log()


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).abs().mean(dim=(1, 2, 3))


def _gradients(images: Tensor) -> Tensor:
    """Of each colour across, and then down, (batch, 6, height − 2, width − 2)."""
    across = images[..., 1:-1, 2:] - images[..., 1:-1, :-2]
    return torch.cat([across, images[..., 2:, 1:-1] - images[..., :-2, 1:-1]], dim=1)


def _log_contrast(gradients: Tensor) -> Tensor:
    """Across and down, in regions of 3×3 cells."""
    squares = gradients.square().unflatten(1, (2, 3)).mean(dim=2)
    cells = F.avg_pool2d(squares, CELL, ceil_mode=True)
    return (F.avg_pool2d(cells, 3, 1, 1, count_include_pad=False) + 0.035**2).log() / 2


def _strongest(gradients: Tensor) -> Tensor:
    """In each cell, of either sign."""
    gradients = gradients.contiguous(memory_format=torch.channels_last)
    signs = [F.max_pool2d(each, CELL, ceil_mode=True) for each in (gradients, -gradients)]
    return torch.cat(signs, dim=1).relu()


def _nearby(cells: Tensor) -> Tensor:
    return F.max_pool2d(cells, 3, 1, 1)


def _energy(cells: Tensor) -> Tensor:
    return F.avg_pool2d(cells.square().sum(dim=1, keepdim=True), 3, 1, 1)


def coarse_error(camera: Camera, sprites: Tensor, homographies: Tensor, true: Tensor) -> Tensor:
    """Blurred, so that a sprite some pixels off is drawn the right way."""
    low = [side // 2 for side in camera.size]
    # Between pixels, so that a whole number of them is no easier a shift than any other.
    jitter = (2 * torch.rand(2, device=true.device) - 1) / max(low)
    points = pixel_centres(camera.grid, camera.aspect) + jitter
    grid = (points / camera.aspect).expand(len(true), 1, -1, 2)
    true = sample(resized(true, low).flatten(1, 2), grid).view(*true.shape[:3], -1).transpose(1, 2)
    drawn, seen = camera.composite(resized(sprites, low), homographies, points).split([3, 1], dim=1)
    # A camera's own exposure is for the painter to follow.
    exposure = true.mean(dim=3, keepdim=True) / drawn.mean(dim=3, keepdim=True).clamp_min(0.02)
    squares = (drawn * exposure.detach().clamp(0.75, 1.33) - true).square().sum(dim=1)
    errors = ((squares + 0.02**2).sqrt() - 0.02) * (0.3 + 0.7 * seen[:, 0].detach())
    return (errors.mean(dim=2) + 0.005).log().mean(dim=1)
