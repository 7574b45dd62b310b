"""Starts and goals: checked, drawn at random, or read from a file. A problem is (2, dof)."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from etude.data.files.metadata import read_json
from etude.data.problems import counted
from etude.errors import ConfigError, DataError
from etude.families.planner.classical import rrt_connect
from etude.families.planner.geometry.space import Space

_DRAWS = 2048
_MOST_VAIN_ROUNDS = 50
_MOST_VAIN_SEARCHES = 3


def checked_ends(space: Space, start: Any, goal: Any) -> np.ndarray:
    """Float64 (2, dof). Whichever is out of range or collides is refused by name."""
    return np.stack([_checked(space, start, "start"), _checked(space, goal, "goal")])


def _checked(space: Space, given: Any, name: str) -> np.ndarray:
    scene = space.scene
    try:
        position = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        position = np.empty(0)
    if position.shape != (scene.dof,):
        raise ConfigError(
            f"The {name} must be {counted(scene.dof, 'number')}, for "
            f"{', '.join(scene.joint_names)}, not {given!s:.200}."
        )
    for joint, value, low, high in zip(
        scene.joint_names, position, scene.lower, scene.upper, strict=True
    ):
        if not low <= value <= high:
            raise ConfigError(
                f"The {name} is out of range: {joint} is {value:.8g}, and its limits are "
                f"{low:g} and {high:g}. Choose another {name}."
            )
    if contact := space.collision(torch.tensor(position, dtype=torch.float32)):
        raise ConfigError(f"The {name} collides in {scene.name}: {contact}. Choose another {name}.")
    return position


def draw_ends(space: Space, count: int, clearance: float, rng: np.random.Generator) -> Tensor:
    """Problems, (count, 2, dof), whose ends are clear and far enough apart."""
    scene, found = space.scene, torch.empty(0, 2, space.scene.dof)
    for attempt in range(_MOST_VAIN_ROUNDS * count):
        q = torch.from_numpy(rng.uniform(scene.lower, scene.upper, (_DRAWS, scene.dof))).float()
        clear = q[space.clearance(q, clearance) > clearance + space.touch]
        pairs = clear[: len(clear) // 2 * 2].view(-1, 2, scene.dof)
        found = torch.cat([found, pairs[pairs.diff(dim=1)[:, 0].norm(dim=1) > scene.end_distance]])
        if len(found) >= count:
            return found[:count]
        if attempt >= _MOST_VAIN_ROUNDS and len(found) == 0:
            break
    contact = None if len(clear) else space.collision(q[0])
    raise ConfigError(
        f"{scene.name} has next to no starts and goals that are {clearance:g} clear and "
        f"{scene.end_distance:g} apart.{f' In one pose, {contact}.' if contact else ''} Make room, "
        "or lower its `margin`, `problems.clearance` or `problems.distance`."
    )


def draw_problems(space: Space, count: int, seed: int) -> Tensor:
    """Only those that RRT-Connect solves, since a random goal may be walled in."""
    rng, found = np.random.default_rng([seed, 2**32]), torch.empty(0, 2, space.scene.dof)
    vain = 0
    while len(found) < count:
        ends = draw_ends(space, max(count - len(found), 8), space.scene.end_clearance, rng)
        solved = list(rrt_connect(space, ends[:, 0], ends[:, 1], rng))
        found, vain = torch.cat([found, ends[solved]]), 0 if solved else vain + 1
        require_progress(space, vain)
    return found[:count]


def require_progress(space: Space, vain_searches: int) -> None:
    if vain_searches >= _MOST_VAIN_SEARCHES:
        raise ConfigError(
            f"No smooth path was found between random starts and goals in {space.scene.name}. "
            "Widen its passages, or lower its `margin` or `problems.distance`."
        )


def read_problems(path: Path, space: Space) -> tuple[Tensor, list[bool | None]]:
    """A JSON list of problems, or such lists by scene; and which of them it marks `blocked`."""
    listed, name = read_json(path), space.scene.name
    if isinstance(listed, dict):
        listed = listed.get(name, listed.get(name.removesuffix("-extra"), [listed]))
    if not (listed and isinstance(listed, list)) or not all(
        isinstance(item, dict) and {"start", "goal"} <= item.keys() for item in listed
    ):
        raise DataError(
            f'{path} must hold a list like [{{"start": [...], "goal": [...]}}], alone or under '
            f'the key "{name}".'
        )
    ends = []
    for number, item in enumerate(listed, 1):
        try:
            ends.append(checked_ends(space, item["start"], item["goal"]))
        except ConfigError as error:
            raise DataError(f"{path}, problem {number}: {error}") from None
    marks = [mark if isinstance(mark := item.get("blocked"), bool) else None for item in listed]
    return torch.from_numpy(np.stack(ends)).float(), marks
