"""How a policy is served. Nothing here imports torch."""

import ipaddress
from dataclasses import dataclass, field
from typing import Literal

from etude.errors import ConfigError
from etude.storage.settings import NotNegative, Positive, Settings

KEY_VARIABLE = "ETUDE_API_KEY"


@dataclass(frozen=True, kw_only=True)
class ServerConfig(Settings):
    host: str = "127.0.0.1"
    """The address to listen on. Any but a loopback address needs an API key."""
    port: int = 8000
    """0 takes a free one."""
    api_key: str | None = field(default=None, repr=False)
    """What clients must give. Other users can read flags, so prefer to set ETUDE_API_KEY."""
    max_connections: Positive[int] = 16
    """Further clients are refused."""
    max_message_mb: Positive[float] = 32
    """A larger request closes its connection."""
    seed: NotNegative[int] = 0
    """For a policy that samples. Each connection draws from its own generator."""
    client: Literal["aloha", "aloha-sim", "droid", "libero"] | None = None
    """One of openpi's example clients. The policy is fitted to it, or refused at once."""
    client_horizon: Positive[int] | None = None
    """How many actions of each chunk that client executes, if you changed its default."""
    rename: dict[str, str] = field(default_factory=dict)
    """Pairs of a client's key and the policy's, such as `cam_high top`."""
    check_state: bool = True
    """Refuse a connection's first state if it is far outside the demonstrations."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("port", 0 <= self.port < 2**16, "from 0 to 65535")
        key = self.api_key
        if key is not None and not (key and key.isascii() and key.isprintable() and " " not in key):
            raise ConfigError("The API key must be ASCII letters, digits or signs, without spaces.")

    @property
    def address(self) -> str:
        """`localhost` is not looked up, so that it cannot mean anything else."""
        return "127.0.0.1" if self.host.lower() == "localhost" else self.host.strip("[]")

    def check_exposure(self) -> None:
        if not (self.api_key or _is_loopback(self.address)):
            raise ConfigError(
                f"--host {self.host!r} lets other machines use the policy, so it needs an API key. "
                f"Set {KEY_VARIABLE} to a long random one, and give clients the same as api_key."
            )


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
