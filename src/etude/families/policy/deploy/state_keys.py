"""The inputs that a policy's state is cut from."""

from etude.data.keys import Selection
from etude.errors import DataError


def state_parts(key: str) -> tuple[tuple[str, slice], ...]:
    """The observation's keys that one such as `qpos[0:6]+gripper` is cut from, and the cuts."""
    names = [part.strip().partition("[")[0] for part in key.split("+")]
    try:
        return Selection.parse(key, names).parts
    except DataError:  # The brackets belong to its name.
        return ((key, slice(None)),)
