"""Starts and goals: checked, drawn at random, or read from a file. Ends are (2, dof)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from etude.data.files.metadata import read_json
from etude.data.problems import counted
from etude.errors import ConfigError, DataError
from etude.families.planner import ik
from etude.families.planner.classical import rrt_connect
from etude.families.planner.geometry.checker import Checker
from etude.storage.settings import from_plain, to_plain

Goal = ArrayLike | Mapping[str, ArrayLike]

SEARCH_ITERATIONS = 20_000
"""For a search that need not succeed."""

_DRAWS = 256
_MOST_VAIN_ROUNDS = 400
_MOST_VAIN_SEARCHES = 40


@dataclass(frozen=True)
class Problem:
    """Float64. A joint that wraps starts within ±π here."""

    checker: Checker
    start: np.ndarray
    goals: np.ndarray
    """(n, dof), the nearest first. Any will do."""
    turns: np.ndarray
    """The whole turns that were taken off the start, in radians."""

    @classmethod
    def of(cls, checker: Checker, start: Any, goal: Any, rng: np.random.Generator) -> "Problem":
        start, wraps = _checked(checker, start, "start"), checker.scene.wraps
        turns = np.zeros_like(start)
        turns[wraps] = math.tau * np.round(start[wraps] / math.tau)
        start = start - turns
        if isinstance(goal, Mapping):
            if not checker.scene.robot.joints:
                raise ConfigError("A pose is a goal for an arm. Give a point mass its position.")
            pose = from_plain(ik.Pose, {key: _plain(value) for key, value in goal.items()}, "goal.")
            return cls(checker, start, ik.solutions(checker, pose, start, rng), turns)
        goals = np.tile(_checked(checker, goal, "goal"), (1 + len(wraps), 1))
        for row, joint in enumerate(wraps, 1):
            goals[:, joint] -= math.tau * round((goals[0, joint] - start[joint]) / math.tau)
            # The long way round, in case the short one is blocked.
            goals[row, joint] -= math.copysign(math.tau, goals[0, joint] - start[joint])
        return cls(checker, start, goals[np.linalg.norm(goals - start, axis=1).argsort()], turns)


def _plain(given: Any) -> Any:
    """Also of tensors that need gradients, or are bfloat16, or lie on a GPU."""
    return to_plain(given.tolist() if hasattr(given, "tolist") else given)


def _checked(checker: Checker, given: Any, name: str) -> np.ndarray:
    """Float64 (dof,). One that is out of range or collides is refused by name."""
    scene = checker.scene
    try:
        position = np.array(_plain(given), np.float64)
    except (TypeError, ValueError, RuntimeError):
        position = np.empty(0)
    if position.shape != (scene.dof,):
        raise ConfigError(
            f"The {name} must be {counted(scene.dof, 'number')}, for "
            f"{', '.join(scene.joint_names)}, not {given!s:.200}."
        )
    within = position.tolist()
    for joint, (low, high) in enumerate(zip(scene.lower, scene.upper, strict=True)):
        if joint in scene.wraps and abs(within[joint]) < 1e6:
            within[joint] = math.remainder(within[joint], math.tau)
        elif not low <= within[joint] <= high:
            raise ConfigError(
                f"The {name} is out of range: {scene.joint_names[joint]} is {within[joint]:.8g}, "
                f"and its limits are {low:g} and {high:g}. Choose another {name}."
            )
    if contact := checker.collision(within):
        raise ConfigError(f"The {name} collides in {scene.name}: {contact}. Choose another {name}.")
    return position


def draw_ends(checker: Checker, clearance: float, rng: np.random.Generator) -> np.ndarray:
    """A start and a goal that are clear of obstacles, and far enough apart."""
    scene, clear = checker.scene, np.empty((0, checker.scene.dof), np.float32)
    for _ in range(_MOST_VAIN_ROUNDS):
        q = rng.uniform(scene.lower, scene.upper, (_DRAWS, scene.dof)).astype(np.float32)
        clear = np.concatenate([clear[-1:], q[checker.keeps(q, clearance)]])
        apart = np.linalg.norm(np.diff(clear, axis=0), axis=1) > scene.end_distance
        if apart.any():
            return clear[apart.argmax() :][:2]
    contact = None if len(clear) else checker.collision(q[0])
    raise ConfigError(
        f"{scene.name} has next to no starts and goals that are {clearance:g} clear and "
        f"{scene.end_distance:g} apart.{f' In one pose, {contact}.' if contact else ''} Remove "
        "obstacles, or lower its `margin`, `problems.clearance` or `problems.distance`."
    )


def draw_problems(checker: Checker, count: int, seed: int) -> np.ndarray:
    """(count, 2, dof). Only those that RRT-Connect solves, since a random goal may be walled in."""
    rng, vain = np.random.default_rng([seed, 2**32]), 0
    found: list[np.ndarray] = []
    while len(found) < count:
        ends = draw_ends(checker, checker.scene.end_clearance, rng)
        solved = rrt_connect(checker, ends, rng, SEARCH_ITERATIONS) is not None
        found += [ends] if solved else []
        require_progress(checker, vain := 0 if solved else vain + 1)
    return np.stack(found)


def require_progress(checker: Checker, vain_searches: int) -> None:
    if vain_searches >= _MOST_VAIN_SEARCHES:
        raise ConfigError(
            f"No smooth path was found between random starts and goals in {checker.scene.name}. "
            "Widen its passages, or lower its `margin` or `problems.distance`."
        )


def read_problems(path: Path, checker: Checker) -> tuple[np.ndarray, list[bool | None]]:
    """A JSON list of problems, or such lists by scene; and which of them it marks `blocked`."""
    listed, name = read_json(path), checker.scene.name
    if isinstance(listed, dict):
        listed = listed.get(name, listed.get(name.removesuffix("-extra"), [listed]))
    if not (listed and isinstance(listed, list)) or not all(
        isinstance(item, dict) and {"start", "goal"} <= item.keys() for item in listed
    ):
        raise DataError(
            f'{path} must hold a list like [{{"start": [...], "goal": [...]}}], alone or under '
            f'the key "{name}".'
        )
    ends, rng = [], np.random.default_rng(0)
    for number, item in enumerate(listed, 1):
        try:
            problem = Problem.of(checker, item["start"], item["goal"], rng)
        except ConfigError as error:
            raise DataError(f"{path}, problem {number}: {error}") from None
        ends.append([problem.start, problem.goals[0]])
    marks = [mark if isinstance(mark := item.get("blocked"), bool) else None for item in listed]
    return np.array(ends, np.float32), marks
