"""An autoencoder of residual layers over the whole chunk.

It starts out linear, so near chunks get near codes. A prior can then learn from its near misses.
"""

from torch import Tensor, nn

from etude.families.skills.config import SkillsSpec
from etude.nn.blocks import DenseLayer


class DenseNetwork(nn.Module):
    def __init__(self, spec: SkillsSpec) -> None:
        super().__init__()
        network, width = spec.network, spec.network.width
        self.length, self.tokens = spec.chunk.length, network.tokens
        numbers, latents = self.length * spec.chunk.width, self.tokens * spec.quantizer.channels

        def layers(count: int) -> nn.Sequential:
            return nn.Sequential(*(DenseLayer(width, network.dropout) for _ in range(count)))

        self.embed = nn.Linear(numbers, width)
        self.encoder = layers(network.encoder_layers)
        self.to_latents = nn.Linear(width, latents)
        self.from_codes = nn.Linear(latents, width)
        self.decoder = layers(network.decoder_layers)
        self.to_actions = nn.Linear(width, numbers)

    def encode(self, chunks: Tensor) -> Tensor:
        """(batch, length, action width) to (batch, tokens, channels)."""
        hidden = self.encoder(self.embed(chunks.flatten(1)))
        return self.to_latents(hidden).unflatten(1, (self.tokens, -1))

    def decode(self, codes: Tensor) -> Tensor:
        hidden = self.decoder(self.from_codes(codes.flatten(1)))
        return self.to_actions(hidden).unflatten(1, (self.length, -1))
