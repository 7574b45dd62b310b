"""Where the episodes lie in arrays that hold them end to end."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from etude.data.episode import Column
from etude.data.keys import words
from etude.data.limits import MAX_STEPS
from etude.data.problems import Problem, counted
from etude.errors import DataError

_STILL_RUNS = 64
_INDEX_WORDS = ("id", "ids", "idx", "index")
_LAST_STEP_FLAGS = {
    *("done", "dones", "terminal", "terminals", "terminated", "terminations"),
    *("timeout", "timeouts", "truncated", "truncations", "last"),
}


def spans_from_ends(
    ends: np.ndarray, rows: int, name: str, problems: list[Problem]
) -> list[tuple[int, int]]:
    """Each episode's first row and length, from cumulative ends. Some lengths may be 0."""
    ends = ends.reshape(-1)
    is_whole = ends.dtype.kind in "iuf" and np.isfinite(ends).all() and not (ends % 1).any()
    lengths = np.diff(ends.astype(np.int64), prepend=0) if is_whole else np.array([-1])
    if (lengths < 0).any() or not lengths.any():
        raise DataError(f"{name} must hold rising row counts, one for each episode. Mend it.")
    if lengths.max() > MAX_STEPS:
        raise DataError(f"{name} gives an episode over the limit of {MAX_STEPS:,} steps. Mend it.")
    last, kept = int(ends[-1]), ends[ends <= rows].astype(np.int64).tolist()
    if not any(kept):
        raise DataError(
            f"{name} runs to row {last:,}, but the readable arrays have {counted(rows, 'row')}. "
            + (str(problems[0]) if problems else "Copy or record the data again.")
        )
    if last != rows:
        lost = counted(len(ends) - len(kept), "episode is", "episodes are")
        lost = lost if last > rows else "the rows after that are"
        message = f"{name} runs to row {last:,}, but the arrays to {rows:,}, so {lost} left out."
        remedy = "Correct it, or copy the data again."
        problems.append(Problem("error" if last > rows else "warning", message, remedy))
    if empty := int((lengths == 0).sum()):
        message = f"{name} gives no steps to {counted(empty, 'episode')}, left out for that."
        problems.append(Problem("warning", message, "Remove the repeated ends."))
    return [(first, stop - first) for first, stop in pairwise([0, *kept])]


def spans_from_boundaries(
    arrays: Mapping[str, Column], rows: int, origin: str, problems: list[Problem]
) -> list[tuple[int, int]] | None:
    """The same, from an array such as `episode_ends` or `dones`. None if no array divides them."""
    last_steps = np.zeros(rows, bool)
    for key, array in arrays.items():
        is_flat = np.prod(array.shape) == len(array) <= rows and array.dtype.kind in "buif"
        if not is_flat or not words(key):
            continue
        *before, word = words(key)
        of_episodes = not before or {"episode", "episodes", "ep", "traj"} & {*before}
        if len(array) < rows:
            # The imitation library lists where to split, and keeps each last observation.
            if key == "indices" and rows + len(array) + 1 in map(len, arrays.values()):
                return spans_from_ends(np.append(array[:], rows), rows, origin, problems)
            if of_episodes and word in ("ends", "starts", "lengths", "lens", "len"):
                values = array[:].reshape(-1)
                ends = {"ends": values, "starts": np.append(values[1:], rows)}
                name = f"{key} in {origin}"
                return spans_from_ends(ends.get(word, values.cumsum()), rows, name, problems)
        elif word in _LAST_STEP_FLAGS or (word == "ends" and of_episodes):
            last_steps |= _last_steps(array[:].reshape(-1) != 0)
        elif word == "first" or (word == "starts" and of_episodes):
            last_steps[:-1] |= array[1:].reshape(-1) != 0
        elif word == "episode" or (before and of_episodes and word in _INDEX_WORDS):
            last_steps[:-1] |= np.diff(array[:].reshape(-1)) != 0
    if not last_steps[:-1].any():
        return None
    return spans_from_ends(np.append(np.flatnonzero(last_steps[:-1]) + 1, rows), rows, origin, [])


def _last_steps(flags: np.ndarray) -> np.ndarray:
    """Some simulators keep the flag up from the moment of success. Then none stands alone."""
    before, after = np.append(False, flags[:-1]), np.append(flags[1:], False)
    return flags if (flags & ~before & ~after).any() else flags & ~after


def still_runs(count: int) -> list[tuple[int, int]]:
    """Unrelated images in enough runs that a split by episode can hold some out."""
    size = -(-count // _STILL_RUNS)
    return [(first, min(size, count - first)) for first in range(0, count, size)]
