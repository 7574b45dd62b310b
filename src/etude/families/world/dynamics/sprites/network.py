"""The sprites as a `Dynamics`: imagining with them, and their losses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from etude.data.episode import Dataset
from etude.families.world.actions import ActionFeatures, LastAction
from etude.families.world.clips import Clips
from etude.families.world.config import PROMPT, SpritesConfig, WorldSpec
from etude.families.world.dynamics.base import Dynamics, Memory, Past, Sample
from etude.families.world.dynamics.sprites.camera import Camera, Sprites
from etude.families.world.dynamics.sprites.motion import Motion, Scene, Step
from etude.families.world.dynamics.sprites.warp import pixel_centres, resized, sample
from etude.families.world.heads import Heads
from etude.families.world.labels import fit_known_states
from etude.nn.precision import plain_float32

_COARSE_FRAMES = 6
"""Of each clip, so many are compared at a quarter of the resolution, which teaches the motion. Half
of the clips have one compared in full, which teaches the masks and the painter."""
_WEIGHTS = {"motion": 1, "masks": 0.5, "painting": 0.5, "robot": 0.2, "sight": 0.1, "drift": 0.2}
_HEAD_WEIGHT = 0.2
_CREEP = 0.02
_ONE_FRAME = 0.25
"""The share of clips that start as a ranking's episodes do, with nothing before the true frame."""


