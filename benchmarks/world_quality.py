"""world-small against world-latent, by their last weights, on each data set's held-out episodes.

    python benchmarks/world_quality.py DATA... --out runs/quality

The last weights, and not best/, since the held-out episodes have no part in choosing them.
world-small was tuned on another recording of `push`, and on training episodes of the CR5 and the
G1: those that `--val-fraction 0.3` holds out, once `--pick.exclude` has the held-out ones.
The same command again resumes.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch

import etude
from etude.data.frames import resize
from etude.families.tokenizer import perceptual
from etude.families.tokenizer.config import ImageMetrics
from etude.families.world.config import PROMPT, shrunk
from etude.families.world.labels import robot_states

AHEAD = 20
SIDE = 64
"""The longer one of world-latent's frames, at which all are compared."""


def distances(model, episodes):
    """ResNet-18's, at frame 20 of a clip from every tenth step: the model's, and repeating's."""
    compare = perceptual.comparisons(ImageMetrics(perceptual="resnet18"), model.device)["resnet18"]
    camera, rows = model.spec.cameras[0], []
    for episode in episodes:
        spans = np.arange(0, len(episode) - PROMPT - AHEAD, 10)[:, None] + np.arange(PROMPT + AHEAD)
        frames, state = episode[camera][:][spans], robot_states(episode, model.spec)[spans]
        imagined = model.imagine(
            frames[:, :PROMPT], episode.actions[spans[:, :-1]], state=state[:, :PROMPT]
        )
        size = shrunk(frames.shape[2:4], SIDE / max(frames.shape[2:4]))
        true, *guesses = (
            torch.tensor(resize(each, size)) / 255
            for each in (frames[:, -1], imagined[:, -1], frames[:, PROMPT - 1])
        )
        with torch.no_grad():
            rows.append(torch.stack([compare(guess, true) for guess in guesses], dim=1))
    return torch.cat(rows).mean(dim=0).tolist()


def measure(preset, data, run):
    began = time.process_time()
    etude.train_preset(preset, data=data, out=run, threads=1, workers=0)
    minutes, model = (time.process_time() - began) / 60, etude.load(run / "model", "cpu")
    figures = etude.evaluate(model).to_dict()
    held_out = [e for e in etude.open_dataset(data) if e.id in figures["held_out"]]
    own, repeating = distances(model, held_out)
    shown = ("faithful_horizon", "psnr", "psnr_repeat_last", "action_sensitivity")
    return {"cpu_minutes": minutes, "distance": own, "distance_repeat_last": repeating} | {
        key: figures[key] for key in shown
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--presets", nargs="+", default=["world-small", "world-latent"])
    options = parser.parse_args()
    for data in options.data:
        for preset in options.presets:
            figures = measure(preset, data, options.out / f"{data.name}-{preset}")
            print(data.name, preset, json.dumps(figures), flush=True)
