"""Pictures per CPU-second from shuffled JPEG shards, beside the webdataset package.

    python benchmarks/data_shards.py

The shards come from webdataset's own writer. Both sides give every picture once, as a uint8 array
of its own size, in one thread. Each pass includes opening, and the best of three counts.
"""

import io
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import webdataset
from PIL import Image

from etude.data.config import DataConfig
from etude.data.order import order_of
from etude.data.split import open_corpus
from etude.data.windows import images_of
from etude.storage import cache, pinned

SHARDS = 4


def write_shards(folder: Path, side: int, count: int) -> str:
    generator, jpegs = np.random.default_rng(0), []
    for _ in range(50):
        blobs = Image.fromarray(generator.integers(0, 256, (8, 8, 3), np.uint8)).resize(
            (side, side)
        )
        grainy = np.asarray(blobs) + generator.normal(0, 4, (side, side, 3))
        file = io.BytesIO()
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
        jpegs.append(file.getvalue())
    for shard in range(SHARDS):
        with webdataset.TarWriter(str(folder / f"{side}-{shard}.tar")) as writer:
            for key in range(shard, count, SHARDS):
                writer.write({"__key__": f"{key:06d}", "jpg": jpegs[key % 50], "cls": key % 10})
    return f"{folder}/{side}-{{0..{SHARDS - 1}}}.tar"


def read_peer(pattern: str) -> int:
    samples = webdataset.WebDataset(pattern, shardshuffle=SHARDS).shuffle(1000)
    return sum(1 for _ in samples.decode("rgb8", only="jpg").to_tuple("jpg"))


def read_ours(pattern: str, side: int, *, room: str, cold: bool) -> int:
    os.environ["ETUDE_CACHE_SIZE"] = room
    if cold:
        pinned.release()
        cache.clear()
    pictures = images_of(open_corpus(DataConfig(data=(pattern,))), side)
    pictures.prepare()
    return sum(
        "image" in pictures[i] for i in order_of(pictures, 0).indices(0, len(pictures)).tolist()
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ETUDE_CACHE"] = scratch
        for side, count in [(64, 4000), (256, 1200)]:
            pattern = write_shards(Path(scratch), side, count)
            ours = partial(read_ours, pattern, side)
            readers = {
                f"webdataset {webdataset.__version__}": partial(read_peer, pattern),
                "etude, first pass": partial(ours, room="50GB", cold=True),
                "etude, later passes": partial(ours, room="50GB", cold=False),
                # With room for only the index, these behave as a set too large to cache does.
                "etude, large set, first pass": partial(ours, room="5MB", cold=True),
                "etude, large set, later passes": partial(ours, room="5MB", cold=False),
            }
            speeds = dict.fromkeys(readers, 0.0)
            for _ in range(3):
                for name, read in readers.items():
                    started = time.process_time()
                    assert read() == count
                    speeds[name] = max(speeds[name], count / (time.process_time() - started))
            print(f"{side}×{side}")
            peer = next(iter(speeds.values()))
            for name, speed in speeds.items():
                print(f"  {name:<32}{speed:>9,.0f}{speed / peer:8.2f}×")


if __name__ == "__main__":
    main()
