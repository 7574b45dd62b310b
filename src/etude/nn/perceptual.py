"""Distances between images in the features of a frozen classifier.

Both take two of (batch, height, width, 3), from 0 to 1, and give (batch,).
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_VGG_STAGES = ((64,) * 2, (128,) * 2, (256,) * 3, (512,) * 3, (512,) * 3)


class FeatureDistance(nn.Module):
    """Compares the directions of feature vectors, position by position, at several depths."""

    smallest: int
    """The shortest side that an image may have."""
    shift: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        # ImageNet's mean and deviation, for pixels from −1 to 1.
        shift, scale = torch.tensor([[-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]])
        self.register_buffer("shift", shift[:, None, None], persistent=False)
        self.register_buffer("scale", scale[:, None, None], persistent=False)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        signed = (2 * images.movedim(-1, 1) - 1 for images in (first, second))
        sides = (self.stages((images - self.shift) / self.scale) for images in signed)
        distances = [
            self.weigh(stage, (_unit(ours) - _unit(theirs)).square()).sum(dim=1).mean(dim=(1, 2))
            for stage, (ours, theirs) in enumerate(zip(*sides, strict=True))
        ]
        return torch.stack(distances).sum(dim=0)

    def stages(self, images: Tensor) -> Iterator[Tensor]:
        raise NotImplementedError

    def weigh(self, stage: int, differences: Tensor) -> Tensor:
        raise NotImplementedError


class Lpips(FeatureDistance):
    """LPIPS (Zhang et al. 2018): VGG16, with channel weights fitted to human judgements."""

    smallest = 16

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 3
        for widths in _VGG_STAGES:
            for width in widths:
                layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
                inputs = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers)
        self.heads = nn.ParameterList(torch.zeros(1, widths[-1], 1, 1) for widths in _VGG_STAGES)

    def stages(self, images: Tensor) -> Iterator[Tensor]:
        for layer in list(self.features)[:-1]:
            if isinstance(layer, nn.MaxPool2d):
                yield images
            images = layer(images)
        yield images

    def weigh(self, stage: int, differences: Tensor) -> Tensor:
        return differences * self.heads[stage]


class ResNetDistance(FeatureDistance):
    """The same in ResNet-18, with all channels weighted alike. It is not LPIPS."""

    smallest = 1

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(BasicBlock(64, 64), BasicBlock(64, 64))
        self.layer2 = nn.Sequential(BasicBlock(64, 128), BasicBlock(128, 128))
        self.layer3 = nn.Sequential(BasicBlock(128, 256), BasicBlock(256, 256))
        self.layer4 = nn.Sequential(BasicBlock(256, 512), BasicBlock(512, 512))

    def stages(self, images: Tensor) -> Iterator[Tensor]:
        hidden = F.relu(self.bn1(self.conv1(images)))
        yield hidden
        hidden = F.max_pool2d(hidden, 3, stride=2, padding=1)
        for layer in (self.layer1, self.layer2, self.layer3, self.layer4):
            hidden = layer(hidden)
            yield hidden

    def weigh(self, stage: int, differences: Tensor) -> Tensor:
        return differences / 5


class BasicBlock(nn.Module):
    """Halves the resolution wherever it widens."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, width, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(width))

    def forward(self, hidden: Tensor) -> Tensor:
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(hidden)))))
        return F.relu(self.downsample(hidden) + change)


def _unit(features: Tensor) -> Tensor:
    """In float32, and with a floor under the root, whose slope is infinite at zero."""
    features = features.float()
    return features * features.square().sum(dim=1, keepdim=True).clamp_min(1e-20).rsqrt()
