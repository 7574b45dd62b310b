"""elevation-small's speed on one core: training on cached features, and predicting.

Prediction starts from raw pictures and ends with intervals. Its rival, transformers' forward pass
of the whole backbone, is handed finished tensors of the same size. The best of a few rounds counts.

python benchmarks/elevation_speed.py
"""

import logging
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from transformers import AutoModel

import etude
from etude.data.config import DataConfig
from etude.data.split import open_corpus
from etude.families.elevation.config import ViewsConfig
from etude.families.elevation.examples import AllViews, Extractor
from etude.families.elevation.rendering.collect import write_views
from etude.report.curves import read_rows
from etude.storage import cache
from etude.workflows.presets import resolve
from etude.workflows.training import train_config

VIEWS, EPOCHS = 256, 24


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def cached_epoch(config):
    """Through the whole engine. The first and the last logged stretch include setting up."""
    train_config(config)
    rows = read_rows(config.out / "metrics.jsonl")
    first, last = rows[0], rows[-2]
    return (last["time/seconds"] - first["time/seconds"]) / (last["epoch"] - first["epoch"])


def recomputing(model, data):
    """The features alone, with no training."""
    views = AllViews(open_corpus(DataConfig(data=data)), model, Extractor(model, model.device))
    cache.clear()
    return seconds(views.prepare)


@torch.inference_mode()
def race(model, whole, pictures, rounds):
    pixels = torch.stack([model.square(picture) for picture in pictures])
    rivals = (lambda: model.predict(pictures), lambda: whole(pixels))
    times = [[seconds(rival) for rival in rivals] for _ in range(rounds)]
    ours, theirs = (1000 * min(own) / len(pictures) for own in zip(*times, strict=True))
    print(
        f"Predicting {len(pictures)} at once: {ours:.1f} ms a picture, against transformers' "
        f"{theirs:.1f} ms: {theirs / ours:.2f}× as fast"
    )


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):  # Or the cache would be filled on every core.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["ETUDE_CACHE"] = str(folder / "cache")
        write_views(ViewsConfig(out=folder / "views", count=VIEWS))
        data = (str(folder / "views"),)
        config = replace(
            resolve("elevation-small"),
            data=data,
            out=folder / "run",
            device="cpu",
            threads=1,
            val_fraction=0,
            calibration_fraction=0,
            built_in_views=0,
            epochs=EPOCHS,
            log_every="4ep",
            eval_every=0,
        )
        cached = cached_epoch(config)
        model = etude.load(config.out, "cpu")
        fresh = recomputing(model, data)
        print(
            f"An epoch on cached features: {VIEWS / cached:,.0f} views a second, against "
            f"{VIEWS / fresh:.1f} for recomputing them: {fresh / cached:.0f}× as fast"
        )
        whole = AutoModel.from_pretrained(config.backbone.name).eval()
        pictures = [
            view for episode in etude.open_dataset(data[0])[:4] for view in episode["image"][:]
        ]
        race(model, whole, pictures[:1], rounds=10)
        race(model, whole, pictures, rounds=3)
