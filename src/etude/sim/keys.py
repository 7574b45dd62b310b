"""Finding a model's cameras and state among the keys of an observation or a data set."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from etude.data.episode import Column
from etude.data.keys import Selection, is_camera
from etude.errors import DataError

log = logging.getLogger(__name__)

_GROUPS = re.compile(r"((observations?|obs|images?|pixels)\.)*")
"""What a key may start with, without saying which camera or sensor it is."""


@dataclass(frozen=True)
class KeyMap:
    """A model's keys. They are matched by name, and never by position.

    `observation.images.top`, `top`, `images/top` and `pixels.top` are one name.
    """

    cameras: Collection[str]
    state: Mapping[str, int]
    """The width of each key."""
    rename: Mapping[str, str] = field(default_factory=dict)
    """What the training files called a key, and what the model does. Either is found."""

    def find(self, key: str, known: Collection[str]) -> Selection | None:
        """By name alone."""
        return next(self._named(key, known, {}), None)

    def match(
        self,
        columns: Mapping[str, Column],
        source: str,
        remedy: str,
        aliases: Mapping[str, str] | None = None,
        by_shape: Collection[str] = (),
    ) -> dict[str, Selection]:
        """Where each key is among arrays over steps.

        Args:
            source: What holds them, for messages.
            remedy: The sentence that ends a refusal. `{key}` stands for the model's key.
            aliases: Other names of the columns, such as `agent_pos` for `state[0:2]`.
            by_shape: The columns that may stand in for a key of another name, if nothing else has
                that shape on either side.
        """
        found: dict[str, Selection] = {}
        widths = dict.fromkeys(self.cameras) | dict(self.state)
        for key, width in widths.items():
            named = self._named(key, columns, aliases or {})
            chosen = next((s for s in named if _width(s.take(columns)) == width), None)
            alike = [name for name in by_shape if _width(columns[name]) == width]
            if chosen is None and len(alike) == list(widths.values()).count(width) == 1:
                chosen = Selection.parse(alike[0], columns)
                _announce(f"Taking {alike[0]} of {source} for the model's {key}.")
            if chosen is None or chosen in found.values():
                wanted = f"camera {key}" if width is None else f"state {key} ({width} numbers)"
                has = ", ".join(f"{name} {value.shape[1:]}" for name, value in columns.items())
                raise DataError(
                    f"The model needs the {wanted}, but {source} has {has:.600}. "
                    + remedy.replace("{key}", key)
                )
            found[key] = chosen
        return found

    def _named(
        self, key: str, known: Collection[str], aliases: Mapping[str, str]
    ) -> Iterator[Selection]:
        names = [key, *(old for old, new in self.rename.items() if new == key)]
        others = [*self.cameras, *self.state]

        def only(name: str, among: Collection[str]) -> str | None:
            if name in among:
                return name
            same = [each for each in among if _is_same_name(name, each)]
            # `image` could be `left.image` or `right.image`, on either side.
            rivals = [o for o in others if same and o != key and _is_same_name(o, same[0])]
            return same[0] if len(same) == 1 and not rivals else None

        aliased = [aliases[alias] for name in names if (alias := only(name, aliases))]
        for name in [*names, *aliased]:
            if selection := _selection(name, lambda part: only(part, known)):
                yield selection


def take(sources: Mapping[str, Selection], step: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One step's values under the model's keys, given what `KeyMap.match` returned."""
    columns = as_columns(step)
    return {key: selection.take(columns)[0] for key, selection in sources.items()}


def as_columns(step: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key: value[None] for key, value in step.items()}


def _selection(text: str, resolve: Callable[[str], str | None]) -> Selection | None:
    """A whole key, or dimensions of several, as in `arm+gripper[0]`."""
    if whole := resolve(text):
        return Selection(((whole, slice(None)),))
    names = [re.sub(r"\[[-\d\s:]*\]$", "", part.strip()) for part in text.split("+")]
    if not all(keys := [resolve(name) or "" for name in names]):
        return None
    slices = [chosen for _, chosen in Selection.parse(text, names).parts]
    return Selection(tuple(zip(keys, slices, strict=True)))


def _is_same_name(*names: str) -> bool:
    short, long = sorted((name.replace("/", ".") for name in names), key=len)
    is_ending = long.endswith(f".{short}") and not long.startswith("next")
    return is_ending or _GROUPS.sub("", short, count=1) == _GROUPS.sub("", long, count=1)


def _width(column: Column) -> int | None:
    """None for a camera."""
    shape = column.shape[1:]
    return None if is_camera("", shape, column.dtype) else int(np.prod(shape))


@cache
def _announce(message: str) -> None:
    log.info(message)
