"""A policy behind a WebSocket, for any number of robots up to a limit."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

import numpy as np
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.protocol import State

from etude.engine.signals import on_stop_signals
from etude.errors import ConfigError, EtudeError
from etude.families.policy.deploy.answers import Answers
from etude.families.policy.deploy.config import ServerConfig
from etude.families.policy.model import Policy

log = logging.getLogger(__name__)

_MOST_STRANGERS = 64
"""Connections that have not yet been let in. Beyond it, the oldest is dropped."""
_SILENT_SECONDS = 60
"""A client that answers no ping for so long has gone, and gives up its place."""

# Every port scan would otherwise print a traceback.
_library_log = logging.Logger("websockets", logging.CRITICAL)


class PolicyServer:
    """Requests are answered in turn by one thread, while the event loop goes on listening."""

    def __init__(self, policy: Policy, config: ServerConfig) -> None:
        config.check_exposure()
        self.answers, self.config = Answers(policy, config), config
        self._clients: set[ServerConnection] = set()
        self._strangers: list[ServerConnection] = []
        self._worker = ThreadPoolExecutor(max_workers=1)

    def run(self, ready: Callable[[str], None]) -> None:
        """Serve until SIGINT or SIGTERM. `ready` is called with the URL."""

        async def until_stopped() -> None:
            stopped, loop = asyncio.Event(), asyncio.get_running_loop()
            with on_stop_signals(lambda _: loop.call_soon_threadsafe(stopped.set)):
                async with self.listening() as url:
                    ready(url)
                    await stopped.wait()

        asyncio.run(until_stopped())

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Yields the URL."""
        config = self.config
        try:
            server = await serve(
                self._converse,
                config.address,
                config.port,
                process_request=self._admit,
                create_connection=self._connection_class(),
                compression=None,
                max_size=round(config.max_message_mb * 2**20),
                max_queue=1,
                ping_timeout=_SILENT_SECONDS,
                close_timeout=2,
                server_header=None,
                logger=_library_log,
            )
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"Cannot listen on {config.host}, port {config.port}: {error}. "
                "Choose another --host or --port."
            ) from None
        async with server:
            host, port = next(iter(server.sockets)).getsockname()[:2]
            yield f"ws://[{host}]:{port}" if ":" in host else f"ws://{host}:{port}"

    def _connection_class(self) -> type[ServerConnection]:
        clients, strangers = self._clients, self._strangers

        class Counted(ServerConnection):
            def connection_made(self, transport: Any) -> None:
                super().connection_made(transport)
                strangers.append(self)
                if len(strangers) > _MOST_STRANGERS:
                    strangers.pop(0).transport.abort()

            def connection_lost(self, exc: Exception | None) -> None:
                super().connection_lost(exc)
                clients.discard(self)
                with suppress(ValueError):
                    strangers.remove(self)

        return Counted

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        if key := self.config.api_key:
            given = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
            if not hmac.compare_digest(given, f"Api-Key {key}".encode()):
                return connection.respond(HTTPStatus.UNAUTHORIZED, "Give the server's API key.\n")
        elif "Origin" in request.headers:
            # Any web page that the user has open could otherwise reach a loopback address.
            return connection.respond(HTTPStatus.FORBIDDEN, "Browsers are not served.\n")
        # One that has said goodbye may take a moment longer to go.
        staying = sum(each.state in (State.CONNECTING, State.OPEN) for each in self._clients)
        if staying >= self.config.max_connections:
            log.warning("Refused a client, since --max-connections are in use.")
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "The server is full.\n")
        if connection in self._strangers:
            self._strangers.remove(connection)
            self._clients.add(connection)
        return None

    async def _converse(self, connection: ServerConnection) -> None:
        loop, generator = asyncio.get_running_loop(), np.random.default_rng(self.config.seed)
        log.info("A client has connected from %s.", connection.remote_address[0])
        with suppress(ConnectionClosed):
            await connection.send(self.answers.greeting)
            is_first = True
            async for request in connection:
                answer = await loop.run_in_executor(
                    self._worker, self._answer, request, generator, is_first
                )
                is_first &= isinstance(answer, str)
                await connection.send(answer)

    def _answer(
        self, request: bytes | str, generator: np.random.Generator, is_first: bool
    ) -> bytes | str:
        """Text is an error, which the client raises."""
        try:
            return self.answers.reply(request, generator, is_first)
        except EtudeError as error:
            return str(error).encode(errors="replace").decode()
        except Exception:
            log.exception("A request failed.")
            return "The server could not answer. Its log says why."
