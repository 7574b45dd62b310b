"""A causal transformer, and the key/value cache that lets it continue a sequence.

Layers are pre-norm with an exact GELU, as in GPT-2. Embeddings, positions and heads are left to
the caller. Hidden vectors are (batch, length, width).
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.nn.blocks import FeedForward


@dataclass(frozen=True)
class Span:
    """The positions that one pass fills in a cache."""

    positions: slice | Tensor
    """A slice if they are the same in every row, else int64 (batch, count)."""
    stop: int
    visible: Tensor | None
    """Bool ([batch, 1,] count, stop): what each new position attends to. None means everything."""

    def extend(self, stored: Tensor, new: Tensor) -> Tensor:
        """Write into one layer's entries, and return those in use.

        All are (key or value, batch, heads, positions, channels).
        """
        if isinstance(self.positions, slice):
            stored[..., self.positions, :] = new
        else:
            index = self.positions[:, None, :, None].expand_as(new)
            stored.scatter_(3, index, new.to(stored.dtype))
        return stored[..., : self.stop, :]


class KeyValueCache:
    """What each layer has seen so far, allocated once. Rows may differ in length."""

    def __init__(self, entries: Tensor) -> None:
        self.entries = entries
        """(layers, key or value, batch, heads, capacity, channels)."""
        self.lengths = np.zeros(entries.shape[2], np.int64)
        """Kept on the host, so that no pass has to ask the device."""

    def positions(self, count: int) -> Tensor:
        """Where each row's next inputs go, int64 (batch, count), or (1, count) if all agree."""
        start, device = int(self.lengths[0]), self.entries.device
        if (self.lengths == start).all():
            return torch.arange(start, start + count, device=device)[None]
        positions = torch.from_numpy(self.lengths[:, None] + np.arange(count))
        return positions.to(device, non_blocking=device.type == "cuda")

    def claim(self, count: int) -> Span:
        start, stop = int(self.lengths.min()), int(self.lengths.max()) + count
        if stop > self.entries.shape[4]:
            raise ValueError(f"{stop} positions do not fit in a cache of {self.entries.shape[4]}.")
        span = Span(slice(start, stop), stop, None)
        if stop - start > 1:
            positions = self.positions(count)
            visible = torch.arange(stop, device=positions.device) <= positions[:, None, :, None]
            span = Span(span.positions if stop - start == count else positions, stop, visible)
        self.lengths += count
        return span

    def __getitem__(self, rows: np.ndarray) -> "KeyValueCache":
        cache = KeyValueCache(self.entries[:, :, rows])
        cache.lengths[:] = self.lengths[rows]
        return cache

    def __setitem__(self, rows: np.ndarray, other: "KeyValueCache") -> None:
        """Start some rows anew, with the contents of a cache of that many."""
        used = int(other.lengths.max())
        self.entries[:, :, rows, :, :used] = other.entries[..., :used, :]
        self.lengths[rows] = other.lengths


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, hidden: Tensor, stored: Tensor | None, span: Span | None) -> Tensor:
        # To (query, key or value; batch; heads; length; channels).
        parts = self.query_key_value(hidden).unflatten(2, (3, self.heads, -1))
        parts = parts.permute(2, 0, 3, 1, 4)
        query, pair, visible = parts[0], parts[1:], None
        if stored is not None and span is not None:
            pair, visible = span.extend(stored, pair), span.visible
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(
            query, pair[0], pair[1], visible, dropout, is_causal=span is None
        )
        return F.dropout(self.output(mixed.transpose(1, 2).flatten(2)), dropout, self.training)


class TransformerLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = SelfAttention(width, heads, dropout)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, 4 * width, dropout)

    def forward(
        self, hidden: Tensor, stored: Tensor | None = None, span: Span | None = None
    ) -> Tensor:
        hidden = hidden + self.attention(self.attention_norm(hidden), stored, span)
        return hidden + self.feed_forward(self.feed_forward_norm(hidden))


class CrossAttention(nn.Module):
    """Each position sees all of another sequence."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, hidden: Tensor, memory: Tensor) -> Tensor:
        query = self.query(hidden).unflatten(2, (self.heads, -1)).transpose(1, 2)
        key, value = self.key_value(memory).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        return F.dropout(self.output(mixed.transpose(1, 2).flatten(2)), dropout, self.training)


class DecoderLayer(nn.Module):
    """A `TransformerLayer` that also attends to a memory."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = SelfAttention(width, heads, dropout)
        self.cross_attention_norm = nn.LayerNorm(width)
        self.cross_attention = CrossAttention(width, heads, dropout)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, 4 * width, dropout)

    def forward(self, hidden: Tensor, memory: Tensor) -> Tensor:
        hidden = hidden + self.attention(self.attention_norm(hidden), None, None)
        hidden = hidden + self.cross_attention(self.cross_attention_norm(hidden), memory)
        return hidden + self.feed_forward(self.feed_forward_norm(hidden))


class Transformer(nn.Module):
    """Each position sees itself and those before it. The output is normalised."""

    def __init__(self, width: int, layers: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.width, self.heads = width, heads
        self.layers = nn.ModuleList(TransformerLayer(width, heads, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def new_cache(self, batch: int, capacity: int) -> KeyValueCache:
        shape = (len(self.layers), 2, batch, self.heads, capacity, self.width // self.heads)
        return KeyValueCache(self.norm.weight.new_zeros(shape))

    def forward(self, hidden: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        """With a cache, `hidden` continues what the cache holds, and is added to it."""
        span = cache.claim(hidden.shape[1]) if cache else None
        for number, layer in enumerate(self.layers):
            hidden = layer(hidden, cache.entries[number] if cache else None, span)
        return self.norm(hidden)


def position_codes(length: int, width: int) -> Tensor:
    """Sines and cosines in turn, at falling frequencies (Vaswani et al. 2017), (length, width)."""
    angles = torch.arange(length)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


def initialize_like_gpt(module: nn.Module) -> None:
    """Draw every matrix and embedding from N(0, 0.02²), and zero their biases."""
    for part in module.modules():
        if isinstance(part, nn.Linear | nn.Embedding):
            nn.init.normal_(part.weight, std=0.02)
        if isinstance(part, nn.Linear) and part.bias is not None:
            nn.init.zeros_(part.bias)
