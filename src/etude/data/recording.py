"""Writing episodes as a LeRobot v3.0 data set."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etude.errors import DataError
from etude.storage.atomic import staged, write_json

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_PER_CHUNK = 1000
SECONDS_PER_FILE = 400
"""LeRobot matches float32 timestamps to 0.1 ms, which fails late in a much longer video."""

_KEYFRAME_EVERY = 10
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
# LeRobot reads the task table with pandas, and looks tasks up by the frame's index.
_TASKS_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype}
        | {"metadata": None}
        for name, kind, dtype in [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    ],
}


@dataclass(frozen=True)
class Recording:
    """One episode to write."""

    task: str
    columns: Mapping[str, np.ndarray]
    """Numbers as (time,) or (time, width); cameras as uint8 (time, height, width, 3)."""


def write_lerobot(out: Path, recordings: Iterable[Recording], *, fps: int, robot_type: str) -> None:
    """Write a new data set, whole or not at all. Frames are stored without loss.

    Only one episode's frames are in memory at a time.
    """
    check_new_folder(out)
    with staged(out.resolve()) as draft, ExitStack() as open_files:
        writer = _Writer(draft, fps, open_files)
        for recording in recordings:
            writer.add(recording)
        writer.write_metadata(robot_type)


def check_new_folder(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise DataError(f"{out} exists already, and is never overwritten. Choose a new --out.")


class _Writer:
    def __init__(self, root: Path, fps: int, open_files: ExitStack) -> None:
        self.root, self.fps, self.open_files = root, fps, open_files
        self.features: dict[str, dict[str, Any]] = {}
        self.tasks: dict[str, int] = {}
        self.episodes: list[dict[str, Any]] = []
        self.summaries: list[dict[str, np.ndarray]] = []
        self.steps = self.steps_in_file = self.files = 0

    def add(self, recording: Recording) -> None:
        columns = self._with_indices(recording)
        features = {key: _feature(values, self.fps) for key, values in columns.items()}
        length = len(columns["index"])
        self.features = self.features or features
        if features != self.features or any(len(values) != length for values in columns.values()):
            raise DataError(
                f"Episode {len(self.episodes)} cannot be recorded: its arrays must be equally "
                "long, with the keys, shapes and types of the first episode."
            )
        cameras = {key: values for key, values in columns.items() if values.ndim == 4}
        rows = pa.table({key: _arrow(columns[key]) for key in columns if key not in cameras})
        if not self.files or self.steps_in_file >= SECONDS_PER_FILE * self.fps:
            self._next_files(rows.schema, cameras)
        self.rows.write_table(rows)
        for key, frames in cameras.items():
            self.videos[key].add(frames)

        summary = columns | {key: _histogram(frames) for key, frames in cameras.items()}
        self.summaries.append(summary)
        self.episodes.append(self._episode_row(recording.task, length, summary))
        self.steps += length
        self.steps_in_file += length

    def write_metadata(self, robot_type: str) -> None:
        if not self.episodes:
            raise DataError("There are no episodes to record.")
        meta = self.root / "meta"
        table = _with_parent(meta / "episodes/chunk-000/file-000.parquet")
        pq.write_table(pa.Table.from_pylist(self.episodes), table)
        tasks = pa.table(
            {"task_index": list(self.tasks.values()), "task": list(self.tasks)},
            metadata={"pandas": json.dumps(_TASKS_AS_INDEX)},
        )
        pq.write_table(tasks, meta / "tasks.parquet")
        stats = {
            key: self._stats(key, [summary[key] for summary in self.summaries], self.steps)
            for key in self.features
        }
        write_json(meta / "stats.json", stats)
        info = {
            "codebase_version": "v3.0",
            "robot_type": robot_type,
            "fps": self.fps,
            "total_episodes": len(self.episodes),
            "total_frames": self.steps,
            "total_tasks": len(self.tasks),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "splits": {"train": f"0:{len(self.episodes)}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if self.videos else None,
            "features": self.features,
        }
        write_json(meta / "info.json", info)

    def _with_indices(self, recording: Recording) -> dict[str, np.ndarray]:
        steps = np.arange(len(next(iter(recording.columns.values()))), dtype=np.int64)
        task = self.tasks.setdefault(recording.task, len(self.tasks))
        return {
            **recording.columns,
            "timestamp": (steps / self.fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full_like(steps, len(self.episodes)),
            "index": self.steps + steps,
            "task_index": np.full_like(steps, task),
        }

    def _next_files(self, schema: pa.Schema, cameras: Mapping[str, np.ndarray]) -> None:
        self.open_files.close()
        chunk, file = divmod(self.files, FILES_PER_CHUNK)
        self.place = {"chunk_index": chunk, "file_index": file}
        path = _with_parent(self.root / DATA_PATH.format(**self.place))
        self.rows = self.open_files.enter_context(pq.ParquetWriter(path, schema))
        self.videos: dict[str, _LosslessVideo] = {}
        for key, frames in cameras.items():
            path = _with_parent(self.root / VIDEO_PATH.format(video_key=key, **self.place))
            self.videos[key] = _LosslessVideo(path, self.fps, *frames.shape[1:3])
            self.open_files.callback(self.videos[key].close)
        self.files += 1
        self.steps_in_file = 0

    def _episode_row(
        self, task: str, length: int, summary: Mapping[str, np.ndarray]
    ) -> dict[str, Any]:
        span = {
            "from_timestamp": self.steps_in_file / self.fps,
            "to_timestamp": (self.steps_in_file + length) / self.fps,
        }
        return {
            "episode_index": len(self.episodes),
            "tasks": [task],
            "length": length,
            "dataset_from_index": self.steps,
            "dataset_to_index": self.steps + length,
            **dict(_under("data", self.place)),
            **dict(_under("videos", dict.fromkeys(self.videos, self.place | span))),
            **dict(_under("stats", {k: self._stats(k, [v], length) for k, v in summary.items()})),
            **dict(_under("meta/episodes", {"chunk_index": 0, "file_index": 0})),
        }

    def _stats(self, key: str, parts: list[np.ndarray], steps: int) -> dict[str, Any]:
        if key in self.videos:
            shades = np.linspace(0, 1, 256)[:, None].repeat(3, axis=1)
            stats = _weighted_stats(shades, np.sum(parts, axis=0))
            stats = {name: values.reshape(3, 1, 1) for name, values in stats.items()}
        else:
            values = np.concatenate(parts).reshape(steps, -1).astype(np.float64)
            stats = _weighted_stats(values, np.ones_like(values))
        return {name: values.tolist() for name, values in stats.items()} | {"count": [steps]}


class _LosslessVideo:
    """H.264 in RGB at quantiser 0: FFmpeg gives back exactly the frames that went in."""

    def __init__(self, path: Path, fps: int, height: int, width: int) -> None:
        self.container = av.open(path, "w")
        # One thread, since x264 notes the number in the file.
        options = {"qp": "0", "g": str(_KEYFRAME_EVERY), "preset": "veryfast", "threads": "1"}
        stream = self.container.add_stream("libx264rgb", rate=fps, options=options)
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = height, width, "rgb24"
        self.stream = stream

    def add(self, frames: np.ndarray) -> None:
        for frame in frames:
            self.container.mux(self.stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))

    def close(self) -> None:
        with self.container:
            self.container.mux(self.stream.encode())


def _feature(values: np.ndarray, fps: int) -> dict[str, Any]:
    shape = list(values.shape[1:]) or [1]
    if values.ndim < 4:
        return {"dtype": values.dtype.name, "shape": shape, "names": None}
    video = {"height": shape[0], "width": shape[1], "channels": 3, "fps": fps}
    video |= {"codec": "h264", "pix_fmt": "gbrp", "is_depth_map": False}
    info = {f"video.{name}": value for name, value in video.items()} | {"has_audio": False}
    names = ["height", "width", "channels"]
    return {"dtype": "video", "shape": shape, "names": names, "info": info}


def _arrow(values: np.ndarray) -> pa.Array:
    """LeRobot stores a feature of shape [1] as scalars."""
    flat, width = pa.array(values.reshape(-1)), values[0].size
    return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)


def _histogram(frames: np.ndarray) -> np.ndarray:
    """How often each shade occurs in each channel, (256, 3): all that statistics need."""
    return np.stack([np.bincount(frames[..., c].ravel(), minlength=256) for c in range(3)], axis=1)


def _weighted_stats(values: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Statistics of each column of (n, width)."""
    mean = np.average(values, axis=0, weights=weights)
    seen = weights > 0
    quantiles = np.quantile(
        values, list(_QUANTILES.values()), axis=0, weights=weights, method="inverted_cdf"
    )
    return {
        "min": values.min(axis=0, where=seen, initial=np.inf),
        "max": values.max(axis=0, where=seen, initial=-np.inf),
        "mean": mean,
        "std": np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights)),
        **dict(zip(_QUANTILES, quantiles, strict=True)),
    }


def _under(prefix: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Nested dictionaries as columns with slashes in their names."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _under(f"{prefix}/{name}", value)
        else:
            yield f"{prefix}/{name}", value


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
