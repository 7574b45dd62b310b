"""Planned trajectories: etude's own, Motion Planning Diffusion's folders, and plain arrays.

Each trajectory is an episode. Those with the same start and goal form a group, so that none is held
out while its twins are trained on.
"""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from etude.data.episode import Column, Dataset, Episode
from etude.data.files.npy import StoredArray, is_array_file, loaded_arrays, open_arrays
from etude.data.files.paths import entries, fingerprint_files, require_whole, walk
from etude.data.keys import find_action, is_camera
from etude.data.problems import DROP_REMEDY, Problem, counted
from etude.data.read_config import ReadConfig
from etude.errors import DataError, RunError
from etude.storage import versions
from etude.storage.checksums import digest

FORMAT_VERSION = 1
INDEX = "trajectories.json"
SCENE = "scene.yaml"
REFERENCE_FILE = "trajs-free.pt"

_PART = re.compile(r"pairs-(\d+)-(\d+)\.npz")
_COMPANIONS = ("velocities", "pair")
_FILES_SEEN = 64
_WIDEST = 64


def part_name(pairs: range) -> str:
    return f"pairs-{pairs[0]:06d}-{pairs[-1]:06d}.npz"


def parts_in(folder: Path) -> dict[Path, range]:
    """The files of `etude collect trajectories`, with the pairs in each."""
    matches = filter(None, map(_PART.fullmatch, entries(folder)))
    return {folder / match[0]: range(int(match[1]), int(match[2]) + 1) for match in matches}


def count_trajectories(folder: Path) -> int:
    return sum(len(_arrays(file)["positions"]) for file in parts_in(folder))


def detect(source: str) -> bool:
    path = Path(source)
    files = list(islice(walk(path), _FILES_SEEN))
    names = {file.name for file in files}
    if REFERENCE_FILE in names or (any(map(_PART.fullmatch, names)) and (path / INDEX).is_file()):
        return True
    if names == {INDEX, SCENE}:  # A collection that was stopped at once.
        return True
    if path.suffix.lower() == ".npy":  # It may be one of a pair, such as states and actions.
        beside = (name for name in entries(path.parent) if name.lower().endswith(".npy"))
        if find_action({Path(name).stem: np.empty((0, 1)) for name in beside}):
            return False
    arrays = [file for file in files if file.suffix.lower() not in (".yaml", ".md", ".txt")]
    try:
        return bool(arrays) and all(is_array_file(file) and _arrays(file) for file in arrays)
    except DataError:
        return False


def read(source: str, options: ReadConfig) -> Dataset:
    path = Path(source)
    root = path if path.is_dir() else path.parent
    files = [file for file in walk(path) if file.name == REFERENCE_FILE]
    files = files or list(filter(is_array_file, walk(path)))
    episodes: list[Episode] = []
    problems = _unfinished(path) if (path / INDEX).is_file() else []
    for file in files:
        stem = file.parent if file.name == REFERENCE_FILE else file.with_suffix("")
        name = stem.relative_to(root).as_posix()
        try:
            episodes += _episodes(name, _load(file))
        except DataError as error:
            if len(files) == 1:
                raise
            problems.append(Problem("error", str(error), DROP_REMEDY, episode=name))
    return Dataset(
        source=source,
        format="trajectories",
        episodes=episodes,
        cameras=[],
        state_keys=[key for key in ("positions", "velocities") if episodes and key in episodes[0]],
        fingerprint=fingerprint_files(root, files),
        problems=problems,
    )


def _episodes(name: str, columns: dict[str, np.ndarray]) -> Iterator[Episode]:
    positions = columns["positions"]
    if not positions.size:
        return
    # In either direction, and without the sign of a zero.
    ends = (positions[:, [0, -1]].astype(np.float64).round(3) + 0.0).tolist()
    for number, pair in enumerate(ends):
        own: dict[str, Column] = {key: values[number] for key, values in columns.items()}
        yield Episode(f"{name}#{number}", positions.shape[1], own, group=digest(sorted(pair)))


def _load(file: Path) -> dict[str, np.ndarray]:
    if file.name == REFERENCE_FILE:
        return _load_reference(file)
    if not (arrays := _arrays(file)):
        raise DataError(f"{file} holds no array of shape (trajectories, steps, joints). Move it.")
    return {key: array[:].astype(np.float32) for key, array in arrays.items()}


def _load_reference(file: Path) -> dict[str, np.ndarray]:
    from etude.storage.external import read_tensor  # It needs torch, which takes a second.

    require_whole(file)
    try:
        states = read_tensor(file).float().numpy()
    except RunError as error:
        raise DataError(str(error)) from None
    if states.size and (states.ndim != 3 or states.shape[2] % 2):
        raise DataError(
            f"{file} has shape {states.shape}, not (trajectories, steps, positions and velocities)."
        )
    if not states.size:
        return {"positions": states}
    positions, velocities = np.split(states, 2, axis=2)
    return {"positions": positions, "velocities": velocities}


def _arrays(file: Path) -> dict[str, StoredArray]:
    """A file's positions and any velocities, or nothing if it holds anything else."""
    arrays = open_arrays(file, loaded_arrays())
    main = [key for key in arrays if key not in _COMPANIONS]
    if len(main) != 1:
        return {}
    positions, name = arrays[main[0]], main[0] or file.stem
    shape, dtype = positions.shape, positions.dtype
    if dtype.kind != "f" or len(shape) != 3 or shape[1] < 2 or not 0 < shape[2] <= _WIDEST:
        return {}
    if is_camera(name, shape[1:], dtype) or find_action({name: positions}) or name in _COMPANIONS:
        return {}
    if "velocities" not in arrays:
        return {"positions": positions}
    velocities = arrays["velocities"]
    agree = velocities.shape == shape and velocities.dtype.kind == "f"
    return {"positions": positions, "velocities": velocities} if agree else {}


def _unfinished(folder: Path) -> list[Problem]:
    asked = versions.read_json(folder / INDEX, FORMAT_VERSION).get("count")
    done = sum(map(len, parts_in(folder).values()))
    if not isinstance(asked, int) or done >= asked:
        return []
    wanted = counted(asked, "start and goal", "starts and goals")
    message = f"{folder} holds {done:,} of the {wanted} asked for."
    remedy = "Run the same `etude collect trajectories` again to finish it."
    return [Problem("warning" if done else "error", message, remedy)]
