"""The convolutional autoencoder of VQGAN (Esser et al. 2021), in all its published variants.

Weights have the names that taming-transformers gives them, which MUSE and IRIS share.
"""

from collections import OrderedDict

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from etude.families.tokenizer.network import Network
from etude.families.tokenizer.spec import ConvNetworkConfig


class ConvNetwork(Network):
    def __init__(self, config: ConvNetworkConfig, channels: int) -> None:
        super().__init__()
        self.low, self.span = (-1, 2) if config.pixel_range == "signed" else (0, 1)
        self.encoder = Encoder(config)
        self.quant_conv = nn.Conv2d(config.latent_channels, channels, 1)
        self.post_quant_conv = nn.Conv2d(channels, config.latent_channels, 1)
        self.decoder = Decoder(config)

    def encode(self, images: Tensor) -> Tensor:
        return self.quant_conv(self.encoder(self.planes(images))).movedim(1, -1)

    def features(self, codes: Tensor) -> Tensor:
        return self.decoder(self.post_quant_conv(codes.movedim(-1, 1).contiguous()))

    def paint(self, features: Tensor) -> Tensor:
        return (self.decoder.conv_out(features).float().movedim(1, -1) - self.low) / self.span

    def last_gradient(self, features: Tensor, gradient: Tensor) -> Tensor:
        shape = (3, features.shape[1], 3, 3)
        gradient = gradient.movedim(-1, 1) / self.span
        return conv2d_weight(features, shape, gradient, padding=1)

    def planes(self, images: Tensor) -> Tensor:
        return images.movedim(-1, 1) * self.span + self.low

    def decoding(self) -> list[nn.Module]:
        return [self.post_quant_conv, self.decoder]

    def blocks(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, Residual | Attention)]


class Encoder(nn.Sequential):
    def __init__(self, config: ConvNetworkConfig) -> None:
        super().__init__()
        width = config.stem or config.widths[0]
        self.conv_in = _conv(3, width)
        self.down = nn.Sequential()
        for number, wider in enumerate(config.widths):
            level = Level(config, width, wider, config.blocks, number in config.encoder_attention)
            width = wider
            if number < len(config.widths) - 1:
                level.downsample = Downsample(width) if config.resample_conv else nn.AvgPool2d(2)
            self.down.append(level)
        self.mid = _middle(config)
        self.norm_out, self.activation = _norm(config, width), nn.SiLU()
        self.conv_out = _conv(width, config.latent_channels)


class Decoder(nn.Module):
    """Level 0 has the full resolution, and so runs last. `conv_out` is left to the caller."""

    def __init__(self, config: ConvNetworkConfig) -> None:
        super().__init__()
        width = config.widths[-1]
        self.conv_in = _conv(config.latent_channels, width)
        self.mid = _middle(config)
        self.up = nn.ModuleList()
        for number, narrower in reversed(list(enumerate(config.widths))):
            attends = number in config.decoder_attention
            level = Level(config, width, narrower, config.blocks + 1, attends)
            width = narrower
            if number > 0:
                level.upsample = Upsample(width) if config.resample_conv else nn.Upsample(None, 2)
            self.up.insert(0, level)
        self.norm_out = _norm(config, width)
        self.conv_out = _conv(width, 3)

    def forward(self, latents: Tensor) -> Tensor:
        hidden = self.mid(self.conv_in(latents))
        for level in reversed(self.up):
            hidden = level(hidden)
        return F.silu(self.norm_out(hidden))


class Level(nn.Module):
    """The blocks at one resolution, and the step to the next."""

    def __init__(
        self, config: ConvNetworkConfig, inputs: int, width: int, blocks: int, attends: bool
    ) -> None:
        super().__init__()
        sizes = [inputs] + [width] * (blocks - 1)
        self.block = nn.ModuleList(Residual(config, size, width) for size in sizes)
        self.attn = nn.ModuleList(_attention(config, width, attends) for _ in sizes)
        self.downsample: nn.Module = nn.Identity()
        self.upsample: nn.Module = nn.Identity()

    def forward(self, hidden: Tensor) -> Tensor:
        for block, attention in zip(self.block, self.attn, strict=True):
            hidden = attention(block(hidden))
        return self.upsample(self.downsample(hidden))


class Residual(nn.Module):
    def __init__(self, config: ConvNetworkConfig, inputs: int, width: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = _norm(config, inputs), _conv(inputs, width)
        self.norm2, self.conv2 = _norm(config, width), _conv(width, width)
        self.dropout = nn.Dropout(config.dropout)
        self.nin_shortcut = nn.Conv2d(inputs, width, 1) if inputs != width else nn.Identity()

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = _laid_out(hidden)
        change = self.conv1(F.silu(self.norm1(hidden)))
        change = self.conv2(self.dropout(F.silu(self.norm2(change))))
        return self.nin_shortcut(hidden) + change


class Attention(nn.Module):
    """One head over all positions."""

    def __init__(self, config: ConvNetworkConfig, width: int) -> None:
        super().__init__()
        self.norm = _norm(config, width)
        self.q, self.k, self.v, self.proj_out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, hidden: Tensor) -> Tensor:
        flat = rearrange(self.norm(hidden), "batch width y x -> batch 1 (y x) width")
        mixed = F.scaled_dot_product_attention(self.q(flat), self.k(flat), self.v(flat))
        return hidden + self.proj_out(mixed).mT.reshape(hidden.shape)


class Downsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, stride=2)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.conv(F.pad(hidden, (0, 1, 0, 1)))


class Upsample(nn.Module):
    """Repeats each pixel, then convolves.

    Taps that fall on copies of one pixel are added first. That makes it a transposed convolution
    with 4/9 of the multiplications.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _conv(width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        if not _outweighs_kernels(hidden):
            return self.conv(F.interpolate(hidden, scale_factor=2))
        taps = F.pad(self.conv.weight.transpose(0, 1).flip(2, 3), (1, 1, 1, 1))
        taps = taps[:, :, 1:] + taps[:, :, :-1]
        taps = taps[..., 1:] + taps[..., :-1]
        return F.conv_transpose2d(hidden, taps, self.conv.bias, stride=2, padding=1)


def _outweighs_kernels(hidden: Tensor) -> bool:
    """Whether there are enough positions to repay rearranging a convolution's weights."""
    return hidden.numel() > 4 * hidden.shape[1] ** 2


def _laid_out(hidden: Tensor) -> Tensor:
    """Channels last speeds the forward pass, but slows the backward one and copies the weights."""
    if _outweighs_kernels(hidden) and not hidden.requires_grad:
        return hidden.contiguous(memory_format=torch.channels_last)
    return hidden.contiguous()


def _middle(config: ConvNetworkConfig) -> nn.Module:
    width = config.widths[-1]
    return nn.Sequential(
        OrderedDict(
            block_1=Residual(config, width, width),
            attn_1=_attention(config, width, config.middle_attention),
            block_2=Residual(config, width, width),
        )
    )


def _attention(config: ConvNetworkConfig, width: int, wanted: bool) -> nn.Module:
    return Attention(config, width) if wanted else nn.Identity()


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _norm(config: ConvNetworkConfig, width: int) -> nn.GroupNorm:
    return nn.GroupNorm(config.groups, width, eps=1e-6)
