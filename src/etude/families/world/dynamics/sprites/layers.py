"""Small parts that the sprites' networks share."""

from torch import Tensor, nn


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))


def table(values: Tensor) -> nn.Embedding:
    """Parameters in rows. As an embedding they are spared weight decay, and Muon."""
    return nn.Embedding.from_pretrained(values, freeze=False)
