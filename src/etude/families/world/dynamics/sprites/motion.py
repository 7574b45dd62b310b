"""How the robot's state and every camera's sprites move, from one frame to the next."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.normalizer import Normalizer
from etude.families.world.dynamics.config import SpritesConfig
from etude.families.world.dynamics.sprites.camera import KEYPOINTS
from etude.families.world.dynamics.sprites.contacts import Contacts
from etude.nn.blocks import DenseLayer, zeroed

_GENERATORS = 0.025 * torch.tensor(
    [
        [0, 0, 1, 0, 0, 0, 0, 0, 0],  # Shifts.
        [0, 0, 0, 0, 0, 1, 0, 0, 0],
        [1, 0, 0, 0, 1, 0, 0, 0, 0],  # Zoom and turn.
        [0, -1, 0, 1, 0, 0, 0, 0, 0],
        [0.2, 0, 0, 0, -0.2, 0, 0, 0, 0],  # Shears and tilts, which are usually smaller.
        [0, 0.2, 0, 0.2, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 0.2, 0, 0],
        [0, 0, 0, 0, 0, 0, 0, 0.2, 0],
    ]
)
"""A step's homography is the exponential of a weighted sum of these 3×3 matrices."""
_FASTEST = 0.5
_ACTION_GAIN = 0.2
_LARGEST_CHANGE = 8
"""In usual steps. More is a glitch, or an angle that wraps."""
FEATURE_NOISE = 0.03
"""Keeps the network from telling its few episodes apart by their exact positions."""


class Scene(NamedTuple):
    """The first three start with (batch, cameras, sprites)."""

    keypoints: Tensor
    """In the true frame, homogeneous, (..., KEYPOINTS, 3)."""
    homographies: Tensor
    log_areas: Tensor
    state: Tensor
    """Normalised, (batch, width)."""
    change: Tensor
    """In the state since the frame before, in usual steps. NaN if that was not given."""


class Step(NamedTuple):
    scene: Scene
    hidden: Tensor
    speeds: Tensor
    """Of each camera, and of each of its sprites besides, (batch, cameras, 1 + sprites, 8)."""