class SpriteDynamics(Dynamics):
    """All of it runs in float32, since a homography in 16 bits is pixels off."""

    def __init__(self, config: SpritesConfig, spec: WorldSpec) -> None:
        super().__init__(spec)
        self.actions = ActionFeatures(spec.actions, spec.stride)
        state, sizes = sum(spec.robot_state.values()), spec.training_sizes
        self.motion = Motion(config, len(sizes), self.actions.width, state)
        condition = self.motion.features + self.actions.width
        self.cameras: Any = nn.ModuleList(Camera(config, size, condition) for size in sizes)
        self.summary_width, self.code_shape = config.width, (*sizes[0], 3)

    @property
    def layers(self) -> nn.ModuleList:  # type: ignore[override]
        return self.motion.layers

    def fit(self, clips: Clips, datasets: Sequence[Dataset]) -> None:
        for camera, frames in zip(self.cameras, clips.frames, strict=True):
            camera.fit(_planes(frames[:, PROMPT - 1]))
        if self.spec.robot_state:
            fit_known_states(self.motion.state, datasets, self.spec.robot_state)
            states = clips.robot_state.where(clips.real[..., None], torch.nan).unfold(1, 3, 1).mT
            self.motion.fit(self.actions(clips.actions[:, :-1]).flatten(0, 1), states.flatten(0, 1))

    def encode(self, frames: Sequence[Tensor]) -> Tensor:
        return self._codes([_planes(camera) for camera in frames])

    def remembered(self, count: int) -> Sequence[int]:
        return range(count)[-2:]

    def start(self, past: Past) -> Memory:
        states = torch.cat([torch.nan * past.state, past.state], dim=1)[:, -2:]
        sprites, scene, _ = self._start([frames[:, -1] for frames in past.frames], states)
        images = {f"sprites {number}": each.images for number, each in enumerate(sprites)}
        last = [_planes(frames[:, -1]) for frames in past.frames]
        images |= {f"image {number}": image for number, image in enumerate(last)}
        return scene._asdict() | images | LastAction.of(past.actions) | {"codes": self._codes(last)}

    def step(self, memory: Memory, actions: Tensor, sample: Sample, noise: Tensor) -> Tensor:
        features = self.actions(LastAction.joined(memory, actions))[:, 0]
        scene, hidden, _ = self.motion(Scene(*(memory[name] for name in Scene._fields)), features)
        condition = torch.cat([self.motion.describe(scene)[0], features], dim=1)
        memory |= scene._asdict()
        # Drawn at once, since the success classifier looks at every frame.
        for number, camera in enumerate(self.cameras):
            sprites, moved = memory[f"sprites {number}"], scene.homographies[:, number]
            memory[f"image {number}"] = camera.draw(sprites, moved, condition)[1].clamp(0, 1)
        memory["codes"] = self._codes([memory[f"image {n}"] for n in range(len(self.cameras))])
        return hidden

    def draw(self, memory: Memory, rows: Any, sizes: Sequence[Sequence[int]]) -> list[Tensor]:
        return [memory[f"image {number}"][rows].movedim(1, -1) for number in range(len(sizes))]

    def robot_state(self, memory: Memory) -> Tensor:
        return self.motion.state.restore(memory["state"], clip=True)

    def window(self, unroll: int, shortest: int) -> tuple[int, range]:
        return PROMPT + unroll, range(PROMPT - 1, PROMPT)

    def losses(
        self, clips: Clips, heads: Heads, unroll: int, corruption: float
    ) -> dict[str, Tensor]:
        """Logarithms of errors, so that a frame that has gone wrong does not drown the others."""
        clips = _some_from_one_frame(clips.during(0, PROMPT + unroll), self.training)
        with plain_float32(clips.real.device):
            return self._losses(clips, heads)

    def _losses(self, clips: Clips, heads: Heads) -> dict[str, Tensor]:
        last = [frames[:, PROMPT - 1] for frames in clips.frames]
        sprites, scene, guess = self._start(last, clips.robot_state[:, :PROMPT])
        actions, steps = self.actions(clips.actions[:, :-1]), list[Step]()
        for features in actions.unbind(dim=1):
            steps.append(self.motion(steps[-1].scene if steps else scene, features))
        scenes, hidden, speeds = zip(*steps, strict=True)
        path = Scene(*(torch.stack(part, dim=1) for part in zip(*scenes, strict=True)))

        real = clips.real[:, PROMPT:]
        terms = self._image_losses(sprites, path, actions, clips)
        # Steep only near 0, so that what rests or is rigid stays exactly so. It grows with the
        # unroll, by when the sprites that must move have learned to.
        drift = (torch.stack(speeds, dim=1).abs() / _CREEP).log1p().flatten(1).mean(dim=1)
        terms["drift"] = drift * min(len(steps) / 16, 1)
        if self.spec.robot_state:
            true = self.motion.state(clips.robot_state[:, PROMPT - 1 :])
            known, true = true.isfinite().all(dim=2), true.nan_to_num(0, 0, 0)
            error = ((path.state - true[:, 1:]) / self.motion.usual_step).square().mean(dim=2)
            terms["robot"] = ((error + 0.01).log() / 2 * (real & known[:, 1:])).mean(dim=1)
            terms["sight"] = (guess - true[:, 0]).abs().mean(dim=1) * known[:, 0]
        loss = torch.stack([_WEIGHTS[name] * term for name, term in terms.items()]).sum(dim=0)
        by_step = heads.losses(torch.stack(hidden, dim=1), clips.during(PROMPT - 1, -1))
        of_heads = {name: values.mean(dim=1) for name, values in by_step.items()}
        # A clip that starts from an episode's last frame has nothing to compare with.
        return (
            {"loss": loss * real[:, 0] + _HEAD_WEIGHT * sum(of_heads.values())} | terms | of_heads
        )

    def _image_losses(
        self, sprites: Sequence[Sprites], path: Scene, actions: Tensor, clips: Clips
    ) -> dict[str, Tensor]:
        lengths = clips.real[:, PROMPT:].sum(dim=1, keepdim=True)
        count, device = min(_COARSE_FRAMES, actions.shape[1]), lengths.device
        rows, half = torch.arange(len(lengths), device=device), -(-len(lengths) // 2)
        shares = torch.arange(count, device=device) + torch.rand(len(rows), count, device=device)
        coarse = rows[:, None], (shares / count * lengths).long().clamp_max(actions.shape[1] - 1)
        full = rows[:half], (torch.rand(half, device=device) ** 1.5 * lengths[:half, 0]).long()
        condition = self.motion.describe(Scene(*(part[full] for part in path)))[0]
        condition = torch.cat([condition, actions[full]], dim=1)

        by_camera = []
        for number, camera in enumerate(self.cameras):
            images, moved = sprites[number].images, path.homographies[:, :, number]
            future = clips.frames[number][:, PROMPT:]
            drawn = torch.stack(camera.draw(images[:half], moved[full], condition))
            errors = ((drawn - _planes(future[full])).abs().mean(dim=(2, 3, 4)) + 0.003).log()
            errors = torch.cat([errors, errors[:, : len(rows) - half]], dim=1)
            motion = _coarse_error(camera, images, moved[coarse], _planes(future[coarse]))
            by_camera.append(torch.cat([motion[None], errors]))
        means = torch.stack(by_camera).mean(dim=0)
        return dict(zip(("motion", "masks", "painting"), means, strict=True))

    def _start(
        self, frames: Sequence[Tensor], states: Tensor
    ) -> tuple[list[Sprites], Scene, Tensor]:
        pairs = zip(self.cameras, frames, strict=True)
        sprites = [camera.cut(_planes(frame)) for camera, frame in pairs]
        keypoints = torch.stack([each.keypoints for each in sprites], dim=1)
        log_areas = torch.stack([each.log_areas for each in sprites], dim=1)
        return sprites, *self.motion.start(keypoints, log_areas, states)

    def _codes(self, images: Sequence[Tensor]) -> Tensor:
        """The images themselves, with every camera at the first one's size."""
        alike = [resized(each, self.cameras[0].size) for each in images]
        return torch.stack(alike, dim=-4).movedim(-3, -1)


def _some_from_one_frame(clips: Clips, at_random: bool) -> Clips:
    """Those from an episode's first frame too. The first action stands in for the one before."""
    chosen = torch.rand(len(clips.real), device=clips.real.device) < _ONE_FRAME * at_random
    chosen |= ~clips.real[:, 0]
    actions, state = clips.actions.clone(), clips.robot_state.clone()
    actions[:, 0] = actions[:, 1, :1].where(
        chosen.view(-1, *[1] * (actions.ndim - 2)), actions[:, 0]
    )
    state[:, 0].masked_fill_(chosen[:, None], torch.nan)
    return replace(clips, actions=actions, states=clips.states | {"followed_state": state})


def _coarse_error(camera: Camera, sprites: Tensor, homographies: Tensor, true: Tensor) -> Tensor:
    """Blurred, so that a sprite some pixels off is drawn the right way, (batch,)."""
    low = [side // 2 for side in camera.size]
    # Between pixels, so that a whole number of them is no easier a shift than any other.
    jitter = (2 * torch.rand(2, device=true.device) - 1) / max(low)
    points = pixel_centres(camera.grid, camera.aspect) + jitter
    grid = (points / camera.aspect).expand(len(true), 1, -1, 2)
    true = sample(resized(true, low).flatten(1, 2), grid).view(*true.shape[:3], -1).transpose(1, 2)
    drawn, seen = camera.composite(resized(sprites, low), homographies, points).split([3, 1], dim=1)
    # A camera's own exposure is for the painter to follow.
    exposure = true.mean(dim=3, keepdim=True) / drawn.mean(dim=3, keepdim=True).clamp_min(0.02)
    squares = (drawn * exposure.detach().clamp(0.75, 1.33) - true).square().sum(dim=1)
    errors = ((squares + 0.02**2).sqrt() - 0.02) * (0.3 + 0.7 * seen[:, 0].detach())
    return (errors.mean(dim=2) + 0.005).log().mean(dim=1)


def _planes(frames: Tensor) -> Tensor:
    """Uint8 (..., height, width, 3) to floats, (..., 3, height, width)."""
    return frames.movedim(-1, -3).contiguous() / 255
