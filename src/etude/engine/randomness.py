"""Randomness as a function of where the run is, so that no generator state is ever stored."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


def reseed(*key: int | str, device: torch.device | None = None) -> None:
    """Seed the global generators of Python, numpy, torch, and `device`, from a key."""
    seed = int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest())
    # Python and numpy share an algorithm; different halves of the hash keep their streams apart.
    random.seed(seed)
    np.random.seed(seed >> 32)
    # Not torch.manual_seed, which visits every backend and takes as long as a small step.
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def borrowed_generators(device: torch.device) -> Iterator[None]:
    """Put them back afterwards, or every trial of a caller's random search would be the same."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if device.type != "cpu":
            module = torch.get_device_module(device)
            undo.callback(module.set_rng_state, module.get_rng_state(device), device)
        yield
