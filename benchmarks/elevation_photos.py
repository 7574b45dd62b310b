"""Score an elevation model on cut-outs from other renderers, and on the same over photographs.

elevation-small was tuned on the output of elevation_ray_traced.py, over scikit-image's sample
photographs. NeRF's synthetic set, over frames from robots' cameras, is the test set.

python benchmarks/elevation_photos.py runs/elevation nerf_synthetic --backgrounds DATA [DATA ...]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import etude


def views_in(folder):
    """The object, the elevation and the RGBA image of each view."""
    for episode in etude.open_dataset(folder):
        for file, degrees in zip(episode["file_name"][:], episode["elevation"][:], strict=True):
            yield episode.id, degrees, Image.open(folder / file).convert("RGBA")


def pasted(image, datasets, rng):
    """Over a random square of a random frame."""
    dataset = datasets[rng.integers(len(datasets))]
    frames = dataset[int(rng.integers(len(dataset)))][dataset.cameras[0]]
    frame = Image.fromarray(frames[int(rng.integers(len(frames)))])
    side = min(frame.size) * rng.uniform(0.5, 1)
    left, top = rng.uniform(0, np.array(frame.size) - side)
    behind = frame.resize(image.size, box=(left, top, left + side, top + side))
    behind.paste(image, mask=image)
    return behind


def show(title, names, labels, found):
    errors, (low, high) = np.abs(found.degrees - labels), found.interval.T
    constant = np.abs(labels - np.median(labels)).mean()
    print(
        f"{title}: {len(labels)} views, mean {errors.mean():.1f}°, median {np.median(errors):.1f}° "
        f"(best constant {constant:.1f}°); intervals hold "
        f"{np.mean((low <= labels) & (labels <= high)):.0%}, {np.mean(high - low):.0f}° wide; "
        f"{len(found.warnings)} warnings"
    )
    for name in dict.fromkeys(names) if len({*names}) <= 10 else ():
        print(f"  {name}: {errors[np.array(names) == name].mean():.1f}°")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--backgrounds", nargs="+", default=[], help="Data sets with photographs.")
    options = parser.parse_args()
    model, rng = etude.load(options.model, "cpu"), np.random.default_rng(0)
    names, labels, images = zip(*views_in(options.data), strict=True)
    show("As they are", names, np.array(labels), model.predict(images))
    if datasets := [etude.open_dataset(source) for source in options.backgrounds]:
        cluttered = [pasted(image, datasets, rng) for image in images]
        show("Over photographs", names, np.array(labels), model.predict(cluttered))
