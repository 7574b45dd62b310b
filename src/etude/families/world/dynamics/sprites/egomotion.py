"""How a camera that the robot carries sees things move: each sprite is a plane at rest in space.

In a step a camera turns by Ω and moves by v, and the points of a plane p·X = 1 then move by
(Ω + v pᵀ) X (Hartley and Zisserman 2004, chapter 13). The plane is carried along by the same rule,
so a thing grows ever faster as it nears, and no network has to learn that from a few episodes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.world.dynamics.sprites.layers import mlp, table
from etude.nn.blocks import zeroed

_TURNS = torch.tensor(
    [
        [0, 0, 0, 0, 0, 0.5, 0, -0.2, 0],
        [0, 0, 0.5, 0, 0, 0, -0.2, 0, 0],
        [0, -1, 0, 1, 0, 0, 0, 0, 0],
    ]
)
"""Ω about each axis, for a field of view of about 65°. Training fits them to the lens."""
_UNIT = 0.025
_FIXED = 0.2
"""A correlation of edges. A wrist camera had 0.0, and a fixed one, half full of arms, 0.36."""


class EgoMotion(nn.Module):
    """Twists come from the robot alone. With the sprites too, they would tell episodes apart."""

    moving: Tensor
    """1 or 0 for each camera. A fixed one would take the arm's twist, and the table would creep."""

    def __init__(
        self, shape: tuple[int, int], width: int, features: int, state: int, drive: int
    ) -> None:
        super().__init__()
        self.shape, cameras = shape, shape[0]
        self.jacobian = mlp(state + 1, width, cameras * 6 * drive)
        self.ground = mlp(state + 1, width, cameras * 3)
        self.heights = mlp(features, width, cameras * shape[1])
        with torch.no_grad():
            self.jacobian[-1].get_parameter("weight").mul_(0.3)
        for network in (self.ground, self.heights):
            zeroed(network[-1])
        self.gains = table(torch.ones(cameras, 6))
        self.lags = table(torch.full((cameras, 1), 0.25))
        self.turns = table(_TURNS.flatten().repeat(cameras, 1))
        self.register_buffer("moving", torch.ones(cameras, 1))

    def fit(self, camera: int, first: Tensor, last: Tensor) -> None:
        """From the two ends of some clips, (clips, 3, height, width).

        A camera counts as fixed if the edges stay about where they were in most of its view. What
        little it does move is left to each sprite's own motion.
        """
        # A robot at rest makes any camera look fixed.
        lively = (last - first).square().sum(dim=(1, 2, 3)).argsort()[len(first) // 2 :]
        first, last = (
            torch.cat([each.diff(dim=2)[..., 1:], each.diff(dim=3)[..., 1:, :]]).flatten(0, 1)
            for each in (first[lively], last[lively])
        )
        self.moving[camera] = F.cosine_similarity(first, last, dim=0).median() < _FIXED

    def planes(self, features: Tensor, state: Tensor) -> Tensor:
        """In the true frame, (batch, cameras, sprites, 3). They are parallel, as on a table."""
        ground = self.ground(F.pad(state, (0, 1), value=1)).view(len(state), -1, 1, 3)
        tilt, nearness = ground.split([2, 1], dim=-1)
        nearness = nearness + 0.3 * self.heights(features).view(-1, *self.shape, 1)
        return F.pad(0.3 * tilt, (0, 1), value=1) * nearness.clamp(-3, 3).exp()

    def forward(
        self, planes: Tensor, state: Tensor, drive: Tensor, before: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each plane's Ω + v pᵀ, and the twists, (batch, cameras, 6).

        Args:
            drive: What moves the camera in this step, (batch, width).
            before: The same a step earlier, since a camera's frames are often late.
        """
        jacobians = self.jacobian(F.pad(state, (0, 1), value=1)).unflatten(
            1, (self.shape[0], 6, -1)
        )
        drive = drive[:, None].lerp(before[:, None], 2 * self.lags.weight)
        twists = (jacobians * drive[:, :, None]).sum(dim=3) * (self.gains.weight * self.moving)
        moves, turns = (_UNIT * twists[..., None]).chunk(2, dim=2)
        turns = (turns * self.turns.weight.view(-1, 3, 9)).sum(dim=2).view(len(state), -1, 1, 3, 3)
        return torch.addcmul(turns, moves[:, :, None], planes[..., None, :]), twists


def carried(planes: Tensor, speeds: Tensor) -> Tensor:
    """(..., 3) planes, once their points have moved by the exponentials of (..., 3, 3) `speeds`."""
    planes = planes[..., None, :]
    return (planes - planes.sub(planes @ speeds, alpha=0.5) @ speeds)[..., 0, :].clamp(-30, 30)
