"""BatchNorm over the microbatches of all processes. Unlike torch's, it also runs on CPUs."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return _SumOverProcesses.apply(*gradients)


def synchronised_forward(norm: Any, inputs: Tensor) -> Tensor:
    """Stands in for the `forward` of any of torch's BatchNorm modules."""
    if not norm.training:
        return type(norm).forward(norm, inputs)
    rows = inputs.float().movedim(1, -1)
    axes = list(range(rows.ndim - 1))
    own_count = rows.new_full((1,), rows.numel() // norm.num_features)
    totals = _SumOverProcesses.apply(torch.cat([rows.sum(axes), own_count]))
    count = totals[-1].detach()
    mean = totals[:-1] / count
    # A second exchange, because E[x²] − E[x]² loses the variance when the mean is large.
    variance = _SumOverProcesses.apply((rows - mean).square().sum(axes)) / count

    if norm.track_running_stats:
        with torch.no_grad():
            norm.num_batches_tracked += 1
            rate = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
            norm.running_mean.lerp_(mean, rate)
            norm.running_var.lerp_(variance * count / (count - 1), rate)
    rows = (rows - mean) * torch.rsqrt(variance + norm.eps)
    if norm.affine:
        rows = rows * norm.weight + norm.bias
    return rows.movedim(-1, 1).to(inputs.dtype)
