"""The choices that a data set's files leave open."""

from dataclasses import dataclass, field

from etude.storage.settings import Settings


@dataclass(frozen=True, kw_only=True)
class ReadConfig(Settings):
    """How to read a data set whose files leave something open."""

    cameras: tuple[str, ...] = ()
    """The cameras to use, in order. By default all that have files."""
    state: tuple[str, ...] = ()
    """The keys that make up the robot's state. By default the format's usual ones."""
    action: str | None = None
    """The key that holds the actions. By default the format's usual one."""
    rename: dict[str, str] = field(default_factory=dict)
    """Pairs of a key in the files and the name to give it."""