class Motion(nn.Module):
    usual_step: Tensor
    linear: Tensor
    """The state's change as a linear function, which is most of it under any controller."""
    steady: Tensor
    """The same from the actions and the state alone, which stands in for an unknown last change."""
    generators: Tensor
    pairs: Tensor

    def __init__(self, config: SpritesConfig, cameras: int, actions: int, state: int) -> None:
        super().__init__()
        count, width, drive = config.sprites, config.width, actions + 2 * state
        first, second = torch.eye(count)[torch.triu_indices(count, count, 1)]
        self.seen = cameras * (count * (2 * KEYPOINTS + 1) + 3 * len(first))
        self.features = self.seen + state
        self.shape = cameras, 1 + count
        self.outputs = [cameras * (1 + count) * len(_GENERATORS), state]
        self.embed = nn.Linear(self.features + drive, width)
        self.layers = nn.ModuleList(DenseLayer(width, config.dropout) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)
        self.drive = nn.Linear(drive, width, bias=False)
        self.driven = nn.Linear(width, sum(self.outputs), bias=False)
        self.direct = nn.Linear(drive, self.outputs[0], bias=False)
        self.free = zeroed(nn.Linear(width, sum(self.outputs) + cameras * (1 + 2 * count)))
        with torch.no_grad():
            self.driven.weight *= 0.1
            self.direct.weight *= 0.3
        gains = torch.full((*self.shape, len(_GENERATORS)), 0.5).index_fill(1, torch.tensor(0), 1)
        self.gains = nn.Embedding.from_pretrained(gains.flatten(0, 1), freeze=False)
        self.contacts = Contacts(cameras, count, state)
        self.sight = _mlp(self.seen, width, state) if state else None
        self.state = Normalizer(state)
        self.register_buffer("usual_step", torch.ones(state))
        self.register_buffer("linear", torch.zeros(drive + 1, state))
        self.register_buffer("steady", torch.zeros(actions + state + 1, state))
        self.register_buffer("generators", _GENERATORS.clone(), persistent=False)
        self.register_buffer("pairs", first - second, persistent=False)

    def fit(self, actions: Tensor, states: Tensor) -> None:
        """From (n, 3, width) states in a row, and the features of the actions after the second."""
        known = states.isfinite().flatten(1).all(dim=1)
        if not known.any():
            return
        actions, states = actions[known], self.state(states[known])
        self.usual_step.copy_(states.diff(dim=1).square().mean(dim=(0, 1)).sqrt().clamp_min(1e-3))
        before, after = self._in_steps(states.diff(dim=1)).unbind(dim=1)
        given = torch.cat([actions, states[:, 1]], dim=1)
        self.linear.copy_(_regression(torch.cat([given, before], dim=1), after))
        self.steady.copy_(_regression(given, after))

    def start(self, keypoints: Tensor, log_areas: Tensor, states: Tensor) -> tuple[Scene, Tensor]:
        """The scene, and the state as the sprites suggest it, which stands in where it is NaN.

        Args:
            states: At the frame before and at this one, in the data's units, (batch, 2, width).
        """
        unmoved = torch.eye(3, device=states.device).repeat(*log_areas.shape, 1, 1)
        before, state = self.state(states).unbind(dim=1)
        change = self._in_steps(state - before)
        scene = Scene(F.pad(keypoints, (0, 1), value=1), unmoved, log_areas, state[:, :0], change)
        guess = self.sight(self.describe(scene)[0].detach()) if self.sight else state
        return scene._replace(state=state.where(state.isfinite(), guess.detach())), guess

    def describe(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """(batch, features), and where each sprite's centroid is now."""
        flat, depth = (scene.keypoints @ scene.homographies.mT).split([2, 1], dim=-1)
        points = (flat / depth.clamp_min(1e-3)).clamp(-2, 2)
        # Contact depends on the direction and the distance from one sprite to another.
        apart = self.pairs @ points[..., 0, :]
        squared = apart.square().sum(dim=-1, keepdim=True) + 0.01
        parts = [2 * points, scene.log_areas / 2 + 1, 1.5 * apart * squared.rsqrt()]
        parts += [0.75 * (squared.log() + 1), scene.state]
        return torch.cat([part.flatten(1) for part in parts], dim=1), points[..., 0, :]

    def forward(self, scene: Scene, actions: Tensor) -> Step:
        """`actions` are features, (batch, width)."""
        features, centroids = self.describe(scene)
        if self.training:
            features = features + FEATURE_NOISE * torch.randn_like(features)
        given = torch.cat([actions, scene.state], dim=1)
        before = _affine(given.detach(), self.steady).where(scene.change.isnan(), scene.change)
        # Joint limits and walls stop the robot, and so must stop what is drawn of it.
        limits = self.state(torch.stack([self.state.low, self.state.high]))[:, None]
        least, most = (limits - scene.state.detach()) / self.usual_step
        least, most = least.clamp(-_LARGEST_CHANGE, 0), most.clamp(0, _LARGEST_CHANGE)
        expected = _affine(torch.cat([given, before], dim=1), self.linear).clamp(least, most)
        drive = torch.cat([actions, expected, before], dim=1)
        hidden = self.embed(torch.cat([features, drive / 2], dim=1))
        for layer in self.layers:
            hidden = layer(hidden)
        hidden = self.norm(hidden)

        # Motion is a Jacobian times the robot's own, so most of it is a product with `drive`.
        cameras, count = self.shape[0], self.shape[1] - 1
        free, nearness, release = self.free(hidden).split(
            [sum(self.outputs), cameras * (1 + count), cameras * count], dim=1
        )
        weights, surplus = (self.driven(hidden * self.drive(drive)) + 0.3 * free).split(
            self.outputs, 1
        )
        change = (expected + 0.3 * surplus).clamp(least, most)
        # The robot's own sprites follow its state, and not what it was told to do.
        drive = torch.cat([actions * (_ACTION_GAIN if self.sight else 1), change, before], dim=1)
        weights = (weights + self.direct(drive)).view(len(hidden), -1, len(_GENERATORS))
        weights = weights * self.gains.weight * F.softplus(nearness + 0.5)[..., None]
        ego, own = weights.unflatten(1, self.shape).split([1, count], dim=2)

        # A sprite zooms and turns about its centroid, and follows the camera unless it is held.
        eye = torch.eye(3, device=hidden.device)
        pivot = F.pad(centroids.detach()[..., None], (2, 0, 0, 1))
        held = ego * release.view(-1, cameras, count, 1)
        speed = self._matrix(ego - held) + (eye + pivot) @ self._matrix(own) @ (eye - pivot)
        speed = speed.clamp(-_FASTEST, _FASTEST)
        moved = (eye + speed + speed @ speed / 2) @ scene.homographies
        flat, depth = (moved @ scene.keypoints[..., 0, :, None])[..., 0].split([2, 1], dim=-1)
        after = (flat / depth.clamp_min(1e-3)).clamp(-2, 2)
        back, change = self.contacts(centroids, after, scene.log_areas, change)
        moved = moved + F.pad(back, (0, 1))[..., None] * moved[..., 2:, :]
        grown = (scene.log_areas + (speed[..., 0, 0] + speed[..., 1, 1]).detach()).clamp(-9, 4)
        state = torch.addcmul(scene.state, change, self.usual_step)
        # A homography's scale means nothing, and would overflow in a long rollout.
        moved = moved / moved.detach().abs().amax(dim=(-2, -1), keepdim=True)
        speeds = torch.cat([ego, own - held], dim=2)
        return Step(Scene(scene.keypoints, moved, grown, state, change), hidden, speeds)

    def _matrix(self, weights: Tensor) -> Tensor:
        return (weights @ self.generators).unflatten(-1, (3, 3))

    def _in_steps(self, change: Tensor) -> Tensor:
        return (change / self.usual_step).clamp(-_LARGEST_CHANGE, _LARGEST_CHANGE)


def _regression(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Weights for `_affine`. It reweights, so that contacts and glitches do not bend the fit."""
    x, y = F.pad(inputs, (0, 1), value=1).cpu().double(), outputs.cpu().double()
    ridge, weights = 1e-4 * len(x) * torch.eye(x.shape[1]), x.new_ones(len(x), 1)
    for _ in range(4):
        solution = torch.linalg.solve(x.T @ (x * weights) + ridge, x.T @ (y * weights))
        weights = (x @ solution - y).square().mean(dim=1, keepdim=True).clamp_min(0.01).rsqrt()
    return solution


def _affine(inputs: Tensor, weights: Tensor) -> Tensor:
    return torch.addmm(weights[-1], inputs, weights[:-1])


def _mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))
