"""A GAN that learns points on a ring: two phases, each with its own optimiser.

On several processes: torchrun --nproc-per-node 2 examples/gan.py
"""

import sys

import torch
from torch import nn
from torch.nn.functional import softplus
from torch.utils.data import TensorDataset

import etude

LATENT = 8


def mlp(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, outputs)
    )


class RingGan(etude.Recipe):
    def __init__(self):
        super().__init__()
        self.generator, self.critic = mlp(LATENT, 2), mlp(2, 1)

    def phases(self):
        adam = etude.OptimizerConfig(name="adam", betas=(0.5, 0.99), weight_decay=0)
        return {
            "generator": etude.Phase([self.generator], adam, lr=2e-3),
            "critic": etude.Phase([self.critic], adam, lr=8e-3),
        }

    def forward(self, batch, phase, step):
        # Only the current phase's modules take gradients, so nothing needs detaching.
        (real,) = batch
        fake = self.generator(torch.randn(len(real), LATENT, device=real.device))
        if phase == "critic":
            return {"loss": (softplus(-self.critic(real)) + softplus(self.critic(fake)))[:, 0]}
        return {
            "loss": softplus(-self.critic(fake))[:, 0],
            "off_ring": (fake.norm(dim=1) - 1).abs(),
        }


def ring(count):
    return TensorDataset(nn.functional.normalize(torch.randn(count, 2)))


if __name__ == "__main__":
    torch.manual_seed(0)
    config = etude.TrainConfig(
        out=sys.argv[1] if len(sys.argv) > 1 else "runs/gan",
        steps=1500,
        batch_size=128,
        eval_every=500,
        ema=etude.EmaConfig(decay=0.99),
        validation=etude.ValidationConfig(metric="off_ring"),
    )
    etude.train(RingGan(), ring(10_000), config, val=ring(1000))
