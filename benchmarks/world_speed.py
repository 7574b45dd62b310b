"""The world model's speed at the reference sizes, beside the ways that others do it.

Weights are random, which costs the same. Rounds alternate between the rivals, and the best counts.

python benchmarks/world_speed.py
"""

import logging
import time
import warnings

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from etude.families.tokenizer.spec import TokenizerSpec
from etude.families.world.config import ActionSpace, ViewSpec, WorldSpec
from etude.families.world.model import WorldModel
from etude.families.world.recipe import WorldRecipe
from etude.workflows.presets import resolve

FRAMES, TOKENS, CODES, ACTIONS = 20, 16, 512, 7
CHOICES = ActionSpace(discrete=True, size=ACTIONS)


def build(config, size, actions=CHOICES):
    parent = config.parent
    tokenizer = TokenizerSpec(
        network=parent.network, quantizer=parent.quantizer, image_size=size, source_size=size
    )
    spec = WorldSpec(
        tokenizer=tokenizer,
        network=config.network,
        actions=actions,
        cameras=("image",),
        heads=config.heads,
        unlabelled_heads=config.heads,
        keep_detail=config.keep_detail,
    )
    return WorldModel(spec).eval()


def race(rivals, rounds):
    seconds = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, run in rivals.items():
            began = time.perf_counter()
            run()
            seconds[name] = min(seconds[name], time.perf_counter() - began)
    return seconds


def millions(module):
    return sum(parameter.numel() for parameter in module.parameters()) / 1e6


def training(model, config, clips=2):
    recipe = WorldRecipe(model, config, 1, 8).train()
    optimizer = torch.optim.AdamW(model.network.parameters(), fused=True)
    frames = np.random.default_rng(0).integers(256, size=(clips * FRAMES, 128, 128, 3), dtype="u1")
    actions = torch.randint(ACTIONS, (clips, FRAMES))

    def encode():
        return torch.from_numpy(model.tokenizer.eval().encode(frames)).unflatten(0, (clips, -1))

    def step(tokens):
        recipe({"tokens 0": tokens, "actions": actions}, "main", 0)["tokens"].sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    cached = encode()
    seconds = race({"cached": lambda: step(cached), "encoding": lambda: step(encode())}, rounds=2)
    model.eval()
    print(
        f"A training step on {clips} clips: {seconds['cached']:.2f} s from cached tokens, "
        f"{seconds['encoding']:.2f} s encoding them. {seconds['encoding'] / seconds['cached']:.1f}×"
    )


@torch.no_grad()
def imagination(model, regression, batch):
    """From one frame's tokens to those of the 19 that fill the context, greedily."""
    network = model.spec.network
    sizes = {"n_embd": network.width, "n_layer": network.layers, "n_head": network.attention_heads}
    gpt = GPT2LMHeadModel(
        GPT2Config(vocab_size=CODES + ACTIONS, n_positions=FRAMES * (TOKENS + 1), **sizes)
    ).eval()
    first = torch.randint(CODES, (batch, 1, 1, 4, 4))
    actions = torch.randint(ACTIONS, (batch, FRAMES - 1, 1))

    def with_gpt():
        # A bare loop, with the same trick of feeding the last token and the action together.
        cache, pending = None, first.flatten(1)
        for action in actions.unbind(dim=1):
            pending = torch.cat([pending, CODES + action], dim=1)
            for _ in range(TOKENS):
                output = gpt(pending, past_key_values=cache, use_cache=True, logits_to_keep=1)
                cache, pending = output.past_key_values, output.logits[..., :CODES].argmax(dim=-1)

    def autoregressive():
        model.network.greedy(first, actions)

    def regressing():
        memory = regression.network.begin(first, actions[:, :0])
        for action in actions.unbind(dim=1):
            regression.network.advance(memory, action, None, None)

    rivals = {
        f"transformers' GPT-2 ({millions(gpt):.1f}M)": with_gpt,
        f"autoregressive ({millions(model.network):.1f}M)": autoregressive,
        f"latent regression ({millions(regression.network):.1f}M)": regressing,
    }
    seconds = race(rivals, rounds=3)
    print(f"Imagining tokens at batch {batch}:")
    for name, taken in seconds.items():
        rate, ratio = batch * (FRAMES - 1) / taken, next(iter(seconds.values())) / taken
        print(f"  {name:30}{rate:7.1f} frames/s  {ratio:5.2f}×")


def small(batch=16, steps=20, size=(96, 128)):
    spec = WorldSpec(
        tokenizer=None,
        network=resolve("world-small").network,
        actions=ActionSpace(discrete=False, size=7),
        cameras=("image",),
        views=(ViewSpec(size=size, source=size),),
        robot_state={"joints": 6},
    )
    model, actions = WorldModel(spec).eval(), np.zeros((batch, steps, 7))
    frames = np.random.default_rng(0).integers(256, size=(batch, 1, *size, 3), dtype=np.uint8)
    [seconds] = race({"": lambda: model.imagine(frames, actions)}, rounds=3).values()
    rate = batch * steps / seconds
    print(f"world-small, {size[0]}×{size[1]} in and out, at batch {batch}: {rate:,.0f} frames/s")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    base = resolve("world-base")
    # As wide, as deep and with as many weights, over the same grid of fine codes.
    as_large = {"width": 256, "layers": 10, "expansion": 5}
    fine = resolve("world-latent", {"network": as_large})
    reference, regression = build(base, (128, 128)), build(fine, (32, 32))
    print(f"{torch.get_num_threads()} threads")
    training(reference, base)
    for batch in (1, 16):
        imagination(reference, regression, batch)
    small()
