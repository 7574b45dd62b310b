"""The time to one chunk by `policy-base`, with and without its cache, and by `policy-small`.

python benchmarks/policy_speed.py [--threads 2] [--onnx FILE]

The inputs are LIBERO's: two cameras of 128×128, and three keys of state. The weights are random.
`policy-small` gets two cameras of 480×640, which it must shrink first.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from etude.families.policy.config import CameraSpec, PolicySpec
from etude.families.policy.model import Policy
from etude.families.skills.config import ChunkSpec, SkillsSpec
from etude.nn.sampling import Sampler
from etude.workflows.presets import resolve

ROUNDS = 40


def base_policy():
    config, sides = resolve("policy-base"), (128, 128)
    chunk = ChunkSpec(length=config.parent.chunk.length, width=7, scaling="range")
    skills = SkillsSpec(
        chunk=chunk, network=config.parent.network, quantizer=config.parent.quantizer
    )
    spec = PolicySpec(
        network=config.network,
        senses=config.senses,
        acting=config.acting,
        chunk=chunk,
        skills=skills,
        cameras=dict.fromkeys(("front", "wrist"), CameraSpec(size=sides, source=sides)),
        state={"joints": 7, "hand": 3, "gripper": 2},
        tasks=("only",),
    )
    return Policy(spec).eval().requires_grad_(False)


def small_chunk(rng):
    config, camera = resolve("policy-small"), CameraSpec(size=(72, 96), source=(480, 640))
    spec = PolicySpec(
        network=config.network,
        senses=config.senses,
        acting=config.acting,
        chunk=ChunkSpec(length=16, width=7, scaling="standard"),
        skills=None,
        cameras=dict.fromkeys(("front", "wrist"), camera),
        state={"joints": 7},
        tasks=("only",),
    )
    seen = {key: rng.integers(256, size=(2, 480, 640, 3), dtype=np.uint8) for key in spec.cameras}
    return partial(Policy(spec).eval().chunk, seen | {"joints": rng.random((2, 7), np.float32)})


def generate_uncached(prior, context, noise, sampler):
    """The whole sequence again for each token, as the reference does."""
    tokens = torch.zeros(len(noise), 0, dtype=torch.int64)
    for index in range(len(prior.positions)):
        hidden = prior.transformer(prior.sequence(context, tokens))
        token = prior.distribution.sample(prior.output(hidden[:, -1]), noise[:, index], sampler)
        tokens = torch.cat([tokens, token[:, None]], dim=1)
    return tokens


def exported(policy, path, seen, threads):
    """The chunk from an ONNX file, which is written first if need be. That takes minutes."""
    import onnxruntime

    from etude.families.policy.deploy.onnx_export import export_onnx

    if not path.exists():
        export_onnx(policy, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its idle threads would otherwise slow down whoever is timed next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, {key: value[None] for key, value in seen.items()})[0][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--onnx", type=Path, help="Also time the policy as exported to this file")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    cached, uncached, rng = base_policy(), base_policy(), np.random.default_rng(0)
    cached.demonstrated.fit([rng.normal(size=(100, 7))])
    uncached.load_state_dict(cached.state_dict())
    uncached.network.generate = partial(generate_uncached, uncached.network)
    cached.sampler = uncached.sampler = Sampler()  # So that their chunks can be compared.
    seen = {
        key: rng.integers(256, size=(128, 128, 3), dtype=np.uint8) for key in cached.spec.cameras
    }
    seen |= {key: rng.random(width, np.float32) for key, width in cached.spec.state.items()}
    rivals = {"uncached": partial(uncached.chunk, seen), "cached": partial(cached.chunk, seen)}
    if options.onnx:
        rivals["exported"] = exported(cached, options.onnx, seen, options.threads)
    for chunk in rivals.values():
        np.testing.assert_allclose(chunk(), uncached.chunk(seen), atol=1e-4)

    rivals["small"] = small_chunk(rng)
    times = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, chunk in rivals.items():
            began = time.perf_counter()
            chunk()
            times[name].append(1000 * (time.perf_counter() - began))
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    for name, median in medians.items():
        print(f"{name:<9} {median:6.1f} ms  {median / medians['uncached']:.2f}×")


if __name__ == "__main__":
    main()
