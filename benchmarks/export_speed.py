"""An exported policy beside PyTorch: the same actions without torch, and the time at batch 1.

python -m venv bare && bare/bin/pip install onnxruntime numpy
python benchmarks/export_speed.py POLICY... --data DATA --bare bare/bin/python --out FOLDER

Both run on one thread, from a recorded observation to a chunk. Rounds alternate, and the best
counts. Files that are in FOLDER already are not exported again.
"""

import argparse
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import etude
from etude.data.episode import spread
from etude.families.policy.deploy.onnx_export import export_onnx
from etude.families.policy.observation_encoder import Inputs
from etude.families.policy.observations import Seen
from etude.nn.sampling import Sampler

OBSERVATIONS = 200
BARE = """
import importlib.util, sys
import numpy, onnxruntime
assert not any(map(importlib.util.find_spec, ["torch", "etude"])), "This Python has torch or etude."
session, given = onnxruntime.InferenceSession(sys.argv[1]), dict(numpy.load(sys.argv[2]))
rows = range(len(next(iter(given.values()))))
chunks = [session.run(None, {k: v[n : n + 1] for k, v in given.items()})[0][0] for n in rows]
numpy.save(sys.argv[3], chunks)
"""


def observations_of(policy, data):
    """For a policy of one task. Each value is (count, ...)."""
    dataset, history = etude.open_dataset(data), policy.spec.senses.history
    episodes = [dataset[index] for index in spread(len(dataset), 20)]
    steps = [(e, n) for e in episodes for n in spread(len(e) - history, OBSERVATIONS // 20)]
    return {
        key: np.stack(
            [e[key][n : n + history][slice(None) if history > 1 else 0] for e, n in steps]
        )
        for key in [*policy.spec.cameras, *policy.spec.state]
    }


def race(rivals, rounds=15, seconds=0.1):
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, call in rivals.items():
            began, calls = time.perf_counter(), 0
            while (spent := time.perf_counter() - began) < seconds:
                call()
                calls += 1
            best[name] = min(best[name], spent / calls)
    return best


def measure(model, path, options):
    policy = etude.load(model, "cpu")
    policy.sampler = Sampler()
    if not path.exists():
        export_onnx(policy, path)
    given = observations_of(policy, options.data)
    rows = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
    files = path.with_suffix(".npz"), path.with_suffix(".npy")
    np.savez(files[0], **given)
    subprocess.run([options.bare, "-I", "-c", BARE, path, *files], check=True)
    errors = np.abs(np.load(files[1]) - [policy.chunk(row) for row in rows]).max(axis=(1, 2))

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session, first = (
        onnxruntime.InferenceSession(path, settings),
        {k: v[:1] for k, v in given.items()},
    )
    seen = Seen.of(rows[0], policy.spec)
    frames = [torch.from_numpy(camera[None]) for camera in seen.frames]
    inputs = Inputs(frames, torch.from_numpy(seen.state[None]), policy.tasks.inputs([None]))
    noise = torch.zeros(1, policy.network.noise_size)
    with torch.inference_mode():
        times = race(
            {
                "onnx": lambda: session.run(None, first),
                "chunk": lambda: policy.chunk(rows[0]),
                "network": lambda: policy(inputs, noise),
            }
        )
    print(
        f"{model}: without torch, {(errors < 1e-4).sum()} of {len(errors)} chunks agree; the "
        f"largest difference is {errors.max():.1e}. onnxruntime takes {1000 * times['onnx']:.2f} "
        f"ms: {times['chunk'] / times['onnx']:.1f}× as fast as policy.chunk, and "
        f"{times['network'] / times['onnx']:.1f}× as its eager network alone.",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--bare", required=True, help="a Python with only onnxruntime and numpy")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for model in options.models:
        measure(
            model, options.out / f"{'-'.join(Path(model).parts[-3:]).strip('/-')}.onnx", options
        )
