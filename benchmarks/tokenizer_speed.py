"""The same VQGAN in etude and in diffusers: images a second, training and encoding.

    python benchmarks/tokenizer_speed.py

diffusers makes each model and etude imports it, so the weights are the same too. Both sides take
uint8 images, minimise the L1 and quantiser losses with fused Adam, and take turns.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import torch
from diffusers import VQModel

from etude.families.tokenizer.config import PerceptualConfig
from etude.families.tokenizer.objective import TokenizerRecipe
from etude.workflows.importing import import_checkpoint
from etude.workflows.presets import resolve

ROUNDS = 5
SHAPES = {  # Widths, blocks to a level, codes, their channels, batch size.
    "narrow": ((16, 16, 32, 32), 1, 1024, 8, 16),
    "IRIS's widths": ((64,) * 5, 2, 512, 512, 4),
    "MUSE's widths": ((128, 256, 256, 512, 768), 2, 8192, 64, 1),
}


def vqmodel(widths, blocks, codes, channels) -> VQModel:
    return VQModel(
        down_block_types=("DownEncoderBlock2D",) * len(widths),
        up_block_types=("UpDecoderBlock2D",) * len(widths),
        block_out_channels=widths,
        layers_per_block=blocks,
        latent_channels=channels,
        num_vq_embeddings=codes,
        norm_num_groups=min(32, widths[0] // 2),
        sample_size=64,
    )


def stepper(module, loss):
    optimizer = torch.optim.Adam(module.parameters(), 1e-5, fused=True)

    def step():
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(name, *shape, batch_size) -> None:
    theirs = vqmodel(*shape)
    with tempfile.TemporaryDirectory() as folder:
        theirs.save_pretrained(folder)
        ours = import_checkpoint(folder, Path(folder, "ours")).requires_grad_()
    config = replace(resolve("tokenizer-base"), perceptual=PerceptualConfig())
    recipe = TokenizerRecipe(ours, config, budget=1)
    images = torch.randint(256, (batch_size, 64, 64, 3), dtype=torch.uint8)

    def planes():
        return (images.movedim(-1, 1) / 127.5 - 1).contiguous()

    def their_loss():
        decoded, quantizer_loss = theirs(target := planes(), return_dict=False)
        return (decoded - target).abs().mean() + quantizer_loss

    def our_loss():
        return recipe({"image": images}, "main", 0)["loss"].mean()

    @torch.no_grad()
    def their_tokens():
        return theirs.quantize(theirs.encode(planes()).latents)[2][2]

    tasks = {
        "train": (stepper(ours, our_loss), stepper(theirs, their_loss)),
        "encode": (lambda: ours.encode(images), their_tokens),
    }
    for task, sides in tasks.items():
        _, *rounds = [[seconds(side) for side in sides] for _ in range(1 + ROUNDS)]
        us, them = (batch_size / median(times) for times in zip(*rounds, strict=True))
        print(f"{name}, {task}: {us / them:.2f}× diffusers ({us:.1f} against {them:.1f} images/s)")


if __name__ == "__main__":
    print(f"64×64 images, {torch.get_num_threads()} thread(s)")
    for name, (*shape, batch_size) in SHAPES.items():
        compare(name, *shape, batch_size=batch_size)
