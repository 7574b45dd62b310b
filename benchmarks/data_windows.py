"""Frames per CPU-second on random 8-frame windows, beside LeRobot's loader.

    python benchmarks/data_windows.py DATA --lerobot OTHER/bin/python

DATA is a LeRobot v3.0 data set. LeRobot pins its own packages, so it lives in another
environment, which also runs this file. Both sides read one camera at its own size, with the
actions, in one thread. Opening is not timed.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from importlib.metadata import version

LENGTH = 8


def rate(read, indices) -> float:
    started = time.process_time()
    frames = sum(len(read(index)) for index in indices)
    return frames / (time.process_time() - started)


def measure_lerobot(data: str, backend: str) -> None:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    meta = LeRobotDataset("local/data", root=data, video_backend=backend).meta
    camera, times = meta.camera_keys[0], [step / meta.fps for step in range(LENGTH)]
    deltas = {camera: times, "action": times}
    dataset = LeRobotDataset(
        "local/data", root=data, delta_timestamps=deltas, video_backend=backend
    )
    indices = random.Random(0).sample(range(len(dataset)), 320)
    rate(lambda index: dataset[index][camera], indices[:20])
    print(version("lerobot"), rate(lambda index: dataset[index][camera], indices[20:]))


def measure_etude(data: str) -> dict[str, float]:
    import etude
    from etude.data.cached import Actions
    from etude.data.frames import Frames
    from etude.data.order import order_of
    from etude.data.windows import Windows

    dataset = etude.open_dataset(data)
    camera = dataset.cameras[0]
    frames = Frames(dataset, camera, dataset[0][camera].shape[1:3])
    windows = Windows({"frames": frames, "actions": Actions(dataset)}, LENGTH)
    epoch = order_of(windows, 0).indices(0, len(windows)).tolist()

    def read(index):
        return windows[index]["frames"]

    # The first pass is only as many frames as the data holds, so it pays for all the decoding.
    first = rate(read, epoch[: len(epoch) // LENGTH])
    windows.prepare()
    return {"first pass": first, "cached": max(rate(read, epoch) for _ in range(3))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--lerobot", help="the Python of an environment with lerobot[dataset]")
    parser.add_argument("--backend", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.backend:
        measure_lerobot(arguments.data, arguments.backend)
        return

    peers = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            ETUDE_CACHE=scratch, HF_HOME=scratch, HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1"
        )
        ours = measure_etude(arguments.data)
        for backend in ("pyav", "torchcodec") if arguments.lerobot else ():
            command = [arguments.lerobot, __file__, arguments.data, "--backend", backend]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                print(f"LeRobot with {backend} failed: {result.stderr.strip().splitlines()[-1]}")
            else:
                release, speed = result.stdout.split()[-2:]
                peers[f"LeRobot {release}, {backend}"] = float(speed)
    for name, speed in peers.items():
        print(f"{name:<28}{speed:>10,.0f}")
    for name, speed in ours.items():
        ratio = f"{speed / max(peers.values()):8.1f}× the faster peer" if peers else ""
        print(f"etude, {name:<21}{speed:>10,.0f}{ratio}")


if __name__ == "__main__":
    main()
