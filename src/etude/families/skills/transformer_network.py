"""QueST's autoencoder: strided causal convolutions and a transformer in, cross-attention out."""

import math

from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.skills.config import NORM_GROUPS, SkillsSpec
from etude.nn.transformer import DecoderLayer, TransformerLayer, position_codes


class CausalConvolution(nn.Module):
    """Over (batch, width, time). Unless it is strict, its norm pools over all of time."""

    def __init__(self, width: int, kernel: int, stride: int, strict: bool) -> None:
        super().__init__()
        self.strict = strict
        self.conv = nn.Conv1d(width, width, kernel, stride)
        self.norm = nn.GroupNorm(NORM_GROUPS, width)

    def forward(self, hidden: Tensor) -> Tensor:
        kernel, stride = self.conv.kernel_size[0], self.conv.stride[0]
        # A strict token ends with the last action of its stretch, so that none is left out.
        hidden = self.conv(F.pad(hidden, (kernel - (stride if self.strict else 1), 0)))
        if not self.strict:
            return F.mish(self.norm(hidden))
        steps = self.norm(rearrange(hidden, "batch width time -> (batch time) width"))
        return F.mish(rearrange(steps, "(batch time) width -> batch width time", batch=len(hidden)))


class TransformerNetwork(nn.Module):
    positions: Tensor

    def __init__(self, spec: SkillsSpec) -> None:
        super().__init__()
        network, width = spec.network, spec.network.width
        self.strict = network.strict
        layer = (width, network.attention_heads, network.dropout)
        halvings = round(math.log2(spec.chunk.length / network.tokens))
        kernels = [5, *[3] * halvings] if halvings else [3, 2]
        self.register_buffer("positions", position_codes(spec.chunk.length, width), False)
        self.embed = nn.Linear(spec.chunk.width, width)
        self.convolutions = nn.Sequential(
            *(
                CausalConvolution(width, kernel, 2 if number < halvings else 1, network.strict)
                for number, kernel in enumerate(kernels)
            )
        )
        self.encoder = nn.ModuleList(
            TransformerLayer(*layer) for _ in range(network.encoder_layers)
        )
        self.to_latents = nn.Linear(width, spec.quantizer.channels)
        self.from_codes = nn.Linear(spec.quantizer.channels, width)
        self.decoder = nn.ModuleList(DecoderLayer(*layer) for _ in range(network.decoder_layers))
        self.to_actions = nn.Linear(width, spec.chunk.width)

    def encode(self, chunks: Tensor) -> Tensor:
        """(batch, length, action width) to (batch, tokens, channels)."""
        hidden = self.convolutions(self.embed(chunks).mT).mT
        hidden = hidden + self.positions[: hidden.shape[1]]
        for layer in self.encoder:
            hidden = layer(hidden)
        return self.to_latents(hidden)

    def decode(self, codes: Tensor) -> Tensor:
        memory = self.from_codes(codes)
        if self.strict:
            memory = memory + self.positions[: memory.shape[1]]
        hidden = self.positions.expand(codes.shape[0], -1, -1)
        for layer in self.decoder:
            hidden = layer(hidden, memory)
        return self.to_actions(hidden)
