"""What a LeRobot data set's `meta/` folder declares, and where its files really are."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from etude.data.files.metadata import as_count, as_number, read_json, read_records
from etude.data.files.parquet import ParquetFile
from etude.data.files.paths import inside, require_whole, walk
from etude.data.keys import is_depth
from etude.data.problems import Problem
from etude.errors import DataError

_FIELD = re.compile(r"\{([^{}:]*)(?::([^{}]*))?\}")
_TEMPLATES = {
    2: (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    3: (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}


@dataclass
class Meta:
    root: Path
    info: dict[str, Any]
    problems: list[Problem] = field(default_factory=list)
    misplaced: dict[str, tuple[Path, Path]] = field(default_factory=dict)
    """For each template that was wrong, one path that it gave and where that file was."""

    @classmethod
    def load(cls, root: Path) -> "Meta":
        path = root / "meta/info.json"
        info = read_json(path)
        if not isinstance(info, dict):
            raise DataError(f"{path} does not hold a JSON object. Copy or download it again.")
        meta = cls(root, info)
        if meta.major not in _TEMPLATES:
            raise DataError(
                f"{path} says LeRobot {meta.version}, but only v2.0, v2.1 and v3.0 can be read. "
                "Convert it with LeRobot's own scripts."
            )
        if meta.version.lstrip("v") not in str(info.get("codebase_version")):
            message = f"{path} does not say {meta.version}, but the files are laid out that way."
            meta.problems.append(Problem("warning", message, "Correct codebase_version."))
        if str(info.get("storage_format") or "parquet").lower() not in ("parquet", "lerobot"):
            raise DataError(
                f"{path} says storage_format {info['storage_format']!r}, which is not supported. "
                "Export the data set as parquet and mp4 files."
            )
        return meta

    @cached_property
    def version(self) -> str:
        """As stated, unless the layout of `meta/` is plainly the other's."""
        stated = "v" + str(self.info.get("codebase_version") or "2.0").strip().lstrip("vV")
        has_table = (self.root / "meta/episodes").is_dir()
        has_list = (self.root / "meta/episodes.jsonl").exists()
        if stated.startswith("v2") and has_table and not has_list:
            return "v3.0"
        return "v2.1" if stated.startswith("v3") and has_list and not has_table else stated

    @property
    def major(self) -> int | None:
        return as_count(self.version[1:].partition(".")[0])

    @property
    def fps(self) -> float | None:
        fps = as_number(self.info.get("fps"))
        return fps if fps and fps > 0 else None

    @cached_property
    def features(self) -> dict[str, dict[str, Any]]:
        features = self.info.get("features")
        items = features.items() if isinstance(features, dict) else []
        return {key: feature for key, feature in items if isinstance(feature, dict)}

    @cached_property
    def splits(self) -> dict[str, range]:
        splits = self.info.get("splits")
        spans = {}
        for name, text in splits.items() if isinstance(splits, dict) else []:
            start, stop = map(as_count, str(text).partition(":")[::2])
            if start is not None and stop is not None:
                spans[name] = range(start, stop)
        return spans

    def declared_type(self, key: str) -> str:
        return str(self.features.get(key, {}).get("dtype")).strip().lower()

    @cached_property
    def image_keys(self) -> list[str]:
        """The keys that are declared as images, by their type or else by their name."""
        return [
            key
            for key in self.features
            if self.declared_type(key) in ("video", "image")
            or key.startswith("observation.images.")
        ]

    def is_depth(self, key: str) -> bool:
        feature = self.features.get(key, {})
        sections = [feature, feature.get("info"), feature.get("video_info")]
        flags = ("is_depth_map", "video.is_depth_map")
        shape = feature["shape"] if isinstance(feature.get("shape"), list) else []
        if self.declared_type(key) == "video" and is_depth(key) and (1 in shape or len(shape) == 2):
            return True
        return any(p.get(flag) is True for p in sections if isinstance(p, dict) for flag in flags)

    def dimension_names(self, key: str) -> list[str]:
        """Writers give a list, a list within a list, or lists under headings such as `motors`."""
        names = self.features.get(key, {}).get("names")
        if isinstance(names, dict):
            are_positions = all(isinstance(position, int) for position in names.values())
            names = sorted(names, key=names.__getitem__) if are_positions else [*names.values()]
        groups = names if isinstance(names, list) else []
        return [str(n) for group in groups for n in (group if isinstance(group, list) else [group])]

    def episodes(self) -> Iterator[dict[str, Any]]:
        """One record for each listed episode, with `episode_index` as an integer."""
        seen = set()
        for path, record in self._episode_records():
            number = as_count(record.get("episode_index"))
            if number is None:
                message = f"{path} lists an episode without a valid episode_index."
                self.problems.append(Problem("error", message, "Mend or remove that entry."))
            elif number in seen:
                message = f"{path} lists episode {number} twice. The first entry is used."
                self.problems.append(Problem("warning", message, "Remove the other."))
            else:
                seen.add(number)
                yield record | {"episode_index": number}

    def _episode_records(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        if self.major == 2:
            path = self.root / "meta/episodes.jsonl"
            try:
                yield from ((path, record) for record in read_records(path))
            except DataError as error:
                # The names of the files still say which episodes there are.
                self.problems.append(Problem("warning", str(error), "The data files are used."))
                yield from ((path, {"episode_index": n}) for n in self.numbers_on_disk())
            return
        folder = self.root / "meta/episodes"
        paths = [path for path in walk(folder) if path.suffix.lower() == ".parquet"]
        if not paths:
            raise DataError(
                f"{folder} holds no episode table, as after an interrupted recording or a partial "
                "download. Copy or download it again."
            )
        for path in paths:
            try:
                require_whole(path)
                file = ParquetFile(path)
                table = file.whole([k for k in file.schema.names if not k.startswith("stats/")])
            except DataError as error:
                self.problems.append(Problem("error", str(error)))
                continue
            for batch in table.to_batches(1024):
                yield from ((path, record) for record in batch.to_pylist())

    def numbers_on_disk(self) -> list[int]:
        """The episodes that have a data file of their own, as in v2."""
        matches = (re.fullmatch(r"episode_(\d+)\.parquet", name) for name in self._files_by_name)
        return [int(match[1]) for match in matches if match]

    def tasks(self) -> dict[int, str]:
        path = self.root / "meta/tasks.parquet"
        if not path.exists() and (self.major == 2 or path.with_suffix(".jsonl").exists()):
            path = path.with_suffix(".jsonl")
        try:
            require_whole(path)
            if path.suffix == ".jsonl":
                records = list(read_records(path))
            else:
                columns = ["task_index", "task", "__index_level_0__"]
                records = ParquetFile(path).whole(columns).to_pylist()
        except DataError as error:
            self.problems.append(
                Problem("warning", str(error), "The episode list names the tasks.")
            )
            return {}
        texts = (
            (as_count(r.get("task_index")), r.get("task", r.get("__index_level_0__")))
            for r in records
        )
        return {index: text for index, text in texts if index is not None and isinstance(text, str)}

    def modalities(self) -> dict[str, tuple[str, slice]]:
        """Named parts of the state and action, such as `state.left_arm`, from `modality.json`."""
        path = self.root / "meta/modality.json"
        if not path.exists():
            return {}
        try:
            groups = read_json(path)
            return {
                f"{group}.{name}": (
                    part.get("original_key") or key,
                    slice(int(part["start"]), int(part["end"])),
                )
                for group, key in (("state", "observation.state"), ("action", "action"))
                for name, part in groups.get(group, {}).items()
            }
        except (DataError, AttributeError, KeyError, TypeError, ValueError, OverflowError):
            message = f"{path} does not give a start and an end for each part, and is ignored."
            self.problems.append(Problem("warning", message, "Mend or remove it."))
            return {}

    def statistics(self) -> dict[str, dict[str, list[float]]]:
        """What `stats.json` says of the actions. Nothing depends on it, so it may be broken."""
        try:
            stated = read_json(self.root / "meta/stats.json")["action"]
            return {"action": {name: list(map(float, stated[name])) for name in stated}}
        except (DataError, KeyError, TypeError, ValueError, OverflowError):
            return {}

    def locate(self, record: dict[str, Any], camera: str | None = None) -> Path:
        """An episode's rows, or one of its videos: by the template, else by the file's name."""
        name = "video_path" if camera else "data_path"
        usual = _TEMPLATES[self.major or 0][bool(camera)]
        chunk = record["episode_index"] // (as_count(self.info.get("chunks_size")) or 1000)
        prefix = f"videos/{camera}" if camera else "data"
        values = {
            "episode_index": record["episode_index"],
            "episode_chunk": chunk,
            "chunk_index": as_count(record.get(f"{prefix}/chunk_index", chunk)) or 0,
            "file_index": as_count(record.get(f"{prefix}/file_index")) or 0,
            "video_key": camera,
        }
        if self.major == 3:
            values["episode_chunk"] = values["chunk_index"]
        origin = f"{name} in {self.root / 'meta/info.json'}"
        path = inside(self.root, _fill(str(self.info.get(name) or usual), values, origin), origin)
        if path.exists():
            return path
        expected = inside(self.root, _fill(usual, values, origin), origin)
        folders = {camera, camera.rpartition(".")[2]} if camera else set()
        matches = [
            found
            for file_name in {path.name.lower(), expected.name}
            for found in self._files_by_name.get(file_name, [])
            if not camera or folders & {*found.relative_to(self.root).parts}
            # In v3.0 each chunk reuses the same file names.
            if self.major == 2 or found.parent.name == expected.parent.name
        ]
        if expected not in matches and len(matches) != 1:
            return path
        found = expected if expected in matches else matches[0]
        self.misplaced.setdefault(name, (path, found))
        return found

    @cached_property
    def _files_by_name(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for path in walk(self.root):
            if path.relative_to(self.root).parts[0] != "meta":
                files[path.name.lower()].append(path)
        return files


def _fill(template: str, values: dict[str, Any], origin: str) -> str:
    """Substitute known names only: `str.format` would also follow attributes and indices."""

    def substitute(match: re.Match[str]) -> str:
        value, style = values.get(match[1]), match[2] or ""
        allowed = r"(0?\d{1,2})?d?" if isinstance(value, int) else "s?"
        if value is None or not re.fullmatch(allowed, style):
            raise DataError(
                f"{origin} has the field {match[0]:.60}, which cannot be filled in. "
                f"Use only {', '.join(values)}."
            )
        return format(value, style)

    return _FIELD.sub(substitute, template)
