"""Small recipes and data that use every source of randomness the engine has to tame."""

import json
import random
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

import etude
from etude.storage.settings import override


class Points(torch.utils.data.Dataset):
    """Regression pairs, augmented from all three global generators."""

    def __init__(self, size=50, jitter=0.05, poisoned=(), bad=(), seconds=0.0):
        generator = torch.Generator().manual_seed(size)
        self.x = torch.randn(size, 4, generator=generator)
        self.y = self.x.roll(1, dims=1).sin()
        self.mask = torch.rand(size, 4, generator=generator) < torch.linspace(0, 1, size)[:, None]
        self.x[list(poisoned)] = torch.nan
        self.jitter, self.bad, self.seconds = jitter, bad, seconds

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        if self.seconds:
            time.sleep(self.seconds)
        if index in self.bad:
            raise etude.BadSampleError(f"point {index} is torn.")
        x = self.x[index] + self.jitter * (torch.randn(4) + np.random.randn() + random.random())
        return {"x": x, "y": self.y[index], "mask": self.mask[index], "index": index}


def network(outputs=4, dropout=0.2, norm=nn.LayerNorm):
    hidden = nn.Sequential(nn.Linear(17, 17), norm(17), nn.Tanh(), nn.Dropout(dropout))
    return nn.Sequential(nn.Linear(4, 17), hidden, nn.Linear(17, outputs))


class Regression(etude.Recipe):
    def __init__(self, **options):
        super().__init__()
        torch.manual_seed(0)
        self.net = network(**options)

    def forward(self, batch, phase, step):
        return {
            "loss": (self.net(batch["x"]) - batch["y"]).square().mean(1),
            # Logged, these show which examples and which noise each step had.
            "index": batch["index"].float().sqrt(),
            "noise": torch.randn(len(batch["x"])),
        }

    def blocks(self):
        return [self.net[1]]


class WithBatchNorm(Regression):
    def __init__(self):
        super().__init__(norm=nn.BatchNorm1d, dropout=0.0)


class Masked(Regression):
    """Two terms with different numbers of valid items, and no `loss` of its own."""

    def counts(self, batch):
        return {"inside": batch["mask"].sum(), "outside": (~batch["mask"]).sum()}

    def forward(self, batch, phase, step):
        error = self.net(batch["x"]) - batch["y"]
        return {
            "inside": (error.square() * batch["mask"]).sum(1),
            "outside": (error.abs() * ~batch["mask"]).sum(1),
        }


class Stateful(Regression):
    """Has buffers from `fit` and from `after_step`, and a layer that only some batches use."""

    def __init__(self):
        super().__init__()
        self.rare = nn.Linear(4, 4)
        self.register_buffer("offset", torch.zeros(0))
        self.register_buffer("seen", torch.zeros(4))

    def fit(self, dataset):
        self.offset = dataset.y.mean(0) + torch.randn(4) / 100

    def forward(self, batch, phase, step):
        guess = self.net(batch["x"]) + self.offset + self.seen / 1000
        if step % 3 == 2:
            guess = self.rare(guess)
        return {"loss": (guess - batch["y"]).square().mean(1), "inputs": batch["x"].abs()}

    def after_step(self, totals):
        self.seen += totals["inputs"]


class Collecting(Stateful):
    """Learns from its own outputs, in rounds that no checkpoint interval divides."""

    collect_every = 5

    def collect(self, dataset, number):
        made = Points(20 + number)
        made.y = (self.net(made.x) + made.y + torch.randn(4) / 10) / 2
        return made, {"mean": made.y.mean()}


class Gan(etude.Recipe):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.generator, self.critic, self.frozen = network(), network(outputs=1), network()

    def phases(self):
        sgd = etude.OptimizerConfig(name="sgd", clip=0.1)
        return {
            "generator": etude.Phase([self.generator]),
            "critic": etude.Phase([self.critic], sgd, lr=0.05, first_step=2),
        }

    def forward(self, batch, phase, step):
        fake = self.generator(batch["x"] + torch.randn_like(batch["x"]))
        if phase == "critic":
            return {"loss": (self.critic(fake) - self.critic(batch["y"]).tanh())[:, 0]}
        likeness = (self.frozen(fake) - self.frozen(batch["y"])).square().mean(1)
        return {"loss": likeness - self.critic(fake)[:, 0]}

    def blocks(self):
        return [self.generator[1], self.critic[1], self.frozen]


KINDS = (Regression, WithBatchNorm, Masked, Stateful, Collecting, Gan)
RECIPES = {kind.__name__: kind for kind in KINDS}


def config(out, **changes):
    """Keys may be dotted."""
    base = etude.TrainConfig(
        out=out, steps=12, batch_size=8, microbatch_size=4, lr=0.01, log_every=1, eval_every=4
    )
    return override(base, {"device": "cpu", "save_every": 4} | changes)


def run(out, recipe=Regression, data=None, **changes):
    """Train with validation, and return the recipe."""
    recipe = recipe() if isinstance(recipe, type) else recipe
    etude.train(recipe, data or Points(), config(out, **changes), val=Points(11, jitter=0))
    return recipe


def rows(out):
    """The metrics that do not depend on the clock."""
    lines = map(json.loads, (Path(out) / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in line.items() if not k.startswith("time/")} for line in lines]


def weights(out, name="model"):
    return load_file(Path(out) / name / "model.safetensors")


def saved_steps(out):
    return sorted(int(path.name[5:]) for path in Path(out).glob("checkpoints/step-*"))


def assert_same_run(first, second, tolerance=0.0):
    for name in ("model", "best"):
        pair = weights(first, name), weights(second, name)
        torch.testing.assert_close(*pair, rtol=tolerance, atol=tolerance)
    torch.testing.assert_close(rows(first), rows(second), rtol=tolerance, atol=tolerance)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
