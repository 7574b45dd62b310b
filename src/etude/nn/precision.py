"""Arithmetic for the places where a different rounding changes a token."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def plain_float32(device: torch.device) -> Iterator[None]:
    """Without autocast, and on a GPU without TF32 or a kernel chosen by timing."""
    with ExitStack() as undo:
        undo.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
            for owner, name in [
                (matmul, "allow_tf32"),
                (cudnn, "allow_tf32"),
                (cudnn, "benchmark"),
            ]:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, False)
        yield
