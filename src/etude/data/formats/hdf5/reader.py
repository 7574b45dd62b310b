"""Finding the episodes in HDF5 files, and what their attributes say of them."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import h5py

from etude.data.columns import Columns
from etude.data.episode import Column, Dataset, Episode, as_text, typical_columns
from etude.data.files.images import IMAGE_SUFFIXES
from etude.data.files.metadata import as_count, as_number
from etude.data.files.paths import fingerprint_files, first_bytes, natural_key, walk
from etude.data.files.video import VIDEO_SUFFIXES
from etude.data.formats.cutting import Cutter, split_tag
from etude.data.formats.hdf5.columns import (
    EpisodeRef,
    Hdf5Store,
    Source,
    arrays_in,
    child,
    explained,
    open_file,
)
from etude.data.formats.spans import spans_from_boundaries
from etude.data.keys import (
    INSTRUCTION_KEYS,
    LIMB_WORDS,
    SUCCESS_KEYS,
    as_success,
    find_action,
    find_cameras,
    find_state,
    is_camera,
    is_changing_text,
)
from etude.data.limits import MAX_STEPS
from etude.data.problems import DROP_REMEDY, Problem
from etude.data.read_config import ReadConfig
from etude.errors import DataError
from etude.storage.checksums import digest

_SUFFIXES = (".hdf5", ".h5", ".hdf", ".he5")
_OTHER_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".json", ".npy", ".npz", ".tar", ".txt"}
_STEP_KEYS = ("action", "actions", "observations", "observation", "obs")
_TASK_KEYS = (
    "language_instruction",
    "instruction",
    "task",
    "lang",
    "language",
    "prompt",
    "current_task",
    "task_description",
    "language_raw",
)
# What the benchmarks' own policies are given, by the end of each key's name.
_USUAL_STATES = (
    ("eef_pos", "eef_quat", "gripper_qpos", "gripper_pos"),
    ("joint_states", "gripper_states"),
    ("qpos",),
)


def detect(source: str) -> bool:
    path = Path(source)
    files = list(islice(_files(path), 8))
    if not files or not path.is_dir() or any(map(_may_hold_episodes, files)):
        return bool(files)
    return not any(file.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES for file in walk(path))


def read(source: str, options: ReadConfig) -> Dataset:
    path = Path(source)
    root, files = path if path.is_dir() else path.parent, list(_files(path))
    reader, episodes = _Reader(source, options, alone=len(files) == 1), []
    for file in files:
        name = file.relative_to(root).with_suffix("").as_posix()
        try:
            with explained(str(file)):
                episodes += list(reader.episodes(file, name))
        except DataError as error:
            if len(files) == 1:
                raise
            reader.problems.append(Problem("error", str(error), DROP_REMEDY, episode=name))
    if not episodes and not any(problem.severity == "error" for problem in reader.problems):
        raise DataError(
            f"{source} is HDF5, but holds no episodes. It needs groups such as data/demo_0 "
            "(robomimic), or arrays such as `action` and `observations` (ALOHA)."
        )
    columns, tasks = typical_columns(episodes), sorted({episode.task for episode in episodes})
    cameras = find_cameras(columns)
    groups = {key.partition("/")[0] for key in columns}
    has_demos = reader.format != "hdf5"
    is_observed = {"obs", "observation", "observations"} & groups
    is_raw = has_demos and "states" in groups and not is_observed
    if is_raw and not cameras and not options.state:
        message = f"{source} has no `obs` group, only a simulator's raw states."
        remedy = "Extract observations first, as with robomimic's dataset_states_to_obs.py."
        reader.problems.append(Problem("error", message, remedy))
    if len(reader.rates) > 1:
        message = f"The files state different rates: {sorted(reader.rates)} steps a second."
        reader.problems.append(Problem("warning", message, "Give each rate a folder of its own."))
    return Dataset(
        source=source,
        format=reader.format,
        episodes=episodes,
        cameras=cameras,
        state_keys=_state(columns, bool(cameras), has_demos),
        action_key=find_action({k: c for k, c in columns.items() if not k.startswith("obs")}),
        fps=min(reader.rates) if len(reader.rates) == 1 else None,
        fingerprint=reader.cutter.fingerprint(digest(fingerprint_files(path, files), tasks)),
        flip="vertical" if reader.flipped else "none",
        masks=dict(reader.masks),
        stills=reader.cutter.stills,
        problems=reader.problems + reader.cutter.problems,
        notes=list(dict.fromkeys(reader.notes + reader.cutter.notes)),
    )


class _Reader:
    def __init__(self, source: str, options: ReadConfig, alone: bool) -> None:
        self.options, self.alone = options, alone
        self.store, self.cutter = Hdf5Store(), Cutter(source, options, alone)
        self.format, self.flipped = "hdf5", False
        self.rates: set[float] = set()
        self.masks: dict[str, list[str]] = defaultdict(list)
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def episodes(self, path: Path, name: str) -> Iterator[Episode]:
        file = self.store.file(path)
        top, demos = (file, []) if _is_episode(file) else _demos(file)
        self._note_rate(top.attrs)
        if demos:
            yield from self._demos(path, name, top, demos)
            return
        arrays = {} if "observations/qpos" in file else self.store.whole_arrays(path)
        has_actions = self.options.action in arrays or find_action(arrays)
        if _is_episode(file) and not _holds_many(arrays, _length(file)):
            self.format = "aloha"
            task = _task(file, self.cutter.described(path)) or name.rpartition("/")[0]
            yield from self._episode(file, Source(path, bgr=self._is_bgr(file)), name, task)
        elif bundles := _numbered(arrays):
            self.cutter.alone = False
            for tag, own in bundles.items():
                yield from self.cutter.cut(tag if self.alone else f"{name}/{tag}", own, {})
        elif has_actions or find_cameras(arrays) or _holds_many(arrays, 0):
            facts = self.cutter.described(path) | dict(file.attrs)
            yield from self.cutter.cut(name, arrays, facts | {"task": _task(file, facts)})
        else:
            message = f"{path} holds no episodes, and is left out."
            self.problems.append(Problem("warning", message, "Move it out of the data set."))

    def _demos(self, path: Path, name: str, top: h5py.Group, demos: list[str]) -> Iterator[Episode]:
        is_libero = "problem_info" in top.attrs or "obs/agentview_rgb" in top[demos[0]]
        self.format = "libero" if is_libero else "robomimic"
        if is_libero and not self.options.action_offset:
            self.notes.append(
                "LIBERO stores the observation that follows each action. --read.action-offset 1 "
                "pairs it with the action taken next."
            )
        if is_libero and not self.options.flip and "macros_image_convention" not in top.attrs:
            self.notes.append(
                "LIBERO's frames are often upside down, and these files do not say. Look with "
                "`etude inspect --sheet`, and if need be pass --read.flip vertical."
            )
        source, prefix = Source(path, self._is_upside_down(top)), "" if self.alone else f"{name}/"
        # Regenerated LIBERO files keep their task only in their name.
        named = path.stem.removesuffix("_demo").replace("_", " ") if is_libero else ""
        task = _task(top) or named or str(_json(top.attrs.get("env_args")).get("env_name") or "")
        rows = 0
        for demo in demos:
            group = top[demo]
            for episode in self._episode(group, source, prefix + demo, _task(group) or task):
                rows += len(episode)
                yield episode
        if as_count(top.attrs.get("total")) not in (None, rows):
            message = f"The `total` attribute of {path} says {top.attrs['total']}, not {rows}."
            remedy = "The rows are used. Correct it, unless demos are missing."
            self.problems.append(Problem("warning", message, remedy))
        if isinstance(masks := child(top.file, "mask"), h5py.Group):
            for mask, members in arrays_in(masks):
                if members.ndim == 1 and len(members) <= MAX_STEPS:
                    self.masks[mask] += [prefix + as_text(member) for member in members[:]]

    def _episode(self, group: h5py.Group, source: Source, id: str, task: str) -> Iterator[Episode]:
        length = _length(group)
        if length > MAX_STEPS:
            raise DataError(f"{id} in {source.path} is over the limit of {MAX_STEPS:,} steps.")
        if not length:
            message = f"{id} in {source.path} has no steps, and is left out."
            self.problems.append(Problem("warning", message, "Remove it."))
            return
        if as_count(group.attrs.get("num_samples")) not in (None, length):
            message = f"num_samples of {id} says {group.attrs['num_samples']}, not {length}."
            self.problems.append(Problem("warning", message, "The rows are used.", episode=id))
        columns = Columns(self.store, EpisodeRef(source, group.name, length))
        key, success = _success(group)
        if success is not None and key != "success":
            self.cutter.annotations.append(success)
        changing = (key for key in INSTRUCTION_KEYS if key in group)
        task_key = next((key for key in changing if is_changing_text(columns.get(key))), None)
        yield Episode(id, length, columns, sys.intern(task), success=success, task_key=task_key)

    def _is_upside_down(self, top: h5py.Group) -> bool:
        if self.options.flip or as_text(top.attrs.get("macros_image_convention")) != "opengl":
            return False
        self.flipped = True
        self.notes.append(
            "The frames are stored upside down, and are flipped vertically. --read.flip none keeps "
            "them as stored; --read.flip both is the 180° turn of popular conversions."
        )
        return True

    def _is_bgr(self, file: h5py.File) -> bool:
        is_aloha = file.attrs.get("compress") or "compress_len" in file
        is_robotwin = "joint_action" in file and "observation/head_camera/rgb" in file
        if self.options.channel_order or not (is_aloha or is_robotwin):
            return False
        if not is_aloha:
            self.cutter.annotations.append("bgr")
        self.notes.append(
            "ALOHA and RoboTwin write JPEGs with red and blue swapped, so they are swapped back. "
            "If the colours look wrong, pass --read.channel-order rgb."
        )
        return True

    def _note_rate(self, attributes: Mapping[str, Any]) -> None:
        environment = _json(attributes.get("env_args"))
        simulation = _json(environment.get("sim_args"))
        step, decimation = (as_number(simulation.get(key)) or 0 for key in ("dt", "decimation"))
        period = step * decimation
        stated = [attributes.get(name) for name in ("fps", "frame_rate", "control_freq")]
        stated += [_json(environment.get("env_kwargs")).get("control_freq"), period and 1 / period]
        if rates := [rate for rate in map(as_number, stated) if rate and rate > 0]:
            self.rates.add(round(rates[0], 6))


def _files(path: Path) -> Iterator[Path]:
    for file in walk(path):
        suffix = file.suffix.lower()
        worth_a_look = file == path or suffix not in _OTHER_SUFFIXES
        if suffix in _SUFFIXES or (worth_a_look and first_bytes(file).startswith(b"\x89HDF")):
            yield file


def _may_hold_episodes(path: Path) -> bool:
    try:
        with explained(str(path)), open_file(path) as file:
            return _is_episode(file) or bool(_demos(file)[1])
    except DataError:
        return True  # Reading it will say what is wrong.


def _is_episode(group: Any) -> bool:
    return isinstance(group, h5py.Group) and any(key in group for key in _STEP_KEYS)


def _numbered(arrays: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """`states_0, actions_0, states_1, actions_1` as episodes. Empty for any other layout."""
    bundles: dict[str, dict[str, Any]] = defaultdict(dict)
    for name in sorted(arrays, key=natural_key):
        tag, key = split_tag(name)
        bundles[tag][key] = arrays[name]
    shared = bundles.pop("", {})
    are_episodes = all(len(own) > 1 and find_action(own) for own in bundles.values())
    return bundles if len(bundles) > 1 and are_episodes and not find_action(shared) else {}


def _holds_many(arrays: Mapping[str, Column], rows: int) -> bool:
    """Whether the arrays are clips of frames, or episodes end to end as in D4RL."""
    if any(len(a.shape) == 5 and is_camera(key, a.shape[2:], a.dtype) for key, a in arrays.items()):
        return True
    return rows <= MAX_STEPS and len(spans_from_boundaries(arrays, rows, "", []) or []) > 1


def _demos(file: h5py.File) -> tuple[h5py.Group, list[str]]:
    """The group that holds the episodes, and their names in numeric order."""
    top = data if isinstance(data := child(file, "data"), h5py.Group) else file
    names = [
        name
        for name in top
        if _is_episode(member := child(top, name))
        or (isinstance(member, h5py.Group) and re.fullmatch(r"(demo|traj|episode)_?\d+", name))
    ]
    if all(name.lower() in LIMB_WORDS for name in names):  # The parts of one episode.
        return top, []
    return top, sorted(names, key=natural_key)


def _length(group: h5py.Group) -> int:
    """The number of actions, or else the commonest first axis."""
    for key in ("actions", "action"):
        if isinstance(actions := child(group, key), h5py.Dataset) and actions.shape:
            return len(actions)
    lengths = {key: array.shape[0] for key, array in arrays_in(group) if array.shape}
    counted = [n for key, n in lengths.items() if key.startswith("action")] or [*lengths.values()]
    return max(counted, key=counted.count, default=0)


def _state(columns: Mapping[str, Column], has_cameras: bool, has_demos: bool) -> list[str]:
    observed = {key: column for key, column in columns.items() if key.startswith("obs")}
    # Without a camera, a policy can learn where the objects are only from `object`.
    objects = [key for key in observed if key == "obs/object" and not has_cameras]
    objects += [key for key in observed if key.endswith("/desired_goal")]
    for endings in _USUAL_STATES:
        keys = [key for ending in endings for key in observed if key.endswith(ending)]
        if any(key.endswith(endings[0]) for key in keys):
            return keys + objects
    # In robomimic's layout, `states` are the simulator's.
    others = {k: c for k, c in columns.items() if not has_demos or k.split("/")[0] != "states"}
    return (find_state(observed) or find_state(others)) + objects


def _task(group: h5py.Group, facts: Mapping[str, Any] | None = None) -> str:
    stated = _json(group.attrs.get("problem_info")) | _json(group.attrs.get("ep_meta"))
    for key in _TASK_KEYS:
        value = stated.get(key, group.attrs.get(key))
        if value is None and isinstance(stored := child(group, key), h5py.Dataset):
            is_text = stored.size and stored.dtype.kind in "OS"
            value = stored[(0,) * stored.ndim] if is_text else None
        if text := as_text(value).strip().strip('"'):
            return text
    return next(filter(None, (as_text((facts or {}).get(key)) for key in INSTRUCTION_KEYS)), "")


def _success(group: h5py.Group) -> tuple[str, bool | None]:
    """The key that says, and what it says."""
    for key in SUCCESS_KEYS:
        value = group.attrs.get(key)
        if value is None and key in group and isinstance(stored := child(group, key), h5py.Dataset):
            value = stored[()] if stored.ndim <= 2 and (stored.size or 0) <= MAX_STEPS else None
        if value is not None:
            return key, as_success(value)
    return "", None


def _json(value: Any) -> dict[str, Any]:
    """An attribute that should hold a JSON object. They are optional, so a broken one is empty."""
    try:
        value = value if isinstance(value, dict) else json.loads(as_text(value))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
