"""A policy behind any server that speaks openpi's protocol."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

import msgpack
import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from etude.errors import DataError, RemoteError
from etude.families.policy.deploy import messages
from etude.families.policy.deploy.config import KEY_VARIABLE
from etude.families.policy.interface import Interface, Observation, Prediction
from etude.storage.config_files import read_yaml
from etude.storage.home import expanded
from etude.storage.remote import shown
from etude.storage.settings import from_plain, override

_FIRST_ANSWER_SECONDS = 120
"""Large policies compile on their first request."""


class RemotePolicy:
    def __init__(self, url: str, timeout: float = 30) -> None:
        """After a `#`, the URL may name a YAML file with what the greeting does not say."""
        url, _, file = url.partition("#")
        self.url, self.timeout = url, timeout
        self._connection: ClientConnection | None = None
        self._is_warm = False
        greeting = self._exchange(None)
        try:
            values = msgpack.unpackb(greeting)
        except (ValueError, msgpack.UnpackException):
            values = None
        if not isinstance(values, dict):
            raise RemoteError(f"{shown(url)} does not greet as openpi's servers do.")
        # Only etude's own server says what it needs. Another's metadata may mean anything.
        names = (
            [item.name for item in fields(Interface)] if {"cameras", "history"} <= {*values} else []
        )
        self.interface = from_plain(Interface, {k: values[k] for k in names if k in values})
        if file:
            self.interface = override(self.interface, read_yaml(expanded(file)))

    def infer(
        self, steps: Sequence[Observation], prompt: str | None, rng: np.random.Generator
    ) -> Prediction:
        request: dict[str, Any] = dict(steps[-1])
        if self.interface.history > 1:
            request = {key: np.stack([step[key] for step in steps]) for key in request}
        reply = messages.unpack(self._exchange(request | ({"prompt": prompt} if prompt else {})))
        self._is_warm, actions = True, reply.get("actions")
        if not isinstance(actions, np.ndarray) or actions.dtype.kind != "f" or not actions.size:
            raise RemoteError(f"The reply of {shown(self.url)} holds no array of `actions`.")
        novelty = reply.get("novelty")
        chunk = actions.reshape(-1, actions.shape[-1]).astype(np.float32)
        return Prediction(chunk, novelty if isinstance(novelty, float) else None)

    def close(self) -> None:
        connection, self._connection, self._is_warm = self._connection, None, False
        if connection:
            with suppress(OSError):
                connection.close()

    def _exchange(self, request: dict[str, Any] | None) -> bytes:
        """A fault drops the connection, so that no late reply answers another request."""
        try:
            if (connection := self._connection) is None:
                key = os.environ.get(KEY_VARIABLE, "").strip()
                headers = {"Authorization": f"Api-Key {key}"} if key else None
                connection = self._connection = connect(
                    self.url, compression=None, additional_headers=headers, close_timeout=0.1
                )
                reply = connection.recv(self.timeout)
            if request is not None:
                connection.send(messages.pack(request))
                reply = connection.recv(self.timeout if self._is_warm else _FIRST_ANSWER_SECONDS)
        except (OSError, WebSocketException) as error:
            self.close()
            hint = f" Set {KEY_VARIABLE} to its key." * ("401" in str(error))
            cause = "it did not answer in time" if isinstance(error, TimeoutError) else error
            raise RemoteError(f"The server at {shown(self.url)} failed: {cause}.{hint}") from None
        if isinstance(reply, str):
            self.close()  # openpi's server hangs up after an error.
            raise DataError(f"The server at {shown(self.url)} says: {reply[-1000:]}")
        return reply
