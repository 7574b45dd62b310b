"""The time to one chunk of actions at `policy-base`'s size, with and without the cache.

python benchmarks/policy_speed.py [--threads 2]

The inputs are LIBERO's: two cameras of 128×128, and three keys of state. The weights are random.
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np
import torch

from etude.families.policy.config import CameraSpec, PolicySpec
from etude.families.policy.model import Policy
from etude.families.skills.config import ChunkSpec, SkillsSpec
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


def generate_uncached(prior, features, task, choose, quantizer):
    """The whole sequence again for each token, as the reference does."""
    tokens = torch.zeros(len(task), 0, dtype=torch.int64)
    for place in range(len(prior.positions)):
        hidden = prior.transformer(prior._sequence(features, task, tokens))
        tokens = torch.cat([tokens, choose(prior.output(hidden[:, -1]), place)[:, None]], dim=1)
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    torch.set_num_threads(parser.parse_args().threads)
    cached, uncached, rng = base_policy(), base_policy(), np.random.default_rng(0)
    uncached.load_state_dict(cached.state_dict())
    uncached.network.generate = partial(generate_uncached, uncached.network)
    seen = {
        key: rng.integers(256, size=(128, 128, 3), dtype=np.uint8) for key in cached.spec.cameras
    }
    seen |= {key: rng.normal(size=width) for key, width in cached.spec.state.items()}
    np.testing.assert_allclose(cached.chunk(seen), uncached.chunk(seen), atol=1e-4)

    times = {cached: [], uncached: []}
    for _ in range(ROUNDS):
        for policy, taken in times.items():
            began = time.perf_counter()
            policy.chunk(seen)
            taken.append(1000 * (time.perf_counter() - began))
    ours, theirs = map(statistics.median, times.values())
    print(f"With the cache {ours:.1f} ms, without {theirs:.1f} ms: {ours / theirs:.2f}×")


if __name__ == "__main__":
    main()
