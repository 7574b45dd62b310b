"""An image as one token: the spatial softmax of a few feature maps (Levine et al. 2016)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.nn.perceptual import BasicBlock
from etude.nn.vision.background import Background
from etude.nn.vision.encoder import ImageEncoder

_LARGEST_GAIN = 10
"""Of whitening. More would bring up a grey scene's colour noise."""


def spatial_softmax(maps: Tensor) -> Tensor:
    """Where each of (batch, maps, rows, columns) peaks, from −1 to 1: all rows, then columns."""
    weights = maps.float().flatten(2).softmax(dim=2).view(maps.shape)
    rows, columns = (torch.linspace(-1, 1, side, device=maps.device) for side in maps.shape[2:])
    means = [(weights.sum(dim=3) * rows).sum(dim=2), (weights.sum(dim=2) * columns).sum(dim=2)]
    return torch.cat(means, dim=1)


class KeypointEncoder(ImageEncoder):
    """Small enough to train on a CPU, since it works on cells of 8×8 pixels.

    The spatial softmax interpolates between cells, so the keypoints are much finer than those.
    """

    stem: Any
    whitening: Tensor | None

    def __init__(
        self,
        size: tuple[int, int],
        width: int,
        layers: int,
        keypoints: int,
        whiten: bool = True,
        subtract_background: bool = False,
    ) -> None:
        super().__init__()
        self.width, half = 2 * keypoints, (width + 1) // 2
        rows, columns = ((-side % 8 + 1) // 2 for side in size)  # To whole cells.
        self.stem = nn.Sequential(
            nn.Conv2d(3, half, 4, stride=4, padding=(rows, columns)),
            nn.ReLU(inplace=True),
            nn.Conv2d(half, width, 2, stride=2),
        )
        self.layers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(layers))
        self.heatmaps = nn.Conv2d(width, keypoints, 1)
        self.register_buffer("whitening", torch.eye(3) if whiten else None)
        self.background = Background(size) if subtract_background else None

    def foreground(self, images: Tensor) -> Tensor:
        return self.background(images) if self.background else images

    def fit(self, pixels: Tensor) -> None:
        if self.background:
            self.background.fit(255 * pixels.movedim(1, -1))
        if self.whitening is not None:
            mean, gain = _exposure(pixels)
            colours = ((pixels - mean) * gain).movedim(1, 0).flatten(1).cpu().double()
            variances, axes = torch.linalg.eigh(colours @ colours.T / colours.shape[1])
            self.whitening.copy_(axes * (variances + _LARGEST_GAIN**-2).rsqrt() @ axes.T)

    def forward(self, pixels: Tensor) -> Tensor:
        # Whitening and exposure go through the first filters, whose output is the smaller array.
        first, (mean, gain) = self.stem[0], _exposure(pixels)
        filters = first.weight
        if self.whitening is not None:
            filters = torch.einsum("ocyx,cd->odyx", filters, self.whitening)
        with torch.autocast(pixels.device.type, enabled=False):  # Their difference may be small.
            seen, white = (
                F.conv2d(each, filters.float(), None, 4, first.padding)
                for each in (pixels, torch.ones_like(pixels[:1]))
            )
        hidden = self.stem[1:](torch.addcmul(first.bias[:, None, None], seen - mean * white, gain))
        for layer in self.layers:
            hidden = hidden + layer(hidden.relu())
        # The gains start the softmax sharp, and the keypoints on the scale of a normalised state.
        return 3 * spatial_softmax(4 * self.heatmaps(hidden.relu()))[:, None]


def _exposure(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's brightness, and the inverse of its contrast, from a few of its pixels."""
    sample = pixels[:, :, 2::6, 2::6]
    mean = sample.mean(dim=(1, 2, 3), keepdim=True)
    variance = (sample - mean).square().mean(dim=(1, 2, 3), keepdim=True) + (4 / 255) ** 2
    return mean, variance.rsqrt()


class PatchEncoder(ImageEncoder):
    """Two convolutions and 16 keypoints, for a few plain objects in a fixed view."""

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
