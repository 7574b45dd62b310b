"""Vector quantisation (van den Oord et al. 2017), and ways to keep its codebook in use."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.nn.precision import plain_float32
from etude.nn.quantizer import Assignment, Quantizer

_DISTANCES_AT_ONCE = 2**24
_KMEANS_ROUNDS = 8


class VQ(Quantizer):
    """Replaces each latent with the nearest row of a codebook, always in float32.

    Args:
        normalize: Put latents and codes on the unit sphere.
    """

    def __init__(self, vocabulary: int, channels: int, normalize: bool = False) -> None:
        super().__init__()
        self.vocabulary, self.normalize = vocabulary, normalize
        # As an embedding it is spared weight decay and Muon.
        self.codebook = nn.Embedding(vocabulary, channels)
        nn.init.uniform_(self.codebook.weight, -1 / vocabulary, 1 / vocabulary)

    def assign(self, latents: Tensor) -> Assignment:
        latents = self.project(latents)
        tokens = self.tokens(latents)
        return Assignment(latents, self.codes(tokens), tokens)

    def tokens(self, codes: Tensor) -> Tensor:
        flat = codes.reshape(-1, codes.shape[-1]).float()
        return _nearest(flat, self.project(self.codebook.weight)).view(codes.shape[:-1])

    def codes(self, tokens: Tensor) -> Tensor:
        return self.project(self.codebook(tokens))

    def project(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors.float(), dim=-1) if self.normalize else vectors.float()

    @torch.no_grad()
    def fit(self, latents: Tensor) -> None:
        """Start from the k-means of (count, channels). Codes that are left over stay random."""
        # Without its repeats, a plain background takes one code and not most of them.
        points = self.project(latents).unique(dim=0)
        centres = points[torch.randperm(len(points))[: self.vocabulary]]
        for _ in range(_KMEANS_ROUNDS):
            members = _nearest(points, centres)[:, None].expand_as(points)
            centres = centres.scatter_reduce(0, members, points, "mean", include_self=False)
            centres = self.project(centres)
        self.codebook.weight[: len(centres)] = centres


class MovingCodebook(nn.Module):
    """Moves each code to the running mean of its latents, in place of a gradient.

    It learns from sums over a whole step alone. So every process makes the same changes, and
    their number makes no difference.

    Args:
        revive_below: A code is dead once its use falls below this share of an even one.
    """

    shares: Tensor

    def __init__(self, quantizer: VQ, decay: float, revive_below: float) -> None:
        super().__init__()
        self.decay, self.floor = decay, revive_below / quantizer.vocabulary
        self.register_buffer("shares", torch.ones(quantizer.vocabulary) / quantizer.vocabulary)
        # A buffer is never sharded or optimised. It is saved under the same name.
        weight = quantizer.codebook.weight.detach()
        del quantizer.codebook.weight
        quantizer.codebook.register_buffer("weight", weight)

    def sums(self, assignment: Assignment) -> Tensor:
        """For each code: its count, its squared error and its latents, (codes, 2 + channels)."""
        latents = assignment.latents.detach()
        error = (latents - assignment.nearest).square().sum(dim=-1, keepdim=True)
        rows = torch.cat([torch.ones_like(error), error, latents], dim=-1).flatten(0, -2)
        totals = rows.new_zeros(len(self.shares), rows.shape[1])
        return totals.index_add_(0, assignment.tokens.flatten(), rows)

    def update(self, quantizer: VQ, sums: Tensor) -> None:
        counts, errors, means = sums[:, 0], sums[:, 1], sums[:, 2:] / sums[:, :1].clamp_min(1)
        fresh = (1 - self.decay) * counts / counts.sum()
        self.shares.mul_(self.decay).add_(fresh)
        pull = torch.where(counts > 0, fresh / self.shares, 0)
        codes = quantizer.project(quantizer.codebook.weight).lerp(means, pull[:, None])

        # The n-th dead code moves among the latents that the n-th worst code had to stand for.
        dead = self.shares < self.floor
        worst = errors.argsort(descending=True, stable=True)[dead.cumsum(0) - 1]
        revived = dead & (errors[worst] > 0)
        spread = (errors / counts.clamp_min(1) / codes.shape[1]).sqrt()[:, None]
        newcomers = (means + spread / 2 * torch.randn_like(means))[worst]
        codes = torch.where(revived[:, None], newcomers, codes)
        quantizer.codebook.weight.copy_(quantizer.project(codes))
        self.shares.masked_fill_(revived, 0.5 / len(self.shares))


@torch.no_grad()
def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    """For (points, channels), the index of the nearest of (centres, channels)."""
    with plain_float32(points.device):
        lengths = centres.square().sum(dim=1)
        parts = points.split(max(1, _DISTANCES_AT_ONCE // len(centres)))
        # A point's own length is the same for all centres, so it is left out of the distance.
        distances = (torch.addmm(lengths, part, centres.T, alpha=-2) for part in parts)
        return torch.cat([_argmin(part) for part in distances])


def _argmin(rows: Tensor) -> Tensor:
    if rows.is_cpu and not torch.compiler.is_compiling():
        return torch.from_numpy(rows.numpy().argmin(axis=1))  # Ten times as fast as torch's.
    return rows.argmin(dim=1)
