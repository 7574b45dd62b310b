"""How soon tokenizer-compact reaches the PSNR of diffusers' best narrow VQModel.

    python benchmarks/tokenizer_race.py DATA/pusht_human [--seconds 100]

All have 64 tokens of 1,024 codes at 64×64, the same split and loader, and one thread. Each VQModel
trains for `--seconds` of CPU time. The preset then runs through the engine with small budgets.
Decoding the frames into the cache, and scoring, are not timed on either side.
"""

import argparse
import logging
import tempfile
import time
from dataclasses import replace

import torch
from tokenizer_speed import vqmodel
from torch.utils.data import DataLoader, RandomSampler

import etude
from etude.data.split import open_split
from etude.data.windows import images_of
from etude.families.family import Origin
from etude.nn.image_quality import psnr, squared_error
from etude.workflows.presets import family_of, resolve

RIVALS = [  # Widths, a code's channels, learning rate, batch size.
    ((8, 16, 32, 32), 4, 3e-3, 8),
    ((8, 16, 32, 64), 8, 1e-3, 4),
    ((16, 16, 32, 32), 4, 2e-3, 4),
]
BUDGETS = (50, 100, 200, 400)


@torch.no_grad()
def score(reconstruct, val) -> float:
    batches = (batch["image"] / 255 for batch in DataLoader(val, 64))
    errors = [squared_error(reconstruct(images).clamp(0, 1), images) for images in batches]
    return psnr(torch.cat(errors)).mean().item()


def train_rival(widths, channels, lr, batch_size, train, seconds):
    """With the preset's advantages that need no new code: its loss and its schedule."""
    torch.manual_seed(0)
    model = vqmodel(widths, 1, 1024, channels)
    optimizer = torch.optim.Adam(model.parameters(), lr, (0.9, 0.99), fused=True)

    def reconstruct(images):
        planes, quantizer_loss = model(2 * images.movedim(-1, 1).contiguous() - 1, False)
        return (planes.movedim(1, -1) + 1) / 2, quantizer_loss

    started = time.process_time()
    for batch in DataLoader(train, batch_size, sampler=RandomSampler(train, num_samples=10**9)):
        if (done := (time.process_time() - started) / seconds) >= 1:
            break
        optimizer.param_groups[0]["lr"] = lr * min(done / 0.05, (1 - done) / 0.95)
        decoded, quantizer_loss = reconstruct(images := batch["image"] / 255)
        (squared_error(decoded, images).sqrt().mean() + quantizer_loss).backward()
        optimizer.step()
        optimizer.zero_grad()
    return lambda images: reconstruct(images)[0]


def train_preset(config, split):
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        job = family_of(config).job(config, split, Origin())
        etude.train(job.recipe, job.train, replace(config, out=out))
        seconds = time.process_time() - started
    model = job.recipe.model.eval()
    return seconds, lambda images: model.to_images(model.to_codes(images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seconds", type=float, default=100)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable()
    config = replace(resolve("tokenizer-compact"), data=(arguments.data,), device="cpu", threads=1)
    split = open_split(config, ("cameras",))
    train, val = (images_of(corpus, 64) for corpus in (split.train, split.val))
    train.prepare()

    best = 0.0
    for rival in RIVALS:
        decibels = score(train_rival(*rival, train, arguments.seconds), val)
        print(f"VQModel {rival}: {decibels:.2f} dB in {arguments.seconds:.0f} s", flush=True)
        best = max(best, decibels)
    for steps in BUDGETS:
        seconds, reconstruct = train_preset(replace(config, steps=steps), split)
        decibels = score(reconstruct, val)
        print(f"tokenizer-compact, {steps} steps: {decibels:.2f} dB in {seconds:.1f} s")
        if decibels >= best:
            print(f"It took {seconds / arguments.seconds:.3f}× the time to reach {best:.2f} dB.")
            break


if __name__ == "__main__":
    main()
