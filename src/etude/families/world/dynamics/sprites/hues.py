"""A prior for the masks: an object of a vivid hue of its own keeps a sprite to itself.

By motion alone, an object joins the background while it rests, and the gripper while it is held.
Then no grasp can lift it, and nothing can put it down.
"""

import torch
from torch import Tensor, nn

_VIVID = 0.1
"""The least distance from grey and from the other hues, for colours from 0 to 1."""
_ENOUGH = 0.65
"""Past this overlap, motion alone decides. An object has other hues too, and shares its own."""


class HuePrior(nn.Module):
    hues: Tensor
    radii: Tensor
    weights: Tensor

    def __init__(self, sprites: int) -> None:
        super().__init__()
        self.register_buffer("hues", torch.zeros(sprites, 3))
        self.register_buffer("radii", torch.zeros(sprites))
        self.register_buffer("weights", torch.zeros(sprites))

    def fit(self, colours: Tensor) -> None:
        """From each sprite's colour cluster, (sprites, 3), with the background first."""
        hues = colours - colours.mean(dim=1, keepdim=True)
        own = hues - hues[0]
        # A shade of another cluster, or its antialiased edge, is a blend with the background.
        blends = (own @ own.T / (own.square().sum(dim=1) + 1e-9)).clamp(0, 1).fill_diagonal_(0)
        apart = (own[:, None] - blends[..., None] * own).norm(dim=2).amin(dim=1)
        self.hues.copy_(hues)
        self.radii.copy_(own.norm(dim=1) / 2)
        self.weights.copy_(apart.minimum(hues.norm(dim=1)) > _VIVID)

    def forward(self, images: Tensor, masks: Tensor) -> Tensor:
        """A loss, (batch,), from (batch, 3, pixels) and (batch, sprites, pixels)."""
        images, masks = images[..., ::3], masks[..., ::3]
        hues = images - images.mean(dim=1, keepdim=True)
        squares = (hues[:, None] - self.hues[..., None]).square().sum(dim=2)
        nearest = squares.where(self.weights[:, None] > 0, torch.inf).amin(dim=1, keepdim=True)
        own = ((squares < self.radii[:, None].square()) & (squares <= nearest)).float()
        both = (own * masks).mean(dim=2)
        overlap = (both + 1e-3) / ((own + masks).mean(dim=2) - both + 1e-3)
        return -((overlap + 0.05) / (_ENOUGH + 0.05)).clamp_max(1).log() @ self.weights
