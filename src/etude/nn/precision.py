"""Arithmetic for the places where a different rounding changes a token."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def plain_float32(device: torch.device) -> Iterator[None]:
    """Without autocast, and on a GPU without TF32 or a kernel chosen by timing."""
    with ExitStack() as undo:
        undo.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            undo.enter_context(cuda_switches(tf32=False, benchmark=False))
        yield


@contextmanager
def cuda_switches(*, tf32: bool, benchmark: bool) -> Iterator[None]:
    """By `fp32_precision`: reading `allow_tf32` raises in a program that has set that."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:
        undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = benchmark
        for owner in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):
            undo.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
            owner.fp32_precision = "tf32" if tf32 else "ieee"
        yield
