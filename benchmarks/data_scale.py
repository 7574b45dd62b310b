"""How opening time and private memory grow with ten times the data, and how soon an order starts.

    python benchmarks/data_scale.py

Each measurement is a fresh process without torch, whose memory would hide any growth. It opens and
splits the data with an empty cache, fills the cache, and reads 2,000 shuffled examples. Opening
includes loading the format's library.
"""

import io
import logging
import os
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from etude.data.cached import Actions
from etude.data.config import DataConfig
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
