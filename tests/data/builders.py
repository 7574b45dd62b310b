"""Small data sets whose every frame and action shows which step it belongs to."""

import io
import json
import struct
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from etude.data.formats import open_dataset
from etude.data.read_config import ReadConfig

FRONT = "observation.images.front"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def opened(path, **options):
    return open_dataset(path, ReadConfig(**options))


def said(dataset, severity):
    return "\n".join(str(problem) for problem in dataset.problems if problem.severity == severity)


def frames_of(numbers, size=(32, 96)):
    """Reddish frames with each number as 12 bits across the top 8 rows."""
    numbers = np.asarray(numbers)
    frames = np.empty((len(numbers), *size, 3), np.uint8)
    frames[:] = (200, 90, 30)
    bits = (numbers[:, None] >> np.arange(11, -1, -1)) & 1
    frames[:, :8] = (bits * 255)[:, np.arange(size[1]) * 12 // size[1]][:, None, :, None]
    return frames


def numbers_in(frames):
    centres = ((np.arange(12) + 0.5) * frames.shape[2] / 12).astype(int)
    return ((frames[:, 4, centres].mean(-1) > 127) @ (1 << np.arange(11, -1, -1))).tolist()


def actions_of(numbers):
    return np.stack([numbers, np.negative(numbers) / 2], axis=1).astype(np.float32)


def assert_paired(dataset, lengths):
    """Every camera shows the number that the step's action holds."""
    assert said(dataset, "error") == ""
    assert [len(episode) for episode in dataset] == list(lengths)
    assert dataset.cameras
    for episode in dataset:
        for camera in dataset.cameras:
            frames = episode[camera][:]
            assert (frames.dtype, frames.shape) == (np.uint8, episode[camera].shape)
            assert numbers_in(frames) == episode.actions.reshape(len(episode), -1)[:, 0].tolist()


def encoded(frame, kind="PNG", **options):
    file = io.BytesIO()
    (frame if isinstance(frame, Image.Image) else Image.fromarray(frame)).save(
        file, kind, **options
    )
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_video(path, frames, fps=10, codec="libx264", ticks=None, audio=False, turn=0, **options):
    """`ticks` are presentation times in milliseconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", format=options.pop("format", None)) as container:
        speed = {"preset": "veryfast"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate=fps, options=speed | options)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames.shape[1:3]
        encoder.pix_fmt, encoder.thread_count = "yuv420p", 1
        if ticks is not None:
            encoder.time_base = Fraction(1, 1000)
        if audio:
            sound = container.add_stream("aac", rate=8000)
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f4"), "fltp", "mono")
            silence.sample_rate = 8000
            container.mux([*sound.encode(silence), *sound.encode()])
        for i, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            if ticks is not None:
                frame.pts, frame.time_base = int(ticks[i]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if turn:  # Into the track header's matrix, which the oldest PyAV cannot write.
        raw, angle = bytearray(path.read_bytes()), np.radians(turn)
        cos, sin = round(65536 * np.cos(angle)), round(65536 * np.sin(angle))
        struct.pack_into(">5i", raw, raw.rindex(b"tkhd") + 44, cos, -sin, 0, sin, cos)
        path.write_bytes(raw)
    return path


def write_lerobot(root, lengths=(6, 9, 7), ids=None, version="v2.1", rows=None, **info):
    """`rows` may change each episode's columns before they are written."""
    ids, starts = ids or range(len(lengths)), np.cumsum([0, *lengths])
    tables, records = [], []
    for number, start, length in zip(ids, starts.tolist(), lengths, strict=False):
        steps = np.arange(start, start + length)
        columns = {
            "action": pa.array(actions_of(steps).tolist(), pa.list_(pa.float32())),
            "observation.state": pa.array(actions_of(steps + 1).tolist(), pa.list_(pa.float32())),
            "timestamp": (np.arange(length) / 10).astype(np.float32),
            "frame_index": np.arange(length),
            "episode_index": np.full(length, number),
            "index": steps + 500,
            "task_index": np.full(length, number % 2),
        }
        tables.append(pa.table(rows(columns) if rows else columns))
        records.append({"episode_index": number, "tasks": [TASKS[number % 2]], "length": length})
        if version == "v3.0":
            records[-1] |= {
                **{f"{kind}/{part}_index": 0 for kind in KINDS for part in ("chunk", "file")},
                "dataset_from_index": start + 500,
                "dataset_to_index": start + length + 500,
                f"videos/{FRONT}/from_timestamp": start / 10,
                f"videos/{FRONT}/to_timestamp": (start + length) / 10,
            }
        else:
            write_table(root / f"data/chunk-000/episode_{number:06d}.parquet", tables[-1])
            write_video(video_of(root, number), frames_of(steps))
    tasks = [{"task_index": i, "task": task} for i, task in enumerate(TASKS)]
    if version == "v3.0":
        write_table(root / "data/chunk-000/file-000.parquet", pa.concat_tables(tables))
        write_video(root / f"videos/{FRONT}/chunk-000/file-000.mp4", frames_of(range(starts[-1])))
        write_table(
            root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(records)
        )
        write_table(root / "meta/tasks.parquet", pa.Table.from_pylist(tasks))
    else:
        write(root / "meta/episodes.jsonl", json_lines(records))
        write(root / "meta/tasks.jsonl", json_lines(tasks))
    features = {
        FRONT: {"dtype": "video", "shape": [32, 96, 3]},
        "action": {"dtype": "float32", "shape": [2]},
    }
    features = {k: v for k, v in (features | info.pop("features", {})).items() if v is not None}
    info = {"codebase_version": version, "fps": 10, "features": features} | info
    write(root / "meta/info.json", json.dumps(info))
    return root


TASKS = ("stack the cups", "öffne die Tür")
KINDS = ("data", f"videos/{FRONT}")


def video_of(root, number):
    return root / f"videos/chunk-000/{FRONT}/episode_{number:06d}.mp4"


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=5)


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
