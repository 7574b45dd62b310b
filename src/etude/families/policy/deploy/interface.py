"""What a deployed policy takes and gives, for programs that do not have etude."""

from typing import Any

from etude.data.keys import Selection
from etude.errors import DataError
from etude.families.policy.model import Policy


def describe(policy: Policy) -> dict[str, Any]:
    spec = policy.spec
    return {
        "cameras": {key: [*camera.source, 3] for key, camera in spec.cameras.items()},
        "state": dict(spec.state),
        "history": spec.senses.history,
        "tasks": list(spec.tasks),
        "action_horizon": spec.chunk.length,
        "action_width": spec.chunk.width,
        "execute": policy.execute,
        "fps": spec.fps,
    }


def state_parts(key: str) -> tuple[tuple[str, slice], ...]:
    """The observation's keys that one such as `qpos[0:6]+gripper` is cut from, and the cuts."""
    names = [part.strip().partition("[")[0] for part in key.split("+")]
    try:
        return Selection.parse(key, names).parts
    except DataError:  # The brackets belong to its name.
        return ((key, slice(None)),)
