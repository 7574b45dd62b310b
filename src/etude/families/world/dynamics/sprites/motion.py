"""How the robot's state and every camera's sprites move, from one frame to the next."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.normalizer import Normalizer
from etude.families.world.dynamics.config import SpritesConfig
from etude.families.world.dynamics.sprites.camera import KEYPOINTS
from etude.families.world.dynamics.sprites.contacts import Contacts, Solids
from etude.families.world.dynamics.sprites.egomotion import EgoMotion, carried, plane_speeds
from etude.families.world.dynamics.sprites.kinematics import Chain
from etude.families.world.dynamics.sprites.layers import mlp, table
from etude.nn.blocks import DenseLayer, zeroed

_UNIT = 0.025
_GENERATORS = _UNIT * torch.tensor(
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
    """The first four start with (batch, cameras, sprites)."""

    keypoints: Tensor
    """In the true frame, homogeneous, (..., KEYPOINTS, 3)."""
    homographies: Tensor
    log_areas: Tensor
    planes: Tensor
    """As in `EgoMotion`."""
    state: Tensor
    """Normalised, (batch, width)."""
    change: Tensor
    """In the state since the frame before, in usual steps. NaN if that was not given."""


class Step(NamedTuple):
    scene: Scene
    hidden: Tensor
    speeds: Tensor
    """Of each sprite against what is at rest, (batch, width)."""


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
        self.shape = cameras, count
        self.outputs = [cameras * count * len(_GENERATORS), state]
        self.embed = nn.Linear(self.features + drive, width)
        self.layers = nn.ModuleList(DenseLayer(width, config.dropout) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)
        self.drive = nn.Linear(drive, width, bias=False)
        self.driven = nn.Linear(width, sum(self.outputs), bias=False)
        self.direct = nn.Linear(drive, self.outputs[0], bias=False)
        self.free = zeroed(nn.Linear(width, sum(self.outputs) + 2 * cameras * count))
        with torch.no_grad():
            self.driven.weight *= 0.1
            self.direct.weight *= 0.3
        self.gains = table(torch.full((cameras * count, len(_GENERATORS)), 0.5))
        self.ego = EgoMotion(self.shape, width, self.features, state, actions)
        self.contacts = Contacts(self.shape, state)
        self.sight = mlp(self.seen, width, state) if state else None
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
        keypoints, planes = F.pad(keypoints, (0, 1), value=1), unmoved[..., 2]
        scene = Scene(keypoints, unmoved, log_areas, planes, state[:, :0], change)
        guess = self.sight(self.describe(scene)[0].detach()) if self.sight else state
        scene = scene._replace(state=state.where(state.isfinite(), guess.detach()))
        travel = change.nan_to_num(0) * self.usual_step
        planes = self.ego.planes(self._noisy(self.describe(scene)[0]), scene.state, travel)
        return scene._replace(planes=planes), guess

    def solids(self) -> Solids | None:
        return None if self.ego.moving.all() else self.contacts(self.ego.moving)

    def describe(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """(batch, features), and where each sprite's centroid is now."""
        points = _projected(scene.keypoints, scene.homographies)
        # Contact depends on the direction and the distance from one sprite to another.
        apart = self.pairs @ points[..., 0, :]
        squared = apart.square().sum(dim=-1, keepdim=True) + 0.01
        parts = [2 * points, scene.log_areas / 2 + 1, 1.5 * apart * squared.rsqrt()]
        parts += [0.75 * (squared.log() + 1), scene.state]
        return torch.cat([part.flatten(1) for part in parts], dim=1), points[..., 0, :]

    def forward(self, scene: Scene, actions: Tensor, solids: Solids | None) -> list[Step]:
        """A step for each of the actions, which are features, (batch, time, width)."""
        steady = _affine(torch.cat([actions[:, 0], scene.state.detach()], dim=1), self.steady)
        scene = scene._replace(change=steady.where(scene.change.isnan(), scene.change))
        limits = self.state(torch.stack([self.state.low, self.state.high]))[:, None]
        chain = self.ego.chain() if self.ego.moving.any() else None
        steps: list[Step] = []
        for action in actions.unbind(dim=1):
            steps.append(self._step(scene, action, limits, solids, chain))
            scene = steps[-1].scene
        return steps

    def _step(
        self,
        scene: Scene,
        actions: Tensor,
        limits: Tensor,
        solids: Solids | None,
        chain: Chain | None,
    ) -> Step:
        features, centroids = self.describe(scene)
        # Joint limits and walls stop the robot, and so must stop what is drawn of it.
        least, most = (limits - scene.state.detach()) / self.usual_step
        least, most = least.clamp(-_LARGEST_CHANGE, 0), most.clamp(0, _LARGEST_CHANGE)
        hidden, change, own, grip = self._predict(scene, features, actions, least, most)

        # A sprite zooms and turns about its centroid, and follows the camera unless it is held.
        eye = torch.eye(3, device=hidden.device)
        pivot = F.pad(centroids.detach()[..., None], (2, 0, 0, 1))
        speed = (own @ self.generators).view_as(scene.homographies)
        speed, speeds = (eye + pivot) @ speed @ (eye - pivot), own.flatten(1)
        planes = scene.planes
        if chain:
            last, travel = scene.change * self.usual_step, change * self.usual_step
            ego = plane_speeds(
                planes,
                chain.twists(scene.state, last, travel) if self.sight else chain.commanded(actions),
            )
            held = ego.detach()[..., :2, :] * grip[..., None] / _UNIT
            ego = (ego * (1 - grip[..., None])).clamp(-_FASTEST, _FASTEST)
            speed, planes = speed + ego, carried(planes, ego)
            speeds = torch.cat([speeds, held.flatten(1)], dim=1)
        speed = speed.clamp(-_FASTEST, _FASTEST)
        moved = (eye + speed + speed @ speed / 2) @ scene.homographies

        if solids:
            after = _projected(scene.keypoints[..., :1, :], moved)[..., 0, :]
            further, change = solids.move(centroids, after, scene.log_areas, change)
            change = change.clamp(least, most)
            moved = torch.addcmul(moved, F.pad(further, (0, 1))[..., None], moved[..., 2:, :])
        # A homography's scale means nothing, and would overflow in a long rollout.
        moved = moved / moved.detach().abs().amax(dim=(-2, -1), keepdim=True)
        speed = speed.detach()
        grown = (scene.log_areas + speed[..., 0, 0] + speed[..., 1, 1]).clamp(-9, 4)
        state = torch.addcmul(scene.state, change, self.usual_step)
        scene = Scene(scene.keypoints, moved, grown, planes, state, change)
        return Step(scene, hidden, speeds)

    def _predict(
        self, scene: Scene, features: Tensor, actions: Tensor, least: Tensor, most: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The MLP's last layer, the state's change, and each sprite's own speed and its grip."""
        given = torch.cat([actions, scene.state, scene.change], dim=1)
        expected = _affine(given, self.linear).clamp(least, most)
        drive = torch.cat([actions, expected, scene.change], dim=1)
        hidden = self.embed(torch.cat([self._noisy(features), drive / 2], dim=1))
        for layer in self.layers:
            hidden = layer(hidden)
        hidden = self.norm(hidden)

        # Motion is a Jacobian times the robot's own, so most of it is a product with `drive`.
        count = self.shape[0] * self.shape[1]
        free, nearness, grip = self.free(hidden).split([sum(self.outputs), count, count], dim=1)
        driven = self.driven(hidden * self.drive(drive))
        own, surplus = driven.add(free, alpha=0.3).split(self.outputs, dim=1)
        change = expected.add(surplus, alpha=0.3).clamp(least, most)
        # The robot's own sprites follow its state, and not what it was told to do.
        told = actions * (_ACTION_GAIN if self.sight else 1)
        own = own + self.direct(torch.cat([told, change, scene.change], dim=1))
        own = own.view(len(own), count, -1) * self.gains.weight
        own = own * F.softplus(nearness + 0.5)[..., None]
        # A negative grip would make up for kinematics that fall short, and so keep them wrong.
        return hidden, change, own, (grip + 0.01).abs().view(-1, *self.shape, 1)

    def _noisy(self, features: Tensor) -> Tensor:
        return features + FEATURE_NOISE * torch.randn_like(features) if self.training else features

    def _in_steps(self, change: Tensor) -> Tensor:
        return (change / self.usual_step).clamp(-_LARGEST_CHANGE, _LARGEST_CHANGE)


def _projected(points: Tensor, homographies: Tensor) -> Tensor:
    flat, depth = (points @ homographies.mT).split([2, 1], dim=-1)
    return (flat / depth.clamp_min(1e-3)).clamp(-2, 2)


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
