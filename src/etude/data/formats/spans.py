"""Where the episodes lie in arrays that hold them end to end."""

from itertools import pairwise

import numpy as np

from etude.data.episode import Problem
from etude.data.limits import MAX_STEPS
from etude.errors import DataError

_STILL_RUNS = 64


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
            f"{name} runs to row {last:,}, but the readable arrays have {rows:,} rows. "
            + (str(problems[0]) if problems else "Copy or record the data again.")
        )
    if last != rows:
        lost = f"{len(ends) - len(kept)} episodes" if last > rows else "the rows after that"
        message = f"{name} runs to row {last:,}, but there are {rows:,}, so {lost} are left out."
        severity = "error" if last > rows else "warning"
        problems.append(Problem(severity, message, "Correct it, or copy the data again."))  # type: ignore[arg-type]
    if empty := int((lengths == 0).sum()):
        message = f"{name} gives {empty} episodes no steps, and they are left out."
        problems.append(Problem("warning", message, "Remove the repeated ends."))
    return [(first, stop - first) for first, stop in pairwise([0, *kept])]


def still_runs(count: int) -> list[tuple[int, int]]:
    """Unrelated pictures in enough runs that a split by episode can hold some out."""
    size = -(-count // _STILL_RUNS)
    return [(first, min(size, count - first)) for first in range(0, count, size)]
