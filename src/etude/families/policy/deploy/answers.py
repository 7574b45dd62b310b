"""What a server says: its greeting, and its reply to each request."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from etude.data.keys import full_name
from etude.errors import DataError
from etude.families.policy.config import PolicySpec
from etude.families.policy.deploy import messages
from etude.families.policy.deploy.interface import describe, state_parts
from etude.families.policy.model import Policy
from etude.families.policy.observations import Seen, prompt_of


def greeting(policy: Policy) -> bytes:
    return messages.pack(describe(policy))


def reply(policy: Policy, request: bytes | str, generator: np.random.Generator) -> bytes:
    """It depends on no earlier request, except through `generator` if the policy samples."""
    began = time.perf_counter()
    observation = _under_own_names(messages.unpack(request), policy.spec)
    _check_steps(observation, policy.spec)
    seen = Seen.of(observation, policy.spec)
    [chunk] = policy.plan([[seen]], [prompt_of(observation)], [generator])
    if not np.isfinite(chunk).all():
        keys = ", ".join(policy.spec.state) or "the pictures"
        raise DataError(f"The policy's actions are NaN. Check the size of the values in {keys}.")
    timing = {"infer_ms": 1000 * (time.perf_counter() - began)}
    return messages.pack({"actions": chunk, "server_timing": timing})


def _under_own_names(values: Mapping[str, Any], spec: PolicySpec) -> dict[str, Any]:
    """openpi's clients write `observation/state` or `state` for `observation.state`."""
    own = [*spec.cameras, *(name for key in spec.state for name, _ in state_parts(key))]
    plain = {key.replace("/", "."): key for key in own}
    named = {plain.get(full_name(key.replace("/", "."), plain), key): key for key in values}
    return {key: values[given] for key, given in named.items()} | {
        key: values[key] for key in own if key in values
    }


def _check_steps(observation: Mapping[str, Any], spec: PolicySpec) -> None:
    """Before any resizing, which would make gigabytes of a million tiny pictures."""
    for key, value in observation.items():
        is_video = isinstance(value, np.ndarray) and value.ndim == 4 and value.shape[-1] == 3
        if is_video and value.dtype == np.uint8 and len(value) > spec.senses.history:
            raise DataError(f"{key} has {len(value):,} steps. Give {spec.senses.history} at most.")
