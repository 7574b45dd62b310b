"""Your own model on etude's engine. Kill it at any time and run it again: it resumes exactly."""

import sys

import torch
from torch import nn
from torch.utils.data import TensorDataset

import etude


class ArmPosition(etude.Recipe):
    """Learns where the tip of a two-link arm is, from its joint angles."""

    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(2, 128), nn.GELU(), nn.Linear(128, 2))

    def forward(self, batch, phase, step):
        angles, tip = batch
        error = self.network(angles) - tip
        return {"loss": error.square().mean(dim=1), "distance": error.norm(dim=1)}


def poses(count):
    angles = torch.rand(count, 2) * 4 - 2
    headings = angles.cumsum(dim=1)
    return TensorDataset(angles, torch.stack([headings.cos(), headings.sin()], 1).sum(dim=2))


if __name__ == "__main__":
    torch.manual_seed(0)
    out = sys.argv[1] if len(sys.argv) > 1 else "runs/own-model"
    config = etude.TrainConfig(out=out, steps=2000, batch_size=64, lr=1e-2, eval_every=500)
    etude.train(ArmPosition(), poses(10_000), config, val=poses(1000))
