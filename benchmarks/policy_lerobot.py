"""policy-small against LeRobot's own ACT and Diffusion on PushT, for the same CPU time.

In LeRobot's environment, with etude and its `pusht` extra installed:

    python benchmarks/policy_lerobot.py PUSHT --out runs/lerobot

etude trains first, and its time, decoding and validation included, is the others' budget. They get
all of the data, decoded beforehand, and their rates decay to 0 within that time. Their sizes were
chosen once, as a CPU user would, and not tuned. `etude eval` scores each on the same layouts. The
same command again resumes.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors
from safetensors.torch import load_file

import etude

IMAGE, STATE = "observation.image", "observation.state"
BATCH = 16
SIZES = {
    "act": {
        "chunk_size": 16,
        "dim_model": 128,
        "n_heads": 4,
        "dim_feedforward": 512,
        "n_encoder_layers": 2,
        "n_vae_encoder_layers": 1,
        "optimizer_lr": 5e-4,
        "optimizer_lr_backbone": 1e-4,
    },
    "diffusion": {
        "n_obs_steps": 1,
        "horizon": 16,
        "crop_shape": (84, 84),
        "down_dims": (64, 128),
        "noise_scheduler_type": "DDIM",
        "num_inference_steps": 10,
        "optimizer_lr": 1e-3,
    },
}
"""Both start from a pretrained ResNet-18, as LeRobot's defaults do, and execute 8 actions."""


def train_etude(data, out, **flags):
    began = time.process_time()
    read = {"state": ["agent_pos"]}
    etude.train_preset("policy-small", data=data, out=out, read=read, threads=1, workers=0, **flags)
    return time.process_time() - began


def train_lerobot(kind, data, out, seconds):
    episodes = etude.open_dataset(data)
    columns = {
        IMAGE: np.concatenate([episode["img"][:] for episode in episodes]),
        STATE: np.concatenate([episode["state"][:][:, :2] for episode in episodes]),
        "action": np.concatenate([episode.actions for episode in episodes]),
    }
    lengths = [len(episode) for episode in episodes]
    ends = np.cumsum(lengths).repeat(lengths)
    policy, before, after = build(kind, columns)
    optimizer = policy.config.get_optimizer_preset().build(policy.get_optim_params())
    peaks = [group["lr"] for group in optimizer.param_groups]

    rng, began, steps = np.random.default_rng(0), time.process_time(), 0
    while (spent := (time.process_time() - began) / seconds) < 1:
        rows, steps = rng.integers(len(ends), size=BATCH), steps + 1
        ahead, last = rows[:, None] + np.arange(16), ends[rows, None] - 1
        state = torch.tensor(columns[STATE][rows])
        batch = {
            IMAGE: torch.tensor(columns[IMAGE][rows]).movedim(-1, 1) / 255,
            STATE: state[:, None] if kind == "diffusion" else state,
            "action": torch.tensor(columns["action"][np.minimum(ahead, last)]),
            "action_is_pad": torch.tensor(ahead > last),
        }
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak * min(steps / 30, 1) * (1 + math.cos(math.pi * spent)) / 2
        policy(before(batch))[0].backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 10)
        optimizer.step()
        optimizer.zero_grad()
    print(f"{kind}: {steps:,} steps of {BATCH}", flush=True)
    for part in (policy, before, after):
        part.save_pretrained(out)
    return time.process_time() - began


def build(kind, columns):
    torch.manual_seed(0)
    config = make_policy_config(
        kind,
        input_features={
            IMAGE: PolicyFeature(FeatureType.VISUAL, (3, 96, 96)),
            STATE: PolicyFeature(FeatureType.STATE, (2,)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
        device="cpu",
        pretrained_backbone_weights=None,
        n_action_steps=8,
        **SIZES[kind],
    )
    policy = get_policy_class(kind)(config).train()
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    [backbone] = [part for name, part in policy.named_modules() if name.endswith("backbone")]
    own, theirs = backbone.state_dict(), ["conv1", "bn1", "", "", *(f"layer{n}" for n in "1234")]
    for name in own:  # Diffusion numbers the layers that ACT names.
        first, _, rest = name.partition(".")
        own[name] = weights[f"{theirs[int(first)] if first.isdigit() else first}.{rest}"]
    backbone.load_state_dict(own)

    imagenet = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    stats = {IMAGE: {name: torch.tensor(rgb).view(3, 1, 1) for name, rgb in imagenet.items()}}
    for key in (STATE, "action"):
        names = ("mean", "std", "min", "max")
        stats[key] = {name: torch.tensor(getattr(columns[key], name)(axis=0)) for name in names}
    return policy, *make_pre_post_processors(config, dataset_stats=stats)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="Diffusion Policy's PushT data, as zarr")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--count", type=int, default=100, help="Episodes to score")
    options = parser.parse_args()
    torch.set_num_threads(1)

    def measure(name, train):
        folder, timing = options.out / name, options.out / f"{name}.seconds"
        if not timing.exists():
            timing.write_text(json.dumps(train(folder)))
        seconds = json.loads(timing.read_text())
        figures = etude.evaluate(folder, env="pusht", count=options.count, workers=0).to_dict()
        print(
            f"{name}: score {figures['score']:.3f}, success {figures['success_rate']:.0%}, "
            f"{seconds:.0f} CPU-seconds",
            flush=True,
        )
        return seconds

    budget = measure("etude", lambda out: train_etude(options.data, out))
    measure("etude-short", lambda out: train_etude(options.data, out, steps=300, val_fraction=0))
    for kind in SIZES:
        measure(kind, lambda out, kind=kind: train_lerobot(kind, options.data, out, budget))


if __name__ == "__main__":
    main()
