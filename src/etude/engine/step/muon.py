"""Muon (Jordan et al. 2024): momentum, orthogonalised by a Newton-Schulz iteration."""

import torch
from torch import Tensor, nn

from etude.engine.distributed.tensors import local, own_part, whole

NARROWEST = 16
"""Narrower matrices, such as input and output layers and depthwise kernels, are left to AdamW."""


def suits_muon(weight: Tensor) -> bool:
    return weight.ndim >= 2 and min(weight.shape[:2]) >= NARROWEST


def muon(
    weights: list[nn.Parameter],
    velocities: list[Tensor],
    *,
    lr: float,
    momentum: float,
    weight_decay: float,
    divisor: Tensor | float,
    failed: Tensor,
) -> None:
    """Update in place from `weight.grad / divisor`, unless `failed` is true."""
    rate = (1 - momentum) * ~failed
    by_shape: dict[torch.Size, list[tuple[nn.Parameter, Tensor]]] = {}
    for weight, velocity in zip(weights, velocities, strict=True):
        assert weight.grad is not None
        gradient = local(weight.grad).div_(divisor).masked_fill_(failed, 0)
        gradient.lerp_(local(velocity).lerp_(gradient, rate), momentum)  # Nesterov
        matrix = whole(weight.grad).flatten(1)
        by_shape.setdefault(matrix.shape, []).append((weight, matrix))

    step = lr * ~failed
    for shape, pairs in by_shape.items():
        updates = orthogonalise(torch.stack([matrix for _, matrix in pairs]))
        # This gives the update the size of AdamW's, so one rate serves both (Liu et al. 2025).
        updates *= step * (0.2 * max(shape) ** 0.5)
        for (weight, _), update in zip(pairs, updates, strict=True):
            if weight_decay:
                local(weight).mul_(1 - step * weight_decay)
            local(weight).sub_(own_part(update.view(weight.shape), weight))


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring every singular value of (batch, rows, columns) near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT.contiguous()
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x
