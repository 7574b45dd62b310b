"""The one model that every format is read into."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Protocol, overload

import numpy as np

from etude.data.files.contents import Files
from etude.data.problems import Problem
from etude.errors import DataError, suggest


class Column(Protocol):
    """One key of one episode: an array over steps that is read when it is indexed."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, steps: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Episode:
    """Named arrays over the same steps. Cameras are uint8 RGB, (time, height, width, 3)."""

    id: str
    length: int
    columns: Mapping[str, Column] = field(repr=False)
    task: str = ""
    """The instruction at the first step."""
    action_key: str | None = None
    success: bool | None = None
    group: str | None = None
    """Shared by episodes that have frames in common, and so must not be split apart."""
    task_key: str | None = None
    """The column of instructions, only if they change within the episode."""

    def __len__(self) -> int:
        return self.length

    def __contains__(self, key: str) -> bool:
        return key in self.columns

    def __getitem__(self, key: str) -> Column:
        if key not in self.columns:
            raise DataError(f"Episode {self.id} has no key {key!r}. {suggest(key, self.columns)}")
        return self.columns[key]

    def keys(self) -> list[str]:
        return list(self.columns)

    @property
    def tasks(self) -> np.ndarray:
        """The instruction at each step, (time,) of str. A blank step keeps the one before it."""
        if self.task_key is None:
            return np.full(len(self), self.task, object)
        texts = map(as_text, self[self.task_key][:].reshape(-1))
        filled = accumulate(texts, lambda before, text: text or before, initial=self.task)
        return np.array(list(filled)[1:], object)

    @property
    def actions(self) -> np.ndarray:
        """Float32 (time, width), or int64 (time,) for discrete actions."""
        if self.action_key is None:
            raise DataError(f"Episode {self.id} has no actions.")
        values = np.asarray(self[self.action_key][:])
        if values.dtype.kind in "iub" and values.size == len(values):
            return values.reshape(-1).astype(np.int64)
        return values.reshape(len(values), -1).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Dataset(Sequence[Episode]):
    """A sequence of episodes, read in place. It pickles without any open file."""

    source: str
    """The path or URL that it was opened from."""
    format: str
    episodes: Sequence[Episode] = field(repr=False)
    cameras: list[str]
    state_keys: list[str] = field(default_factory=list)
    action_key: str | None = None
    fps: float | None = None
    """Steps per second, where the format stores it."""
    fingerprint: str
    """Changes with the content and with how it is read, but not when the folder moves."""
    files: Files = field(default_factory=Files, repr=False)
    """Their stamp keys the cache."""
    names: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """For each key whose files name its dimensions, one name a dimension."""
    stills: bool = False
    """Whether the steps are unrelated images, which an episode only groups for reading."""
    flip: str = "none"
    """How frames are mirrored as they are read. The same camera, live, needs the same."""
    masks: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """The data set's own named lists of episode ids, such as robomimic's `train`."""
    stated: dict[str, dict[str, list[float]]] = field(default_factory=dict, repr=False)
    """Statistics that came with the data, by key and name. They are checked, but never used."""
    problems: list[Problem] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list, repr=False)
    """What was chosen where the files left a choice, a sentence each."""

    @property
    def state_widths(self) -> dict[str, int]:
        return {key: int(np.prod(self[0][key].shape[1:])) for key in self.state_keys}

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self.episodes)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | Sequence[Episode]:
        return self.episodes[index]


@dataclass(frozen=True, eq=False)
class Mapped(Sequence[Episode]):
    """Episodes that are made as they are asked for, since a reader may not hold them all."""

    sources: Any
    """A sequence: of other episodes, or of indices."""
    make: Callable[[Any], Episode]

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.make, self.sources)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.sources[index]
        return Mapped(chosen, self.make) if isinstance(index, slice) else self.make(chosen)


def as_text(value: Any) -> str:
    """Stored strings or bytes as one string. Anything else is empty."""
    if isinstance(value, list | np.ndarray):
        return " ".join(map(as_text, np.ravel(np.asarray(value, object))))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, str) else ""


def spread(count: int, most: int) -> list[int]:
    """At most `most` indices below `count`, evenly spaced and including both ends.

    This is for looking at data, whose faults gather at its ends. Validation has its own, which
    takes the middles of equal shares, since the ends would bias a mean. Neither can stand in for
    the other: fingerprints depend on this one, and stored runs' scores on that.
    """
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def typical_columns(episodes: Sequence[Episode], most: int = 8) -> Mapping[str, Column]:
    """The fullest columns among a spread of episodes, since any one may lack some keys."""
    return max((episodes[i].columns for i in spread(len(episodes), most)), key=len, default={})
