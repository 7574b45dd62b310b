"""Opening a policy of etude's, a server's or LeRobot's."""

from pathlib import Path

from etude.errors import import_extra
from etude.families.model import Model
from etude.families.policy.deploy.lerobot import LeRobotPolicy, find_checkpoint
from etude.families.policy.interface import ChunkPolicy
from etude.families.policy.model import Policy
from etude.workflows.loading import load_as


def is_server(name: object) -> bool:
    return isinstance(name, str) and name.startswith(("ws://", "wss://"))


def is_external(name: object) -> bool:
    """Whether it names a policy that is not in a model folder."""
    return is_server(name) or (isinstance(name, str | Path) and find_checkpoint(name) is not None)


def open_policy(
    policy: str | Path | ChunkPolicy, device: str = "auto", timeout: float = 30
) -> ChunkPolicy:
    """`timeout` is the seconds that a server may take to answer."""
    if is_server(policy):
        for module in ("websockets.sync.client", "msgpack"):
            import_extra(module, "serve")
        from etude.families.policy.deploy.remote import RemotePolicy

        return RemotePolicy(str(policy), timeout)
    if isinstance(policy, str | Path) and (folder := find_checkpoint(policy)):
        return LeRobotPolicy(folder, device)
    return load_as(Policy, policy, device) if isinstance(policy, str | Path | Model) else policy
