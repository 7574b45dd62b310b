"""Sorting pixels by colour, which tells most objects from a table before anything is learned."""

import torch
from torch import Tensor
from torch.nn import functional as F

_PIXELS = 20_000


def colour_clusters(pixels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The best of some runs of k-means++: centres and their shares, the largest first."""
    pixels = pixels[torch.randint(len(pixels), (_PIXELS,))].cpu()

    def run() -> tuple[float, Tensor, Tensor]:
        centres = pixels[torch.randint(len(pixels), (1,))]
        while len(centres) < count:
            weights = torch.cdist(pixels, centres).amin(dim=1).square() + 1e-9
            centres = torch.cat([centres, pixels[torch.multinomial(weights, 1)]])
        for _ in range(8):
            distances, nearest = torch.cdist(pixels, centres).min(dim=1)
            members = F.one_hot(nearest, count).float()
            centres = members.T @ pixels / (members.sum(dim=0)[:, None] + 1e-6)
        shares, order = members.mean(dim=0).sort(descending=True, stable=True)
        return distances.square().mean().item(), centres[order], shares

    return min((run() for _ in range(8)), key=lambda result: result[0])[1:]
