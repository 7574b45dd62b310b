"""What a camera that moves finds past its true frame: the backdrop, and the episode's first frame.

Images are floats from 0 to 1, (batch, 3, height, width), and states are in the data's units.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from etude.families.world.dynamics.sprites.camera import Camera
from etude.families.world.dynamics.sprites.motion import Motion, Scene
from etude.families.world.dynamics.sprites.recall import FirstFrame
from etude.families.world.dynamics.sprites.viewpoint import Viewpoint, levels
from etude.families.world.dynamics.sprites.warp import pixel_centres, resized

_UNUSUAL, _OUTLIER = 0.2, 0.1
"""Differences in colour: of a sprite from the table, and of a pixel from what it should be."""
_HUE_WEIGHT = 9
"""Against brightness, which light changes far more."""
_SILHOUETTE_DECAY = 0.05
"""Without it they saturate while the kinematics are still wrong, and stay so."""


@dataclass(frozen=True)
class Scenery:
    motion: Motion
    number: int
    camera: Camera

    @torch.no_grad()
    def note(self, images: Tensor, state: Tensor) -> FirstFrame:
        """Only how first frames differ from the backdrop is kept, since gloss does not stay put."""
        viewpoint, known = self._at_rest(state)
        difference = images - self.camera.backdrop(viewpoint, images.shape[2:])
        return FirstFrame.of(difference / self.camera.spread, viewpoint, known)

    @torch.no_grad()
    def draw(self, first: FirstFrame, scene: Scene, size: Sequence[int]) -> Tensor:
        """For the painter, with its `SCENERY` channels."""
        camera, viewpoint = self.camera, self._viewpoint(scene)
        backdrop = (camera.backdrop(viewpoint, size) - camera.mean) / camera.spread
        points = F.pad(pixel_centres(size, camera.aspect), (0, 1), value=1)
        nearness = levels(viewpoint.table, points.new_zeros(1)) @ points.T
        nearness = 2 * nearness.clamp_min(0.3).log().unflatten(2, size) - 1
        return torch.cat([backdrop, first.seen_from(viewpoint, size, camera.aspect), nearness], 1)

    def backdrop_error(self, scene: Scene, true: Tensor, masks: Tensor) -> Tensor:
        """(batch,), least at about each place's median colour. `masks` are those of `Sprites`.

        A sprite of an unusual colour is an object, and hardly counts. Otherwise what the gripper
        holds would be taken for gloss, since it is there at most such poses.
        """
        backdrop = self.camera.backdrop
        points = pixel_centres(true.shape[2:], self.camera.aspect)[::3]
        true, masks = true.flatten(2)[..., ::3], masks.detach()[..., ::3]
        with torch.no_grad():  # Or it would move the table to explain the light.
            viewpoint = self._viewpoint(scene)
        drawn = backdrop.matt(viewpoint, points) + backdrop.gloss(viewpoint, points)
        with torch.no_grad():
            off = masks @ true.mT / masks.sum(dim=2, keepdim=True) - backdrop.usual.T
            unusual = off.mean(dim=2).square() + _HUE_WEIGHT * off.var(dim=2, correction=0)
            weights = (1 + unusual[:, None] / _UNUSUAL**2) ** -3 @ masks
            own, wanted = ((each * weights).mean((1, 2), keepdim=True) for each in (drawn, true))
            # Most of the exposure is forgiven. With all of it, the map's brightness would wander.
            exposure = ((wanted + 1e-6) / (own.relu() + 1e-6)).clamp(0.5, 2) ** 0.9
        error = (_robust(drawn * exposure - true) * weights[:, 0]).mean(dim=1)
        return error + _SILHOUETTE_DECAY * backdrop.robot.weight.square().mean()

    def alignment_error(self, scene: Scene, true: Tensor, first: Tensor, state: Tensor) -> Tensor:
        """(batch,), between a true frame and the first, at its `state`. That finds the table."""
        size = [side // 2 for side in self.camera.size]
        noted = FirstFrame.of(resized(first, size), *self._at_rest(state))
        recalled = noted.seen_from(self._viewpoint(scene), size, self.camera.aspect)
        colours, seen, _ = recalled.split([3, 1, 1], dim=1)
        error = colours - seen * resized(true, size)
        area = seen.mean(dim=(1, 2, 3), keepdim=True) + 0.05
        exposure = error.detach().mean(dim=(1, 2, 3), keepdim=True) / area
        return _robust(error - seen * exposure).mean(dim=(1, 2))

    def _viewpoint(self, scene: Scene) -> Viewpoint:
        change = scene.change.nan_to_num(0) * self.motion.usual_step
        return self.motion.ego.viewpoint(self.number, scene.state, change)

    def _at_rest(self, state: Tensor) -> tuple[Viewpoint, Tensor]:
        """With whether each state is known."""
        known, state = state.isfinite().all(dim=1), self.motion.state(state).nan_to_num(0, 0, 0)
        return self.motion.ego.viewpoint(self.number, state, 0 * state), known


def _robust(errors: Tensor) -> Tensor:
    """Over the colours, which are the second dimension."""
    return (errors.square().mean(dim=1) + _OUTLIER**2).sqrt()
