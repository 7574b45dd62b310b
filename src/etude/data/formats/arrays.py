"""Paired arrays: clips (N, T, ...), flat rows with episode ends, or files for each episode."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from etude.data.columns import Columns, LazyColumn, Rows
from etude.data.episode import Column, Dataset, Episode, Problem
from etude.data.files.images import IMAGE_SUFFIXES
from etude.data.files.npy import (
    ARRAY_SUFFIXES,
    NPY_MAGIC,
    StoredArray,
    loaded_arrays,
    open_arrays,
    pickle_refusal,
)
from etude.data.files.paths import entries, fingerprint_files, first_bytes, walk
from etude.data.files.video import VIDEO_SUFFIXES
from etude.data.formats.spans import spans_from_ends, still_runs
from etude.data.keys import find_action, find_cameras, find_state, is_camera, words
from etude.data.pixels import spread
from etude.data.read_config import ReadConfig
from etude.data.survey import DROP_REMEDY
from etude.errors import DataError

# In a file's name, these say which episodes it holds. The rest says which key.
_EPISODE_MARK = re.compile(
    r"(?<![a-z])(?:(?:episode|ep|traj|trajectory|demo|rollout|clip|seq|part|shard)[-_ ]?)\d+"
    r"|(?<![a-z])(?:train|valid|validation|val|test)(?![a-z])"
    r"|(?<![a-z\d])(?<!cam_)(?<!camera_)\d+|(?<=[a-z])(?<!cam)(?<!camera)\d+$",
    re.IGNORECASE,
)
_LAST_STEP_FLAGS = {
    *("done", "dones", "terminal", "terminals", "terminated", "terminations"),
    *("timeout", "timeouts", "truncated", "truncations", "last"),
}
_OVERLAP_GROUPS = 20


def detect(source: str) -> bool:
    path = Path(source)
    if not path.is_dir():
        return path.suffix.lower() in ARRAY_SUFFIXES or first_bytes(path).startswith(NPY_MAGIC)
    files = list(islice(filter(_is_array_file, walk(path)), 8))
    if not files or any(map(_holds_frames, files)):
        return bool(files)
    # Arrays without frames that lie beside pictures are those pictures' side-cars.
    return not any(file.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES for file in walk(path))


def read(source: str, options: ReadConfig) -> Dataset:
    path = Path(source)
    root = path if path.is_dir() else path.parent
    bundles = _bundles(root, _files(path))
    if not path.is_dir():
        bundles = {name: files for name, files in bundles.items() if path in files.values()}
    loaded, cutter = loaded_arrays(), _Cutter(options, alone=len(bundles) == 1)
    episodes: list[Episode] = []
    for name, files in bundles.items():
        try:
            arrays = {
                member or key: array
                for key, file in files.items()
                for member, array in open_arrays(file, loaded).items()
            }
            episodes += cutter.cut(name, arrays)
        except DataError as error:
            if len(bundles) == 1:
                raise
            cutter.problems.append(Problem("error", str(error), DROP_REMEDY, episode=name))
    columns = max((episodes[i].columns for i in spread(len(episodes), 8)), key=len, default={})
    return Dataset(
        source=source,
        format="arrays",
        episodes=episodes,
        cameras=find_cameras(columns),
        state_keys=find_state(columns),
        action_key=find_action(columns),
        fps=None,
        fingerprint=fingerprint_files(root, (f for b in bundles.values() for f in b.values())),
        stills=cutter.stills,
        problems=list(dict.fromkeys(cutter.problems)),
        notes=list(dict.fromkeys(cutter.notes)),
    )


def _is_array_file(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


def _holds_frames(path: Path) -> bool:
    try:
        arrays = open_arrays(path, loaded_arrays())
    except DataError:
        return False
    return any(
        is_camera(key or path.stem, array.shape[lead:], array.dtype)
        for key, array in arrays.items()
        for lead in (1, 2)
    )


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return list(filter(_is_array_file, walk(path)))
    if first_bytes(path).startswith(b"PK"):
        return [path]
    # One file of a pair brings the other with it.
    beside = (path.parent / entry.name for entry in entries(path.parent))
    return [path, *(file for file in beside if file.suffix.lower() == ".npy" and file != path)]


def _bundles(root: Path, files: list[Path]) -> dict[str, dict[str, Path]]:
    """Group the files that hold different keys of the same steps, as id -> key -> file."""
    unmarked = {f.parent for f in files if f.suffix == ".npy" and not _EPISODE_MARK.search(f.stem)}
    bundles: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in files:
        folder, key, mark = file.parent.relative_to(root), file.stem, ""
        if file.suffix.lower() == ".npz":
            mark = key
        elif file.parent not in unmarked or _has_twin(file, files):
            mark = "_".join(_EPISODE_MARK.findall(key))
            key = re.sub(r"[-_. ]{2,}", "_", _EPISODE_MARK.sub("", key)).strip("-_. ")
            if not key:  # As in `actions/0001.npy`.
                folder, key = folder.parent, folder.name or "observation"
        bundles[(folder / mark).as_posix()][key] = file
    return bundles


def _has_twin(file: Path, files: list[Path]) -> bool:
    """Whether the name's number tells episodes apart, although a file beside it has none."""
    plain = _EPISODE_MARK.sub("", file.stem)
    twins = (f for f in files if f != file and f.parent == file.parent)
    return plain != file.stem and any(_EPISODE_MARK.sub("", f.stem) == plain for f in twins)


