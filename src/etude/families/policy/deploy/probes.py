"""Observations to try a policy on where there is no data."""

import numpy as np
import torch

from etude.data.frames import resize
from etude.families.policy.config import PolicySpec
from etude.families.policy.deploy.state_keys import state_parts
from etude.families.policy.model import Policy


def made_up_observations(policy: Policy, count: int) -> dict[str, np.ndarray]:
    """Blotchy pictures in the cameras' own sizes, and states like those of the training data.

    Each value is (count, ...), or for a policy with a history (count, history, ...).
    """
    spec, rng = policy.spec, np.random.default_rng(count)
    leading = (count, spec.senses.history) if spec.senses.history > 1 else (count,)
    observations = {
        key: resize(rng.integers(256, size=(*leading, 6, 6, 3), dtype=np.uint8), camera.source)
        for key, camera in spec.cameras.items()
    }
    usual = torch.from_numpy(rng.standard_normal((*leading, sum(spec.state.values())), np.float32))
    state = policy.senses.normalizer.restore(usual.to(policy.device), clip=True).cpu().numpy()
    observations |= {name: np.zeros((*leading, n), np.float32) for name, n in _sizes(spec).items()}
    for name, cut in (part for key in spec.state for part in state_parts(key)):
        piece = observations[name][..., cut]
        piece[:], state = state[..., : piece.shape[-1]], state[..., piece.shape[-1] :]
    return observations


def _sizes(spec: PolicySpec) -> dict[str, int]:
    """Widths for the keys that the state is cut from. A policy knows only those of the cuts."""
    sizes: dict[str, int] = {}
    for name, cut in (part for key in spec.state for part in state_parts(key)):
        reach = max(abs(cut.start or 0) + 1, abs(cut.stop or 0), sizes.get(name, 0))
        sizes[name] = spec.state.get(name, reach)
    for key, width in spec.state.items():
        parts = state_parts(key)
        lacking = width - sum(len(range(sizes[name])[cut]) for name, cut in parts)
        free = [(name, cut) for name, cut in parts if name not in spec.state]
        # A cut that counts from the start and runs to the end grows with its key.
        growing = [name for name, cut in free if (cut.start or 0) >= 0 >= (cut.stop or 0)]
        for name in [*growing, *(name for name, _ in free)][:1]:
            sizes[name] += lacking
    return sizes
