"""Paired arrays in .npy and .npz files, and which of the files belong together."""

from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

from etude.data.episode import Dataset, Episode, typical_columns
from etude.data.files.images import IMAGE_SUFFIXES
from etude.data.files.npy import NPY_MAGIC, is_array_file, loaded_arrays, open_arrays
from etude.data.files.paths import entries, fingerprint_files, first_bytes, walk
from etude.data.files.video import VIDEO_SUFFIXES
from etude.data.formats.cutting import EPISODE_TAG, Cutter, split_tag
from etude.data.keys import find_action, find_cameras, find_state, is_camera, words
from etude.data.problems import DROP_REMEDY, Problem
from etude.data.read_config import ReadConfig
from etude.errors import DataError

_STATISTICS = {"mean", "std", "min", "max", "stats", "statistics", "norm"}


def detect(source: str) -> bool:
    path = Path(source)
    if not path.is_dir():
        return is_array_file(path) or first_bytes(path).startswith(NPY_MAGIC)
    files = list(islice(filter(is_array_file, walk(path)), 8))
    if not files or any(map(_holds_frames, files)):
        return bool(files)
    # Arrays without frames that lie beside images are those images' side-cars.
    return not any(file.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES for file in walk(path))


def read(source: str, options: ReadConfig) -> Dataset:
    path = Path(source)
    root = path if path.is_dir() else path.parent
    bundles = _bundles(root, _files(path))
    if not path.is_dir():
        bundles = {name: files for name, files in bundles.items() if path in files.values()}
    if any("ep_start_end_ids" in files for files in bundles.values()):
        raise DataError(
            f"{source} has a file for each step, as CALVIN does, which is not read. Stack the "
            "steps of each episode into one .npz file, or convert it to LeRobot."
        )
    loaded, cutter = loaded_arrays(), Cutter(source, options, alone=len(bundles) == 1)
    episodes: list[Episode] = []
    for name, files in bundles.items():
        if len(bundles) > 1 and all(_STATISTICS & {*words(key)} for key in files):
            cutter.notes.append(f"Left out, as statistics and no episode: {', '.join(files)}.")
            continue
        try:
            arrays = {
                member or key: array
                for key, file in files.items()
                for member, array in open_arrays(file, loaded).items()
            }
            episodes += cutter.cut(name, arrays, cutter.described(next(iter(files.values()))))
        except DataError as error:
            if len(bundles) == 1:
                raise
            cutter.problems.append(Problem("error", str(error), DROP_REMEDY, episode=name))
    columns, paths = typical_columns(episodes), [f for b in bundles.values() for f in b.values()]
    return Dataset(
        source=source,
        format="arrays",
        episodes=episodes,
        cameras=find_cameras(columns),
        state_keys=find_state(columns),
        action_key=cutter.action if cutter.action in columns else find_action(columns),
        fingerprint=cutter.fingerprint(fingerprint_files(root, paths)),
        stills=cutter.stills,
        problems=list(dict.fromkeys(cutter.problems)),
        notes=list(dict.fromkeys(cutter.notes)),
    )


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
        return list(filter(is_array_file, walk(path)))
    if first_bytes(path).startswith(b"PK"):
        return [path]
    # One file of a pair brings the other with it.
    beside = (path.parent / name for name in entries(path.parent))
    return [path, *(file for file in beside if file.suffix.lower() == ".npy" and file != path)]


def _bundles(root: Path, files: list[Path]) -> dict[str, dict[str, Path]]:
    """Group the files that hold different keys of the same steps, as id -> key -> file."""
    untagged = {f.parent for f in files if f.suffix == ".npy" and not EPISODE_TAG.search(f.stem)}
    # Beside a file without a number, numbers tell episodes apart only where a name recurs.
    names = Counter((file.parent, EPISODE_TAG.sub("", file.stem)) for file in files)
    bundles: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in files:
        folder, key, tag = file.parent.relative_to(root), file.stem, ""
        if file.suffix.lower() == ".npz":
            tag = key
        elif file.parent not in untagged or names[file.parent, EPISODE_TAG.sub("", key)] > 1:
            tag, key = split_tag(key)
            if not key:  # As in `actions/0001.npy`.
                folder, key = folder.parent, folder.name or "observation"
        bundles[(folder / tag).as_posix()][key] = file
    return bundles
