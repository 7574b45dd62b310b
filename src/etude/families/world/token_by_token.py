"""The transformer of IRIS (Micheli et al. 2023), which predicts a frame one token at a time.

Its sequence is a run of blocks, each a frame's tokens in reading order and then its action.
"""

from collections.abc import Callable

import numpy as np
import torch
from einops import pack, rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.world.actions import ActionEmbedding
from etude.families.world.config import WorldSpec
from etude.families.world.heads import head
from etude.nn.transformer import KeyValueCache, Transformer


class TokenByTokenNetwork(nn.Module):
    """Tokens are int64 (batch, time, rows, columns)."""

    def __init__(self, spec: WorldSpec, grid: tuple[int, int], vocabulary: int) -> None:
        super().__init__()
        config, width = spec.network, spec.network.width
        self.context, self.summary_width = config.context, width
        self.block = grid[0] * grid[1] + 1
        self.embed_token = nn.Embedding(vocabulary, width)
        self.actions = ActionEmbedding(spec.actions, spec.stride, width)
        self.position = nn.Embedding(self.context * self.block, width)
        self.dropout = nn.Dropout(config.dropout)
        self.transformer = Transformer(width, config.layers, config.attention_heads, config.dropout)
        self.head = head(width, width, vocabulary)

    @property
    def layers(self) -> nn.ModuleList:
        return self.transformer.layers

    def forward(self, tokens: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Predict every token from the true ones before it.

        Returns:
            The logits of all tokens but the very first, (batch, tokens − 1, vocabulary), and the
            summary of each step, (batch, time, width).
        """
        hidden = self.read(self.interleave(tokens, self.actions(actions)))
        blocks = hidden.unflatten(1, (-1, self.block))
        # What follows a frame's last token is an action, which is given, not predicted.
        predicting = torch.cat([blocks[:, :, :-2], blocks[:, :, -1:]], dim=2).flatten(1, 2)
        return self.head(predicting[:, :-1]), blocks[:, :, -1]

    def interleave(self, tokens: Tensor, actions: Tensor) -> Tensor:
        """Tokens, and embedded actions (batch, time, width), to (batch, time × block, width)."""
        blocks, _ = pack([self.embed_token(tokens), actions], "batch time * width")
        return rearrange(blocks, "batch time slot width -> batch (time slot) width")

    def read(self, inputs: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        count = inputs.shape[1]
        places = self.position(cache.positions(count)) if cache else self.position.weight[:count]
        return self.transformer(self.dropout(inputs + places), cache)


class TokenByTokenMemory:
    """A key/value cache of everything but the latest token, which goes in with the next action.

    Positions are absolute, so a full cache cannot just drop its oldest frame. It is filled anew
    from the latest half of the context, which keeps velocities and hidden objects.

    Args:
        tokens: Of p true frames.
        actions: The p − 1 between them.
    """

    def __init__(self, network: TokenByTokenNetwork, tokens: Tensor, actions: Tensor) -> None:
        self.network = network
        # Each frame is kept with the embedded action that led to it.
        leading = F.pad(network.actions(actions), (0, 0, 1, 0))
        room = network.context - 1
        self.cache = self._filled(tokens[:, -room:], leading[:, -room:], network.context)
        recent = torch.arange(-(network.context // 2), 0).clamp_min(-tokens.shape[1])
        self.tokens, self.leading = tokens[:, recent], leading[:, recent]

    def step(
        self, action: Tensor, choose: Callable[[Tensor, int], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The next frame's tokens, and the summary.

        Args:
            choose: From logits (batch, vocabulary) and their place in the frame, to tokens.
        """
        network = self.network
        full = np.flatnonzero(self.cache.lengths + 2 == network.context * network.block)
        if len(full):
            tokens, leading = self.tokens[full], self.leading[full]
            self.cache.replace(full, self._filled(tokens, leading, tokens.shape[1]))

        embedded = network.actions(action[:, None])
        last = network.embed_token(self.tokens[:, -1:, -1, -1])
        summary = network.read(torch.cat([last, embedded], dim=1), self.cache)[:, -1]
        chosen = [choose(network.head(summary), 0)]
        for place in range(1, network.block - 1):
            hidden = network.read(network.embed_token(chosen[-1][:, None]), self.cache)
            chosen.append(choose(network.head(hidden[:, 0]), place))

        frame = torch.stack(chosen, dim=1).view_as(self.tokens[:, -1])
        self.tokens = torch.cat([self.tokens[:, 1:], frame[:, None]], dim=1)
        self.leading = torch.cat([self.leading[:, 1:], embedded], dim=1)
        return frame, summary

    def replace(self, rows: np.ndarray, other: "TokenByTokenMemory") -> None:
        self.cache.replace(rows, other.cache)
        self.tokens[rows], self.leading[rows] = other.tokens, other.leading

    def keep(self, rows: np.ndarray) -> None:
        cache = KeyValueCache(self.cache.entries[:, :, rows])
        cache.lengths[:] = self.cache.lengths[rows]
        self.cache, self.tokens, self.leading = cache, self.tokens[rows], self.leading[rows]

    def _filled(self, tokens: Tensor, leading: Tensor, frames: int) -> KeyValueCache:
        """A new cache with room for so many frames."""
        network = self.network
        cache = network.transformer.new_cache(len(tokens), frames * network.block)
        inputs = network.interleave(tokens, leading.roll(-1, dims=1))[:, :-2]
        if inputs.shape[1]:
            network.read(inputs, cache)
        return cache
