"""CPU time and peak memory of `etude inspect`, on a recording and on ten times as much.

python benchmarks/audit_speed.py CR5

CR5 is a LeRobot v2.1 data set. The larger one repeats its episodes with noise on the states and
actions, so that none is a copy. The peer is PyAV, decoding the same videos to RGB and no more.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def repeat(source, into, times):
    random, tables = np.random.default_rng(0), sorted(source.glob("data/*/*.parquet"))
    records = []
    for number, file in enumerate(tables * times):
        table, name = pq.read_table(file), f"episode_{number:06d}"
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns["episode_index"] = np.full(len(table), number)
        for key in ("observation.state", "action"):
            values = np.array(table[key].to_pylist())
            values *= random.normal(1, 0.05, values.shape[1])
            columns[key] = pa.array(values.tolist(), pa.list_(pa.float32()))
        pq.write_table(pa.table(columns), made(into / f"data/chunk-000/{name}.parquet"))
        for video in source.glob(f"videos/*/*/{file.stem}.mp4"):
            link = into / f"videos/chunk-000/{video.parent.name}/{name}.mp4"
            made(link).symlink_to(video.resolve())
        records.append(json.dumps({"episode_index": number, "length": len(table)}))
    made(into / "meta/episodes.jsonl").write_text("\n".join(records))
    for name in ("info.json", "tasks.jsonl"):
        (into / "meta" / name).write_bytes((source / "meta" / name).read_bytes())


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def inspect(folder):
    command = [sys.executable, "-m", "etude", "inspect", str(folder), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    found = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    seconds = usage.ru_utime + usage.ru_stime
    print(
        f"{found['episodes']} episodes, {found['images_decoded']:,} frames decoded, "
        f"{len(found['flagged_episodes'])} flagged: {seconds:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"
    )
    return seconds


def decode(folder):
    start = time.process_time()
    for video in folder.glob("videos/*/*/*.mp4"):
        with av.open(video) as container:
            container.streams.video[0].thread_count = 1
            converter = av.video.reformatter.VideoReformatter()
            for frame in container.decode(video=0):
                converter.reformat(frame, format="rgb24").to_ndarray()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    once = inspect(data)
    print(f"That is {once / decode(data):.1f} times what decoding alone takes.")
    with tempfile.TemporaryDirectory() as folder:
        repeat(data, Path(folder), 10)
        print(f"Ten times the data takes {inspect(folder) / once:.1f} times as long.")


if __name__ == "__main__":
    main()
