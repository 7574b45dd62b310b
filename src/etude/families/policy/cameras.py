"""A picture as the places of a few learned keypoints (Levine et al. 2016).

Encoders take floats from 0 to 1, (batch, 3, height, width), and give (batch, features).
"""

import torch
from torch import Tensor, nn

from etude.nn.perceptual import BasicBlock


def keypoints(maps: Tensor) -> Tensor:
    """Where each of (batch, maps, rows, columns) peaks, from −1 to 1: all rows, then columns."""
    weights = maps.float().flatten(2).softmax(dim=2).view(maps.shape)
    rows, columns = (torch.linspace(-1, 1, side, device=maps.device) for side in maps.shape[2:])
    places = [(weights.sum(dim=3) * rows).sum(dim=2), (weights.sum(dim=2) * columns).sum(dim=2)]
    return torch.cat(places, dim=1)


class PatchEncoder(nn.Module):
    """Small enough to train on a CPU, since nothing runs at full resolution."""

    features = 32

    def __init__(self) -> None:
        super().__init__()
        self.maps = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=4),
            nn.GroupNorm(1, 16),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        return 2 * keypoints(2 * self.maps(pictures - 0.5))


class ResNetEncoder(nn.Module):
    """The stem and first two stages of a ResNet-18, as in QueST."""

    features = 256

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
            nn.BatchNorm2d(64),
            nn.ReLU(),
            nn.MaxPool2d(3, stride=2, padding=1),
        )
        widths = [(64, 64), (64, 64), (64, 128), (128, 128)]
        self.stages = nn.Sequential(*(BasicBlock(*pair) for pair in widths))
        self.project = nn.Linear(self.features, self.features)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.project(keypoints(self.stages(self.stem(pictures))))