class _Clip(LazyColumn):
    def __init__(self, array: StoredArray, index: int, length: int) -> None:
        self.array, self.index = array, index
        self.shape, self.dtype = (length, *array.shape[2:]), array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.array(self.array.whole()[self.index, start:stop])


@dataclass(frozen=True)
class _Bundle:
    """A place is (episode number, first row or None for a clip, length)."""

    arrays: Mapping[str, StoredArray]
    longer: frozenset[str] = frozenset()
    """Flat keys with one more row in each episode."""

    def names(self, place: tuple[int, int | None, int]) -> Sequence[str]:
        return list(self.arrays)

    def column(self, place: tuple[int, int | None, int], key: str) -> Column:
        number, first, length = place
        if first is None:
            return _Clip(self.arrays[key], number, length)
        return Rows(self.arrays[key], first + number * (key in self.longer), length)


class _Cutter:
    """Divides each bundle of arrays into episodes."""

    def __init__(self, options: ReadConfig, alone: bool) -> None:
        self.options, self.alone, self.stills = options, alone, False
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def cut(self, name: str, arrays: dict[str, StoredArray]) -> list[Episode]:
        plain = {key: array for key, array in arrays.items() if not array.dtype.hasobject}
        for key in arrays.keys() - plain.keys():
            if not plain or {"obs", "observations", "act", "action", "actions"} & {*words(key)}:
                raise DataError(pickle_refusal(arrays[key]))
            self.notes.append(f"{key} holds Python objects, which are never unpickled.")
        stepped = {key: array for key, array in plain.items() if array.shape and array.shape[0]}
        if not stepped:
            raise DataError(f"{next(iter(arrays.values()), name)} holds no steps. Remove it.")
        main = max(stepped, key=lambda key: np.prod(stepped[key].shape, dtype=float))
        # Whether the arrays are flat is not known yet, so any number of axes may be actions.
        vectors = {k: Rows(np.empty((0, 1)), 0, 0) for k, a in stepped.items() if len(a.shape) < 4}
        action = find_action(vectors)
        are_clips = _are_clips(main, stepped[main], stepped[action] if action else None)
        cut = self._clips if are_clips else self._flat
        episodes = list(cut(name, stepped, main, action))
        task = next((str(a.whole().item()) for k, a in plain.items() if _is_task(k, a)), "")
        return [replace(episode, task=task) for episode in episodes] if task else episodes

    def _clips(
        self, name: str, arrays: dict[str, StoredArray], main: str, action: str | None
    ) -> Iterator[Episode]:
        count, length = arrays[main].shape[:2]
        if action and arrays[action].shape[:2] == (count, length - 1):
            length -= 1
        kept = self._agreeing(arrays, {(count, length), (count, length + 1)}, main, action)
        bundle, size = _Bundle(kept), -(-count // _OVERLAP_GROUPS)
        if overlap := _clips_overlap(arrays[main]):
            message = f"The clips in {arrays[main].name} overlap, so a split by clip would leak."
            remedy = "Runs of clips are held out together. For no leak at all, use --val-data."
            self.problems.append(Problem("warning", message, remedy))
        for i in range(count if length else 0):
            group = self._id(name, i // size) if overlap else None
            yield Episode(
                self._id(name, i), length, Columns(bundle, (i, None, length)), group=group
            )

    def _flat(
        self, name: str, arrays: dict[str, StoredArray], main: str, action: str | None
    ) -> Iterator[Episode]:
        rows = len(arrays[action or main])
        spans = self._spans(arrays, rows)
        count = len(spans or [0])
        kept = self._agreeing(arrays, {(rows,), (rows + 1,), (rows + count,)}, main, action)
        longer = frozenset(key for key, array in kept.items() if len(array) == rows + count)
        if spans is None and self.options.stills is not False:
            self.stills = self.options.stills or (self.alone and not action)
            spans = still_runs(rows) if self.stills else None
        bundle = _Bundle(kept, longer)
        for i, (first, length) in enumerate(spans or [(0, rows)]):
            label = self._id(name, i) if spans or name == "." else name
            if length:
                yield Episode(label, length, Columns(bundle, (i, first, length)))

    def _spans(self, arrays: dict[str, StoredArray], rows: int) -> list[tuple[int, int]] | None:
        marks = {
            key: array
            for key, array in arrays.items()
            if np.prod(array.shape) == len(array) and array.dtype.kind in "buif" and words(key)
        }
        last_steps = np.zeros(rows, bool)
        for key, array in marks.items():
            *before, word = words(key)
            of_episodes = not before or {"episode", "episodes", "ep", "traj"} & {*before}
            values = array[:].reshape(-1)
            if len(values) < rows and of_episodes and word in ("ends", "lengths", "lens", "starts"):
                ends = {"ends": values, "starts": np.append(values[1:], rows)}.get(word)
                ends = values.cumsum() if ends is None else ends
                return spans_from_ends(ends, rows, array.name, self.problems)
            if len(values) != rows:
                continue
            if word in _LAST_STEP_FLAGS or (word == "ends" and of_episodes):
                last_steps |= values != 0
            elif word == "first" or (word == "starts" and of_episodes):
                last_steps[:-1] |= values[1:] != 0
            elif word == "episode" or (before and of_episodes and word in ("id", "ids", "index")):
                last_steps[:-1] |= values[1:] != values[:-1]
        if not last_steps[:-1].any():
            return None
        return spans_from_ends(np.append(np.flatnonzero(last_steps[:-1]) + 1, rows), rows, "", [])

    def _agreeing(
        self, arrays: dict[str, StoredArray], leads: set, main: str, action: str | None
    ) -> dict[str, StoredArray]:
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
        if others := [k for k in arrays if k not in kept and "episode" not in k and k != "ends"]:
            self.notes.append(f"Left out, as they do not run over the steps: {', '.join(others)}.")
        return kept

    def _id(self, name: str, number: int) -> str:
        return str(number) if self.alone else f"{name}#{number}"


def _are_clips(key: str, main: StoredArray, actions: StoredArray | None) -> bool:
    if len(main.shape) != 3 and len(main.shape) != 4:
        return len(main.shape) > 4
    if is_camera(key, main.shape[1:], main.dtype) and not is_camera(
        key, main.shape[2:], main.dtype
    ):
        return False
    if actions is None or len(actions.shape) < 2:
        return len(main.shape) == 4 and main.shape[1] > 4
    is_per_step = len(actions.shape) == 3 or actions.dtype.kind in "iu" or len(main.shape) == 4
    return is_per_step and main.shape[1] - actions.shape[1] in (0, 1) and main.shape[1] > 4


def _is_task(key: str, array: StoredArray) -> bool:
    named = {"task", "instruction", "language", "prompt"} & {*words(key)}
    return bool(named) and array.dtype.kind == "U" and np.prod(array.shape) == 1


def _clips_overlap(array: StoredArray) -> bool:
    """Whether most clips start on a frame from the midst of the one before."""
    clips, pairs, repeats = array.whole(), spread(len(array) - 1, 8), 0
    for i in pairs:
        same = [np.array_equal(frame, clips[i + 1, 0]) for frame in clips[i, :256]]
        repeats += any(same) and not same[0]
    return repeats * 2 > len(pairs)
