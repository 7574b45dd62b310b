"""`etude serve`: a policy behind a WebSocket."""

import os
from dataclasses import dataclass, replace

from tyro.conf import Positional

from etude.cli.output import console
from etude.errors import import_extra
from etude.families.policy.deploy.config import KEY_VARIABLE, ServerConfig


@dataclass(frozen=True, kw_only=True)
class Arguments(ServerConfig):
    """Answer observations with chunks of actions, in the WebSocket protocol of openpi."""

    model: Positional[str]
    """A policy: a model folder, a checkpoint, or a run, which means its best/ or else model/."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""
    ignore_prompts: bool = False
    """A policy of one task does that, whatever its clients ask for."""


def main(arguments: Arguments) -> None:
    if arguments.api_key is None:
        arguments = replace(arguments, api_key=os.environ.get(KEY_VARIABLE, "").strip() or None)
    arguments.check_exposure()
    for module in ("websockets.asyncio", "msgpack"):
        import_extra(module, "serve")

    from etude.families.policy.deploy.server import PolicyServer
    from etude.families.policy.model import Policy
    from etude.workflows.loading import load_as

    policy = load_as(Policy, arguments.model, arguments.device)
    policy.tasks.ignore_prompts = arguments.ignore_prompts
    guard = ", to clients with the API key" if arguments.api_key else ""
    server = PolicyServer(policy, arguments)
    server.run(lambda url: console.print(f"Serving {policy.source} at {url}{guard}"))
