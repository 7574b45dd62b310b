"""What a server says: its greeting, and its reply to each request."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from etude.errors import ConfigError, DataError, suggest
from etude.families.policy import guards
from etude.families.policy.deploy import messages
from etude.families.policy.deploy.clients import CLIENTS, Client, as_recorded
from etude.families.policy.deploy.config import ServerConfig
from etude.families.policy.model import Policy
from etude.families.policy.observations import Seen, numbers_at, prompt_of
from etude.sim.keys import KeyMap
from etude.storage.settings import to_plain

_ANY = KeyMap((), {})
_RENAME = "If the client has another name for it, serve with --rename THEIRS OURS."


class Answers:
    """Refuses at once a policy that cannot serve the client of `config`."""

    def __init__(self, policy: Policy, config: ServerConfig) -> None:
        self.policy, self.config, self.interface = policy, config, policy.interface
        self.length = policy.spec.chunk.length
        keys = [*self.interface.cameras, *self.interface.state]
        self.sources: dict[str, str] = {}
        for theirs, ours in config.rename.items():
            if (found := _ANY.find(ours, keys)) is None:
                raise ConfigError(f"--rename: the policy has no key {ours}. {suggest(ours, keys)}")
            self.sources[found.keys[0]] = theirs
        if config.client:
            self._fit(CLIENTS[config.client], keys)
        self.greeting = messages.pack(to_plain(replace(self.interface, action_horizon=self.length)))

    def reply(self, request: bytes | str, rng: np.random.Generator, is_first: bool) -> bytes:
        """It depends on no earlier request, except through `rng` if the policy samples."""
        began, values = time.perf_counter(), messages.unpack(request)
        seen = self._seen(values)
        if is_first and self.config.check_state:
            guards.check_state(seen.state[-1], self.interface)
        chunk, novelty = self.policy.infer([seen], prompt_of(values), rng)
        if not np.isfinite(chunk).all():
            keys = ", ".join(self.interface.state) or "the images"
            raise DataError(
                f"The policy's actions are NaN. Check the size of the values in {keys}."
            )
        reply = {"actions": chunk[: self.length], "novelty": novelty}
        timing = {"infer_ms": 1000 * (time.perf_counter() - began)}
        return messages.pack(reply | {"server_timing": timing})

    def _seen(self, values: dict[str, Any]) -> Seen:
        renamed = {}
        for ours, theirs in self.sources.items():
            if found := _ANY.find(theirs, values):
                is_camera = ours in self.interface.cameras
                renamed[ours] = values[found.keys[0]] if is_camera else numbers_at(found, values)
        values = values | renamed
        for key, shape in self.interface.cameras.items():
            if (found := self.interface.keys.find(key, values)) is None:
                has = ", ".join(list(values)[:8]) or "none"
                raise DataError(f"The observation has no key {key!r}, only {has:.300}. {_RENAME}")
            values[key] = as_recorded(values[found.keys[0]], key, shape)
        return Seen.of(values, self.policy.spec, is_whole=True)

    def _fit(self, client: Client, keys: list[str]) -> None:
        own, horizon = self.interface, self.config.client_horizon or client.horizon
        faults = {
            f"It takes {horizon} actions from each chunk, and the policy's have {self.length}. "
            "Train with longer chunks, or give the client a shorter horizon and name that in "
            "--client-horizon.": horizon > self.length,
            f"Its actions are {client.action_width} wide, and the policy's {own.action_width}.": (
                client.action_width != own.action_width
            ),
            f"It runs at {client.fps} steps a second, and the demonstrations at {own.fps}.": (
                client.fps and own.fps and not math.isclose(client.fps, own.fps, rel_tol=0.05)
            ),
            f"It sends one step, and the policy reads {own.history}. Train "
            "policy-small, which can do without.": self.policy.spec.needs_history,
        }
        for key in keys:
            if (alias := _ANY.find(key, client.aliases)) and not own.keys.find(key, client.sends):
                self.sources.setdefault(key, client.aliases[alias.keys[0]])
        request = {k: np.ones(shape, np.uint8) for k, shape in client.sends.items()}
        try:
            self._seen({key: value[None] for key, value in request.items()})
        except DataError as error:
            faults[f"{str(error).removesuffix(_RENAME).strip()} {_RENAME}"] = True
        if listed := "".join(f"\n  {fault}" for fault, holds in faults.items() if holds):
            raise ConfigError(f"The policy does not fit --client {self.config.client}:{listed}")
        self.length = horizon if client.is_exact else self.length
