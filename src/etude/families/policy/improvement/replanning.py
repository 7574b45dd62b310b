"""Examples from attempts: successes as they were, and failures replanned in hindsight.

A policy executes much of a chunk blind, and many failures begin there. At each recorded step it
can be asked afterwards what it would have done at once, on seeing that step. Those first actions,
end to end, replace the failure's own. This is DAgger (Ross et al. 2011), with the policy's
closed-loop self for the expert. Where it would have done the same, they hold it to what it was.
"""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from etude.data.cached import CachedField
from etude.data.in_memory import ArrayField, InMemoryDataset
from etude.data.mixture import Mixture
from etude.data.windows import Windows
from etude.errors import BadSampleError
from etude.families.policy.examples import Examples
from etude.families.policy.model import Policy
from etude.nn.sampling import Sampler

Shares = dict[Windows, float]
"""How often each part is drawn from, in examples."""

_BATCH = 64


def examples_from(
    policy: Policy, attempts: Mapping[Windows, float], cloned: Sequence[Sequence[np.ndarray]]
) -> Shares:
    """`cloned` says, for each part and episode, at which steps the recorded action stays."""
    successes: Shares = {}
    failures: Shares = {}
    for (part, share), marks in zip(attempts.items(), cloned, strict=True):
        corrected = _replanned(policy, part, np.concatenate(marks))
        is_whole = np.array([steps.all() for steps in marks])
        for group, episodes in ((successes, is_whole), (failures, ~is_whole)):
            if len(some := corrected.only(episodes)):
                group[some] = share * len(some) / len(part)
    # Failures last until the time limit, and most of their steps are stuck in one place.
    return at_most(1, failures, beside=successes)


def at_most(ratio: float, shares: Shares, beside: Shares) -> Shares:
    """Both, with the first scaled down to that multiple of the second."""
    room = ratio * sum(beside.values())
    factor = min(1, room / sum(shares.values())) if shares and beside else 1
    return beside | {part: factor * share for part, share in shares.items()}


def windows_like(other: Windows, fields: Mapping[str, CachedField]) -> Windows:
    reading: dict[str, Any] = {"shuffle_window": other.shuffle_window, "skip_bad": other.skip_bad}
    return Windows(fields, other.length, pad=other.pad, steps=other.steps, **reading)


def _replanned(policy: Policy, part: Windows, cloned: np.ndarray) -> Windows:
    """`part` has one example for each step. The result lacks its tokens, which would be stale."""
    fields = {name: field for name, field in part.fields.items() if name != "tokens"}
    actions = np.concatenate(list(fields["actions"].episodes()))
    reader, asked = InMemoryDataset(Mixture([windows_like(part, fields)])), np.flatnonzero(~cloned)
    greedy = copy.copy(policy)
    greedy.sampler = Sampler()  # Samples would change their mind from one step to the next.
    for start in range(0, len(asked), _BATCH):
        steps = asked[start : start + _BATCH]
        with suppress(BadSampleError):  # Training meets it too, and applies --bad-samples.
            arrays = reader.read_batch(steps)
            batch = {name: torch.from_numpy(v).to(policy.device) for name, v in arrays.items()}
            noise = torch.full((len(steps), policy.network.noise_size), 0.5, device=policy.device)
            actions[steps] = greedy(Examples.of(batch, policy.spec).inputs, noise)[:, 0].cpu()
    return windows_like(part, fields | {"actions": ArrayField(part.dataset, actions)})
