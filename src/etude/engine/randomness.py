"""Randomness as a function of where the run is, so that no generator state is ever stored."""

import hashlib
import random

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
