"""How opening time and private memory grow with ten times the data, and how soon an order starts.

    python benchmarks/data_scale.py

Each measurement is a fresh process without torch, whose memory would hide any growth. It opens and
splits the data with an empty cache, fills the cache, and reads 2,000 shuffled examples. Opening
includes loading the format's library. Awkward layouts are only opened, after their libraries have
loaded, so that no fixed cost hides their growth.
"""

import io
import json
import logging
import os
import tarfile
import tempfile
import time
import timeit
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from etude.data.cached import Actions
from etude.data.config import DataConfig
from etude.data.formats import open_dataset
from etude.data.frames import Frames
from etude.data.mixture import Mixture
from etude.data.order import BlockShuffled, Shuffled, order_of
from etude.data.recording import Recording, write_lerobot
from etude.data.split import open_split
from etude.data.windows import images_of, windows_of
from etude.storage import cache

SIDE, PER_FILE, STEPS = 32, 1000, 100
FEW, MANY = 5000, 50_000


def jpeg() -> bytes:
    file = io.BytesIO()
    Image.effect_noise((SIDE, SIDE), 40).convert("RGB").save(file, "JPEG")
    return file.getvalue()


def write_tars(folder: Path, count: int) -> None:
    raw = jpeg()
    for number in range(count // PER_FILE):
        with tarfile.open(folder / f"{number}.tar", "w") as tar:
            for key in range(PER_FILE):
                member = tarfile.TarInfo(f"{key}.jpg")
                member.size = len(raw)
                tar.addfile(member, io.BytesIO(raw))


def write_parquet(folder: Path, count: int) -> None:
    for number in range(count // PER_FILE):
        table = pa.table({"image": [jpeg() for _ in range(10)] * (PER_FILE // 10)})
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=250)


def write_images(folder: Path, count: int) -> None:
    raw = jpeg()
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(raw)


def episode(steps: int = STEPS) -> tuple[np.ndarray, np.ndarray]:
    actions = np.random.default_rng(0).random((steps, 14), np.float32)
    return np.ones((steps, SIDE, SIDE, 3), np.uint8), actions


def write_episodes(folder: Path, count: int) -> None:
    columns = dict(zip(("observation.images.top", "action"), episode(), strict=True))
    write_lerobot(folder, [Recording("", columns)] * (count // STEPS), fps=30, robot_type="none")


def write_demos(folder: Path, count: int) -> None:
    import h5py

    with h5py.File(folder / "demos.hdf5", "w") as file:
        for number in range(count // STEPS):
            demo = file.create_group(f"data/demo_{number}")
            demo["obs/image"], demo["actions"] = episode()


def write_buffer(folder: Path, count: int) -> None:
    import zarr

    root = zarr.open_group(folder, mode="w", zarr_format=2)
    root.create_array("meta/episode_ends", data=np.arange(STEPS, count + 1, STEPS))
    for name, values in zip(("img", "action"), episode(count), strict=True):
        root.create_array(f"data/{name}", data=values, chunks=(STEPS, *values.shape[1:]))


def write_arrays_beside_mean(folder: Path, count: int) -> None:
    for name in ("mean", *(f"{key}_{n}" for n in range(count) for key in ("state", "actions"))):
        np.save(folder / f"{name}.npy", np.ones((10, 2), np.float32))


def write_class_folders(folder: Path, count: int) -> None:
    for number in range(count):
        (own := folder / f"class{number}").mkdir()
        write_images(own, 1)
        (own / "metadata.csv").write_text(f"file_name,is{number}x\n0.jpg,1\n")


def write_sparse_records(folder: Path, count: int) -> None:
    write_images(folder, count)
    records = ({"file_name": f"{n}.jpg", f"tag{n}x": 1} for n in range(count))
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, records)))


def write_wide_tables(folder: Path, count: int) -> None:
    for number in range(2):
        (own := folder / f"episode{number}").mkdir()
        write_images(own, 3)
        names = [f"{kind}{n}x" for n in range(count) for kind in ("action_", "sensor", "joint_")]
        rows = [names[:: 1 - 2 * number], *[["0.5"] * len(names)] * 3]
        (own / "steps.csv").write_text("\n".join(map(",".join, rows)))


def time_layouts() -> None:
    writers = {
        "episodes beside mean.npy": write_arrays_beside_mean,
        "class folders with tables": write_class_folders,
        "records with keys of their own": write_sparse_records,
        "triples of CSV columns": write_wide_tables,
    }
    for name, write in writers.items():
        costs = []
        for count in (2, 100, 1000):  # The first only loads the libraries.
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder), count)
                seconds = min(
                    timeit.repeat(
                        partial(open_dataset, folder), timer=time.process_time, repeat=3, number=1
                    )
                )
                tracemalloc.start()
                open_dataset(folder)
                costs.append((seconds, tracemalloc.get_traced_memory()[1] / 1e6))
                tracemalloc.stop()
        (quick, small), (slow, large) = costs[1:]
        print(
            f"From 100 to 1,000 {name}: {quick:.2f} to {slow:.2f} s ({slow / quick:.1f}×), "
            f"peak {small:.1f} to {large:.1f} MB ({large / small:.1f}×)"
        )


def measure(folder: str, room: str) -> tuple[float, int, int]:
    """CPU-seconds to open, private bytes after reading, and bytes in the cache."""
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(ETUDE_CACHE=scratch, ETUDE_CACHE_SIZE=room)
        started = time.process_time()
        corpus = open_split(DataConfig(data=(folder,))).train
        seconds = time.process_time() - started
        if corpus.datasets[0].stills:
            examples = images_of(corpus, SIDE)
        else:
            examples = windows_of(corpus, fields, 8)
        examples.prepare()
        for index in order_of(examples, 0).indices(0, 2000).tolist():
            examples[index]
        memory = psutil.Process().memory_info()
        return seconds, memory.rss - memory.shared, sum(entry.size for entry in cache.entries())


def fields(dataset):
    return {"frames": Frames(dataset, dataset.cameras[0], SIDE), "actions": Actions(dataset)}


def in_fresh_process(folder: Path, room: str = "50GB") -> tuple[float, int, int]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, str(folder), room).result()


def time_orders() -> None:
    orders = {
        "full shuffle": lambda: Shuffled(10**9, 0),
        "100,000 shards": lambda: BlockShuffled(np.full(10**5, 10**4), 8, 0),
        "mixture of 10": lambda: Mixture([range(10**8)] * 10, range(1, 11)).order(0),
    }
    for name, make in orders.items():
        started = time.process_time()
        order = make()
        order.indices(7 * 10**9, 64)
        begun = time.process_time()
        for batch in range(5000):
            order.indices(7 * 10**9 + 64 * batch, 64)
        each = (time.process_time() - begun) / 5000 * 1e6
        print(
            f"Order of 10⁹, {name}: starts in {begun - started:.3f} s, {each:.0f} µs a batch of 64"
        )


def main() -> None:
    time_orders()
    time_layouts()
    writers = {
        "LeRobot": write_episodes,
        "HDF5": write_demos,
        "zarr": write_buffer,
        "WebDataset": write_tars,
        "image parquet": write_parquet,
        "image folder": write_images,
    }
    print(f"From {FEW:,} to {MANY:,} frames:")
    for name, write in writers.items():
        with tempfile.TemporaryDirectory() as scratch:
            results = []
            for count in (FEW, MANY):
                folder = Path(scratch, str(count))
                folder.mkdir()
                write(folder, count)
                results.append(in_fresh_process(folder))
            (quick, small, _), (slow, large, whole) = results
            kept = in_fresh_process(folder, room=str(whole // 10))[2]
        print(
            f"  {name:<14} opens in {quick:.2f} to {slow:.2f} s ({slow / quick:.1f}×); private "
            f"memory {small / 1e6:.0f} to {large / 1e6:.0f} MB ({large / small - 1:+.0%}); with a "
            f"tenth of the cache that it needs, it fills {kept / (whole // 10):.0%} of the bound"
        )


if __name__ == "__main__":
    main()
