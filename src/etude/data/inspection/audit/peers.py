"""What is usual for an episode, judged by the others of its task."""

from collections.abc import Sequence

import numpy as np

FEWEST_PEERS = 5
_MAD_TO_SIGMA = 1.4826


class Peers:
    """Medians and median deviations, which hold while under half of the episodes are faulty."""

    def __init__(self, tasks: Sequence[str]) -> None:
        numbers = np.unique(np.array(tasks, object), return_inverse=True)[1]
        self.groups = np.split(
            np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1]
        )

    def centre(self, values: np.ndarray) -> np.ndarray:
        """The usual value for each episode, from a value for each: (episodes, ...)."""
        overall = np.median(values, axis=0)
        centres = np.broadcast_to(overall, values.shape).copy()
        for group in self.groups:
            own = values[group]
            if len(group) >= FEWEST_PEERS:
                centres[group] = np.median(own, axis=0)
            elif len(group) > 1:  # Too few for a median, but what they all share is no fault.
                centres[group] = np.clip(overall, own.min(0), own.max(0))
        return centres

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A robust standard deviation about `centre`, widened where it rests on few episodes."""
        deviations = np.abs(values - self.centre(values))
        pooled = np.median(deviations, axis=0) * (1 + 4 / len(values))
        spreads = np.broadcast_to(pooled, values.shape).copy()
        for group in self.groups:
            if len(group) >= FEWEST_PEERS:
                own = np.median(deviations[group], axis=0) * (1 + 4 / len(group))
                spreads[group] = np.maximum(own, pooled)
        rare = [index for group in self.groups if len(group) < FEWEST_PEERS for index in group]
        if rare:
            between_tasks = np.median(np.abs(values - np.median(values, axis=0)), axis=0)
            spreads[rare] = np.maximum(between_tasks, pooled)
        return _MAD_TO_SIGMA * spreads

    def excess(
        self, values: np.ndarray, sigmas: np.ndarray | float, least: np.ndarray | float
    ) -> np.ndarray:
        """How far each value is from the usual, signed, as a share of what is allowed.

        Allowed are `sigmas` spreads, and `least` even if all the other episodes agree exactly.
        """
        allowed = np.maximum(sigmas * self.spread(values), least)
        return (values - self.centre(values)) / np.maximum(allowed, 1e-12)
