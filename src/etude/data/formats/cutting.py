"""Cutting whole arrays into episodes: clips (N, T, ...), flat rows, or unrelated images."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from etude.data.columns import Columns, LazyColumn, Rows
from etude.data.episode import Column, Episode, as_text, spread
from etude.data.files.metadata import read_json
from etude.data.files.npy import pickle_refusal
from etude.data.formats.spans import spans_from_boundaries, still_runs
from etude.data.keys import (
    INSTRUCTION_KEYS,
    SUCCESS_KEYS,
    as_success,
    find_action,
    find_state,
    is_camera,
    words,
)
from etude.data.problems import Problem
from etude.data.read_config import ReadConfig
from etude.errors import DataError
from etude.storage.checksums import digest

EPISODE_TAG = re.compile(
    r"(?<![a-z])(?:(?:episode|ep|traj|trajectory|demo|rollout|clip|seq|part|shard)[-_ ]?)\d+"
    r"|(?<![a-z])(?:train|valid|validation|val|test)(?![a-z])"
    r"|(?<![a-z\d])(?<!cam_)(?<!camera_)\d+|(?<=[a-z])(?<!cam)(?<!camera)\d+$",
    re.IGNORECASE,
)
"""In the name of a file or an array, says which episodes it holds. The rest says which key."""
_OVERLAP_GROUPS = 20
_NOT_OVER_STEPS = {"episode", "ep", "ends", "indices", "success", *INSTRUCTION_KEYS}


def split_tag(name: str) -> tuple[str, str]:
    """`3` and `actions`, of `actions_3`."""
    key = re.sub(r"[-_. ]{2,}", "_", EPISODE_TAG.sub("", name)).strip("-_. ")
    return "_".join(EPISODE_TAG.findall(name)), key


class Array(Column, Protocol):
    @property
    def name(self) -> str:
        """For messages."""

    def take(self, index: Any) -> np.ndarray:
        """Read only what numbers and slices along any of the axes select."""


class _Clip(LazyColumn):
    def __init__(self, array: Array, index: int, length: int) -> None:
        self.array, self.index = array, index
        self.shape, self.dtype = (length, *array.shape[2:]), array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array.take((self.index, slice(start, stop)))


@dataclass(frozen=True)
class Bundle:
    """A ref is (episode number, first row or None for a clip, length)."""

    arrays: Mapping[str, Any]
    longer: frozenset[str] = frozenset()
    """Flat keys with one more row in each episode."""

    def names(self, ref: tuple[int, int | None, int]) -> Sequence[str]:
        return list(self.arrays)

    def column(self, ref: tuple[int, int | None, int], key: str) -> Column:
        number, first, length = ref
        if first is None:
            return _Clip(self.arrays[key], number, length)
        return Rows(self.arrays[key], first + number * (key in self.longer), length)


class Cutter:
    """Divides each bundle of arrays into episodes.

    Args:
        alone: Whether there is only one bundle, whose name the ids then need not carry.
    """

    def __init__(self, origin: str, options: ReadConfig, alone: bool) -> None:
        self.origin, self.options, self.alone, self.stills = origin, options, alone, False
        self.action = ""
        """Where no name tells which key it is."""
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.annotations: list[Any] = []
        """What is read besides the arrays, such as a side-car's task. It joins the fingerprint."""
        self._read_json = cache(read_json)

    def described(self, path: Path) -> dict[str, Any]:
        """What the JSON side-cars of an episode's file say of it."""
        facts: dict[str, Any] = {}
        for name in ("metadata", "meta", "info", path.stem):
            file = path.with_name(f"{name}.json")
            if file.is_file() and isinstance(values := self._read_json(file), dict):
                facts |= {key: values[key] for key in INSTRUCTION_KEYS if key in values}
                # A file that numbered episodes share cannot tell each one's outcome.
                if "success" in values and (name == path.stem or not split_tag(path.stem)[0]):
                    facts["success"] = values["success"]
        return facts

    def fingerprint(self, of_files: str) -> str:
        return digest(of_files, self.annotations) if self.annotations else of_files

    def cut(self, name: str, arrays: Mapping[str, Array], facts: dict[str, Any]) -> list[Episode]:
        """`facts` describe the bundle as a whole."""
        plain = {key: array for key, array in arrays.items() if not array.dtype.hasobject}
        for key in arrays.keys() - plain.keys():
            if not plain or {"obs", "observations", "act", "action", "actions"} & {*words(key)}:
                raise DataError(pickle_refusal(arrays[key].name))
            self.notes.append(f"{key} holds Python objects, which are never unpickled.")
        stepped = {key: array for key, array in plain.items() if array.shape and array.shape[0]}
        if not stepped:
            raise DataError(f"{name} holds no steps. Remove it.")
        main = max(stepped, key=lambda key: np.prod(stepped[key].shape, dtype=float))
        action = self._action(stepped, main)
        are_clips = _are_clips(main, stepped[main], stepped[action] if action else None)
        cut = self._clips if are_clips else self._flat
        episodes = list(cut(name, stepped, main, action))
        task = next((str(a.take(()).item()) for k, a in plain.items() if _is_task(k, a, "U")), "")
        return self._annotated(episodes, plain, facts, task)

    def _annotated(
        self, episodes: list[Episode], arrays: Mapping[str, Array], facts: dict[str, Any], task: str
    ) -> list[Episode]:
        texts = [as_text(facts.get(key)) for key in INSTRUCTION_KEYS]
        texts += [as_text(a.take(()).item()) for k, a in arrays.items() if _is_task(k, a, "S")]
        told = task or next(filter(None, texts), "")
        key = next((key for key in SUCCESS_KEYS if key in arrays), "")
        outcomes = [None if episodes[1:] else as_success(facts.get("success"))] * len(episodes)
        if key and np.prod(arrays[key].shape) == len(episodes):
            outcomes = list(map(as_success, arrays[key].take(()).reshape(-1)))
        if (is_marked := bool({*outcomes} - {None})) or told != task:
            self.annotations.append((told, outcomes))
        if key and not is_marked:
            outcomes = [as_success(each[key][:]) if key in each else None for each in episodes]
        return [replace(e, task=told, success=s) for e, s in zip(episodes, outcomes, strict=True)]

    def _action(self, arrays: Mapping[str, Array], main: str) -> str | None:
        # Whether the arrays are flat is not known yet, so any number of axes may be actions.
        vectors = {key: np.empty((0, 1)) for key, array in arrays.items() if len(array.shape) < 4}
        if self.options.action and self.options.action in arrays:
            return self.options.action
        action = (find_action(vectors) or "").partition("+")[0] or None
        is_pair = len(arrays) == 2 and len(arrays[main].shape) == 5 and not find_state(vectors)
        if action is None and is_pair:
            steps = arrays[main].shape[1]
            fits = (k for k in vectors if arrays[k].shape[1:2] in ((steps,), (steps - 1,)))
            if action := next(fits, None):
                self.notes.append(f"{action} is taken for the actions, as the only other array.")
                self.action = action
        return action

    def _clips(
        self, name: str, arrays: Mapping[str, Array], main: str, action: str | None
    ) -> Iterator[Episode]:
        count, length = arrays[main].shape[:2]
        if action and arrays[action].shape[:2] == (count, length - 1):
            length -= 1
        kept = self._agreeing(arrays, {(count, length), (count, length + 1)}, main, action)
        bundle, size = Bundle(kept), -(-count // _OVERLAP_GROUPS)
        if overlap := _clips_overlap(arrays[main]):
            message = f"The clips in {arrays[main].name} overlap, so a split by clip would leak."
            remedy = "Runs of clips are held out together. For no leak at all, use --val-data."
            self.problems.append(Problem("warning", message, remedy))
        for i in range(count if length else 0):
            group = self._id(name, i // size) if overlap else None
            columns = Columns(bundle, (i, None, length))
            yield Episode(self._id(name, i), length, columns, group=group)

    def _flat(
        self, name: str, arrays: Mapping[str, Array], main: str, action: str | None
    ) -> Iterator[Episode]:
        rows = len(arrays[action or main])
        spans = spans_from_boundaries(arrays, rows, self.origin, self.problems)
        count = len(spans or [0])
        kept = self._agreeing(arrays, {(rows,), (rows + 1,), (rows + count,)}, main, action)
        longer = frozenset(key for key, array in kept.items() if len(array) == rows + count)
        if spans is None and self.options.stills is not False:
            self.stills = self.options.stills or (self.alone and not action)
            spans = still_runs(rows) if self.stills else None
        bundle = Bundle(kept, longer)
        for i, (first, length) in enumerate(spans or [(0, rows)]):
            label = self._id(name, i) if spans or name == "." else name
            if length:
                yield Episode(label, length, Columns(bundle, (i, first, length)))

    def _agreeing(
        self, arrays: Mapping[str, Array], leads: set, main: str, action: str | None
    ) -> Mapping[str, Array]:
        shortest = min(leads)
        kept = {k: array for k, array in arrays.items() if array.shape[: len(shortest)] in leads}
        if action and not {main, action} <= kept.keys():
            raise DataError(
                f"{arrays[main].name} has shape {arrays[main].shape}, but {arrays[action].name} "
                f"has shape {arrays[action].shape}. Their leading axes must agree, or have one "
                "more observation than actions."
            )
        if arrays[main].shape[: len(shortest)] != shortest:
            self.notes.append("Each episode's last observation has no action, and is left out.")
        if others := [k for k in arrays if k not in kept and not _NOT_OVER_STEPS & {*words(k)}]:
            self.notes.append(f"Left out, as they do not run over the steps: {', '.join(others)}.")
        return kept

    def _id(self, name: str, number: int) -> str:
        return str(number) if self.alone else f"{name}#{number}"


def _are_clips(key: str, main: Array, actions: Array | None) -> bool:
    if len(main.shape) != 3 and len(main.shape) != 4:
        return len(main.shape) > 4
    as_frames, as_clips = (is_camera(key, main.shape[axes:], main.dtype) for axes in (1, 2))
    if as_frames and not as_clips:
        return False
    if actions is None or len(actions.shape) < 2:
        return len(main.shape) == 4 and main.shape[1] > 4
    is_per_step = len(actions.shape) == 3 or actions.dtype.kind in "iu" or len(main.shape) == 4
    return is_per_step and main.shape[1] - actions.shape[1] in (0, 1) and main.shape[1] > 4


def _is_task(key: str, array: Array, kind: str) -> bool:
    named = {"task", "instruction", "language", "prompt"} & {*words(key)}
    return bool(named) and array.dtype.kind == kind and np.prod(array.shape) == 1


def _clips_overlap(array: Array) -> bool:
    """Whether most clips start on a frame from the midst of the one before."""
    pairs, repeats = spread(len(array) - 1, 8), 0
    for i in pairs:
        following = array.take((i + 1, 0))
        same = [np.array_equal(frame, following) for frame in array.take((i, slice(256)))]
        repeats += any(same) and not same[0]
    return repeats * 2 > len(pairs)
