"""How a camera that the robot carries sees things move: each sprite is a plane at rest in space.

In a step a camera turns by Ω and moves by v, and the points of a plane p·X = 1 then move by
(Ω + v pᵀ) X (Hartley and Zisserman 2004, chapter 13). The plane is carried along by the same rule,
so a thing grows ever faster as it nears, and no network has to learn that from a few episodes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.world.dynamics.sprites.kinematics import Chain, Kinematics
from etude.families.world.dynamics.sprites.layers import mlp, table
from etude.families.world.dynamics.sprites.viewpoint import Viewpoint
from etude.nn.blocks import zeroed

_FIXED = 0.2
"""A correlation of edges. A wrist camera had 0.0, and a fixed one, half full of arms, 0.36."""


class EgoMotion(nn.Module):
    """It follows the robot alone. With the sprites too, it would tell episodes apart."""

    moving: Tensor
    """1 or 0 for each camera. A fixed one would follow the arm, and the table would creep."""

    def __init__(
        self, shape: tuple[int, int], width: int, features: int, state: int, actions: int
    ) -> None:
        super().__init__()
        self.shape, cameras = shape, shape[0]
        self.kinematics = Kinematics(cameras, state or actions)
        self.heights = table(torch.zeros(shape))
        self.nearness = mlp(features, width, cameras * shape[1])
        zeroed(self.nearness[-1])
        self.by_sight = 0.06 if state else 0.3
        """How far a plane's distance is judged from the sprites, and not from the pose."""
        self.lags = table(torch.full((cameras, 1), 0.25))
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

    def chain(self) -> Chain:
        return self.kinematics(self.moving, 2 * self.lags.weight)

    def planes(self, features: Tensor, state: Tensor, change: Tensor) -> Tensor:
        """In the true frame, (batch, cameras, sprites, 3). They are parallel, as on a table."""
        nearness = self.by_sight * self.nearness(features).view(-1, *self.shape, 1)
        planes = self.kinematics.planes(
            self.chain().views(state, change), 0.3 * self.heights.weight
        )
        return planes * nearness.clamp(-3, 3).exp()

    def viewpoint(self, camera: int, state: Tensor, change: Tensor) -> Viewpoint:
        """From the normalised state, and its last change."""
        with torch.no_grad():
            views = self.chain().views(state, change)
        return self.kinematics.viewpoint(views, camera)


def plane_speeds(planes: Tensor, twists: Tensor) -> Tensor:
    """Each plane's Ω + v pᵀ, (batch, cameras, sprites, 3, 3), from twists as `Chain` gives them."""
    turn, move = twists[:, :, None, :3].split([3, 1], dim=-1)
    return torch.addcmul(turn, move, planes[..., None, :])


def carried(planes: Tensor, speeds: Tensor) -> Tensor:
    """(..., 3) planes, once their points have moved by the exponentials of (..., 3, 3) `speeds`."""
    planes = planes[..., None, :]
    return (planes - planes.sub(planes @ speeds, alpha=0.5) @ speeds)[..., 0, :].clamp(-30, 30)
