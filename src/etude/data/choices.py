"""Applying a `ReadConfig` to what a reader found, in the same way for every format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from etude.data.columns import Cast, Picked, Unreadable
from etude.data.episode import Column, Dataset, Episode, Mapped, spread, typical_columns
from etude.data.keys import Selection, full_name
from etude.data.parts import are_rivals, other_parts
from etude.data.pixels import Camera, PixelFormat, judge_pixels
from etude.data.problems import Problem
from etude.data.read_config import ReadConfig
from etude.errors import ConfigError, DataError, suggest


@dataclass(frozen=True)
class View:
    """Presents stored columns under other names, or converted."""

    selections: Mapping[str, Selection] = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()
    converters: Mapping[str, Callable[[Column], Column]] = field(default_factory=dict)

    def over(self, dataset: Dataset, **changes: Any) -> Dataset:
        dataset = replace(dataset, **changes)
        names = {key: own for key, own in dataset.names.items() if key not in self.hidden}
        names |= {key: part.names(dataset.names) for key, part in self.selections.items()}
        change = partial(self._present, action_key=dataset.action_key)
        return replace(
            dataset,
            episodes=Mapped(dataset.episodes, change),
            names={key: own for key, own in names.items() if own},
        )

    def _present(self, episode: Episode, action_key: str | None) -> Episode:
        changed = self.selections or self.converters
        columns = _Presented(self, episode.columns) if changed else episode.columns
        task_key = episode.task_key
        if task_key in self.hidden:
            task_key = next(new for new, part in self.selections.items() if task_key in part.keys)
        return replace(episode, columns=columns, action_key=action_key, task_key=task_key)


@dataclass(frozen=True, eq=False)
class _Presented(Mapping[str, Column]):
    view: View
    stored: Mapping[str, Column]

    def __getitem__(self, key: str) -> Column:
        if key not in self:
            raise KeyError(key)
        selections, converters = self.view.selections, self.view.converters
        column = selections[key].take(self.stored) if self._is_added(key) else self.stored[key]
        return converters[key](column) if key in converters else column

    def __contains__(self, key: Any) -> bool:
        return self._is_added(key) or (key not in self.view.hidden and key in self.stored)

    def __iter__(self) -> Iterator[str]:
        added = dict.fromkeys(filter(self._is_added, self.view.selections))
        yield from (key for key in self.stored if key not in self.view.hidden and key not in added)
        yield from added

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _is_added(self, key: str) -> bool:
        selection = self.view.selections.get(key)
        return selection is not None and all(part in self.stored for part in selection.keys)


def apply_choices(dataset: Dataset, options: ReadConfig) -> Dataset:
    if dataset.episodes:
        dataset = _with_all_parts(_renamed(dataset, options.rename), options)
        dataset = _converted(_selected(dataset, options), options)
    return replace(dataset, fps=options.fps or dataset.fps, flip=options.flip or dataset.flip)


def all_keys(dataset: Dataset) -> list[str]:
    """The keys of a spread of episodes, since one episode may lack some."""
    return list({key: None for i in spread(len(dataset), 64) for key in dataset[i].columns})


def _renamed(dataset: Dataset, rename: Mapping[str, str]) -> Dataset:
    if not rename:
        return dataset
    known, notes = all_keys(dataset), list(dataset.notes)
    selections: dict[str, Selection] = {}
    for old, new in rename.items():
        try:
            selection = Selection.parse(old, known)
        except DataError as error:
            # One mapping serves all the data sets of a mixture, so each lacks some of its keys.
            notes.append(f"Nothing was renamed to {new}. {error}")
            continue
        if new in selections or (new in known and new not in {*rename, *selection.keys}):
            raise ConfigError(f"--read.rename would give {dataset.source} two keys called {new}.")
        selections[new] = selection
    names = {part.keys[0]: new for new, part in selections.items() if part.is_whole_key}
    action = dataset.action_key
    if action is not None and action not in known:
        action = rename.get(action) or "+".join(names.get(key, key) for key in action.split("+"))
    return View(selections, hidden=frozenset(names)).over(
        dataset,
        cameras=[names.get(key, key) for key in dataset.cameras],
        state_keys=[names.get(key, key) for key in dataset.state_keys],
        action_key=action and names.get(action, action),
        problems=[replace(p, key=p.key and names.get(p.key, p.key)) for p in dataset.problems],
        notes=notes,
    )


def _with_all_parts(dataset: Dataset, options: ReadConfig) -> Dataset:
    """The default action and state, with every part of the robot and no rival spaces."""
    known, action, state = all_keys(dataset), dataset.action_key, dataset.state_keys
    problems = list(dataset.problems)
    if action and not options.action:
        if are_rivals(spaces := action.split("+")):
            message = f"{dataset.source} has several action spaces: {', '.join(spaces)}."
            remedy = "Choose one with --read.action, joining its parts as in 'ARM+GRIPPER'."
            action, problems = None, [*problems, Problem("error", message, remedy, "action")]
        else:
            action = "+".join([action, *other_parts(dataset, action, known)])
    if len(state) == 1 and not options.state:
        state = [*state, *other_parts(dataset, state[0], known)]
    return replace(dataset, action_key=action, state_keys=state, problems=problems)


def _selected(dataset: Dataset, options: ReadConfig) -> Dataset:
    known = dict.fromkeys(all_keys(dataset))
    cameras = [full_name(camera, known) for camera in options.cameras]
    for camera in cameras:
        if camera not in known:
            reasons = (p for p in dataset.problems if p.key == full_name(camera, [p.key or ""]))
            hint = next(reasons, None) or suggest(camera, dataset.cameras or known)
            raise ConfigError(f"{dataset.source} has no camera {camera}. {hint}")
    state = [full_name(key, known) for key in options.state] or dataset.state_keys
    action = full_name(options.action, known) if options.action else dataset.action_key
    example = typical_columns(dataset, 64)
    selections = {}
    for key in [*state, *filter(None, [action])]:
        try:
            selection = Selection.parse(key, known)
        except DataError as error:
            raise ConfigError(f"{dataset.source}: {error}") from None
        if key not in known:
            selections[key] = selection
        if all(part in example for part in selection.keys):
            column = selection.take(example)
            if column.dtype.kind not in "buif" or 0 in column.shape[1:]:
                raise ConfigError(f"{dataset.source}: {key} holds no numbers. Choose another key.")
    if action in state and options.action_offset:  # The state must not move with it.
        selections[f"{action} (offset)"] = Selection.parse(action, known)
        action = f"{action} (offset)"
    return View(selections).over(
        dataset, cameras=cameras or dataset.cameras, state_keys=state, action_key=action
    )


def _converted(dataset: Dataset, options: ReadConfig) -> Dataset:
    converters: dict[str, Callable[[Column], Column]] = {}
    notes, problems = list(dataset.notes), list(dataset.problems)
    sample = [dataset[i] for i in spread(len(dataset), 64)]
    for key in dataset.cameras:
        holders: Sequence[Episode] = [e for e in sample if key in e] or dataset.episodes
        columns = [episode[key] for episode in holders if key in episode]
        if not columns:
            continue
        pixels = judge_pixels(key, columns, options)
        stored_as = {(column.dtype, column.shape[1:]) for column in columns}
        is_plain = stored_as == {(np.dtype(np.uint8), (*pixels.size, 3))} and not pixels.describe()
        if not (is_plain and dataset.stills):
            converters[key] = _AsCamera(pixels, dataset.stills)
        if changes := pixels.describe():
            notes.append(f"{key} is read {changes}.")
        elif columns[0].dtype != np.uint8:
            notes.append(f"{key} holds {columns[0].dtype} pixels, taken as 0..255.")
        if len({shape for _, shape in stored_as}) > 1 and not dataset.stills:
            problems.append(mixed_sizes(key, pixels.size))
    if dataset.action_key and (options.action_offset or options.discrete_actions is not None):
        converters[dataset.action_key] = _AsActions(options.action_offset, options.discrete_actions)
    dataset = replace(dataset, notes=notes, problems=problems)
    return View(converters=converters).over(dataset) if converters else dataset


def mixed_sizes(key: str, size: tuple[int, int]) -> Problem:
    return Problem(
        "warning",
        f"The frames of {key} differ in size, and are all resized to {size[0]}×{size[1]}.",
        "Crop them to one shape if their proportions matter.",
        key=key,
    )


@dataclass(frozen=True)
class _AsCamera:
    pixels: PixelFormat
    stills: bool

    def __call__(self, stored: Column) -> Column:
        plain = stored.dtype == np.uint8 and stored.shape[1:] == (*self.pixels.size, 3)
        if (plain and not self.pixels.describe()) or isinstance(stored, Unreadable):
            return stored
        return Camera(stored, self.pixels, self.stills)


@dataclass(frozen=True)
class _AsActions:
    offset: int
    discrete: bool | None

    def __call__(self, column: Column) -> Column:
        if self.offset:
            column = Picked(column, (np.arange(len(column)) + self.offset).clip(0, len(column) - 1))
        if self.discrete and np.prod(column.shape[1:]) > 1:
            raise DataError(
                f"--read.discrete-actions needs one number a step, not {column.shape[1:]}. "
                "Choose a dimension, as in --read.action 'action[0]'."
            )
        if self.discrete is None:
            return column
        return Cast(column, np.int64 if self.discrete else np.float32)
