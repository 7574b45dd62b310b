"""An image as one token: the spatial softmax of a few feature maps (Levine et al. 2016)."""

import torch
from torch import Tensor, nn

from etude.nn.perceptual import BasicBlock
from etude.nn.vision.encoder import ImageEncoder


def spatial_softmax(maps: Tensor) -> Tensor:
    """Where each of (batch, maps, rows, columns) peaks, from −1 to 1: all rows, then columns."""
    weights = maps.float().flatten(2).softmax(dim=2).view(maps.shape)
    rows, columns = (torch.linspace(-1, 1, side, device=maps.device) for side in maps.shape[2:])
    means = [(weights.sum(dim=3) * rows).sum(dim=2), (weights.sum(dim=2) * columns).sum(dim=2)]
    return torch.cat(means, dim=1)


class PatchEncoder(ImageEncoder):
    """Small enough to train on a CPU, since nothing runs at full resolution."""

    width = 32

    def __init__(self) -> None:
        super().__init__()
        self.maps = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=4),
            nn.GroupNorm(1, 16),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return 2 * spatial_softmax(2 * self.maps(pixels - 0.5))[:, None]


class ResNetEncoder(ImageEncoder):
    """The stem and first two stages of a ResNet-18, as in QueST."""

    width = 256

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
        self.project = nn.Linear(self.width, self.width)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.project(spatial_softmax(self.stages(self.stem(pixels))))[:, None]
