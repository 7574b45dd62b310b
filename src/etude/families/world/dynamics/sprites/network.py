"""The sprites as a `Dynamics`: imagining with them, and their losses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from etude.data.episode import Dataset
from etude.families.world.actions import ActionFeatures, LastAction
from etude.families.world.clips import Clips
from etude.families.world.config import PROMPT, WorldSpec
from etude.families.world.dynamics.base import Dynamics, Memory, Past, Sample
from etude.families.world.dynamics.config import SpritesConfig
from etude.families.world.dynamics.sprites.camera import Camera, Sprites
from etude.families.world.dynamics.sprites.losses import (
    coarse_error,
    painting_error,
    pixel_error,
)
from etude.families.world.dynamics.sprites.momentum import DECAY, advanced, unexplained
from etude.families.world.dynamics.sprites.motion import FEATURE_NOISE, Motion, Scene
from etude.families.world.dynamics.sprites.recall import FirstFrame
from etude.families.world.dynamics.sprites.scenery import Scenery
from etude.families.world.dynamics.sprites.warp import resized
from etude.families.world.heads import Heads
from etude.families.world.labels import fit_known_states
from etude.nn.precision import plain_float32

_COARSE_FRAMES = 6
"""Of each clip, so many are compared at a quarter of the resolution, which teaches the motion. Half
of the clips have one compared in full, which teaches the masks."""
_FRAMES_PER_PAINTING = 12
"""The painter learns from one in so many, unless a camera has scenery."""
_SHORT, _LONG_EVERY = 32, 4
"""Most steps unroll no further, and the painter never does: from later frames it learns to blur."""
_WEIGHTS = {"motion": 1, "masks": 0.5, "painting": 0.5, "hues": 0.5, "saturation": 1e-3}
_WEIGHTS |= {"robot": 0.2, "sight": 0.1, "drift": 0.16, "backdrop": 1, "alignment": 1}
_HEAD_WEIGHT = 0.2
_CREEP = 0.02
_OWN_FIRST = 0.15
"""The share of clips whose true frame stands in for the episode's first, as in a short prompt."""
_ONE_FRAME = 0.25
"""The share of clips that start as a ranking's episodes do, with nothing before the true frame."""


class SpriteDynamics(Dynamics):
    """All of it runs in float32, since a homography in 16 bits is pixels off."""

    def __init__(self, config: SpritesConfig, spec: WorldSpec) -> None:
        super().__init__(spec)
        self.actions = ActionFeatures(spec.actions, spec.stride)
        state, sizes = sum(spec.robot_state.values()), spec.training_sizes
        self.motion = Motion(config, len(sizes), self.actions.width, state)
        condition = self.motion.features + self.actions.width + 2 * len(sizes) * config.sprites
        self.cameras: Any = nn.ModuleList(Camera(config, size, condition) for size in sizes)
        self.summary_width, self.code_shape = config.width, (*sizes[0], 3)

    @property
    def layers(self) -> nn.ModuleList:  # type: ignore[override]
        return self.motion.layers

    def fit(self, clips: Clips, datasets: Sequence[Dataset]) -> None:
        for number, frames in enumerate(clips.frames):
            first, last = _planes(frames[:, PROMPT - 1]), _planes(frames[:, -1])
            self.cameras[number].fit(first)
            self.motion.ego.fit(number, first, last)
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
        with plain_float32(states.device):
            sprites = self._cut([frames[:, -1] for frames in past.frames])
            scene, _ = self._start(sprites, states)
            momentum = torch.zeros_like(scene.homographies)
            if past.actions.shape[1]:
                momentum = self._momentum(past, sprites)
        images = {f"sprites {number}": each.images for number, each in enumerate(sprites)}
        last = [_planes(frames[:, -1]) for frames in past.frames]
        images |= {f"image {number}": image for number, image in enumerate(last)}
        own = {"momentum": momentum, "codes": self._codes(last)}
        return scene._asdict() | images | LastAction.of(past.actions) | own

    def _momentum(self, past: Past, sprites: Sequence[Sprites]) -> Tensor:
        """For each of a scene's homographies, by imagining the last true frame from the other."""
        earlier = self._cut([frames[:, -2] for frames in past.frames])
        state, later = past.state.unbind(dim=1)
        scene, _ = self._start(earlier, torch.stack([2 * state - later, state], dim=1))
        # The first of the actions stands in for those before, which the prompt may not have.
        actions = past.actions[:, -1]
        actions = self.actions(torch.stack([actions[:, :1].expand_as(actions), actions], dim=1))
        [step] = self.motion(scene, actions, self.motion.solids())
        expected = step.scene.homographies.unbind(dim=1)
        cameras = zip(self.cameras, earlier, sprites, expected, strict=True)
        return torch.stack([unexplained(*each) for each in cameras], dim=1)

    def remember_first(self, memory: Memory, frames: Sequence[Tensor], state: Tensor) -> None:
        with plain_float32(state.device):
            for number, scenery in self._sceneries().items():
                first = scenery.note(_planes(frames[number]), state)
                memory |= {f"{name} {number}": part for name, part in first._asdict().items()}

    def step(self, memory: Memory, actions: Tensor, sample: Sample, noise: Tensor) -> Tensor:
        with plain_float32(actions.device):
            return self._step(memory, actions)

    def _step(self, memory: Memory, actions: Tensor) -> Tensor:
        features = self.actions(LastAction.joined(memory, actions))
        memory["momentum"] = DECAY * memory["momentum"]
        memory["homographies"] = advanced(memory["homographies"], memory["momentum"])
        scene = Scene(*(memory[name] for name in Scene._fields))
        scene, hidden, _ = self.motion(scene, features, self.motion.solids())[0]
        condition = self._condition(scene, features[:, 0])
        memory |= scene._asdict()
        sceneries = self._sceneries()
        # Drawn at once, since the success classifier looks at every frame.
        for number, camera in enumerate(self.cameras):
            sprites, moved = memory[f"sprites {number}"], scene.homographies[:, None, number]
            drawn, behind = camera.draw(sprites, moved)[:, 0], None
            if scenery := sceneries.get(number):
                first = FirstFrame(*(memory[f"{name} {number}"] for name in FirstFrame._fields))
                behind = scenery.draw(first, scene, drawn.shape[2:])
            memory[f"image {number}"] = camera.paint(drawn, behind, condition).clamp(0, 1)
        memory["codes"] = self._codes([memory[f"image {n}"] for n in range(len(self.cameras))])
        return hidden

    def draw(self, memory: Memory, rows: Any, sizes: Sequence[Sequence[int]]) -> list[Tensor]:
        return [memory[f"image {number}"][rows].movedim(1, -1) for number in range(len(sizes))]

    def robot_state(self, memory: Memory) -> Tensor:
        return self.motion.state.restore(memory["state"], clip=True)

    def window(self, unroll: int, lengths: Sequence[int]) -> tuple[int, range]:
        return PROMPT + min(unroll, max(lengths)), range(PROMPT - 1, PROMPT)

    def curriculum(self, unroll: int, step: int) -> tuple[int, int]:
        """Only long rollouts hold an approach and its grasp, but short ones are far cheaper."""
        return (min(unroll, _SHORT), 1) if step % _LONG_EVERY else (unroll, 2)

    def losses(
        self, clips: Clips, heads: Heads, unroll: int, corruption: float
    ) -> dict[str, Tensor]:
        clips = _some_from_one_frame(clips.during(0, PROMPT + unroll), self.training)
        with plain_float32(clips.real.device):
            return self._losses(clips, heads)

    def _losses(self, clips: Clips, heads: Heads) -> dict[str, Tensor]:
        last = [frames[:, PROMPT - 1] for frames in clips.frames]
        actions = self.actions(clips.actions[:, :-1])
        # Replayed for long, a push slips off, since it lacks the demonstrator's corrections. Masks
        # and contact are not to make up for that by gluing the object to the robot.
        with torch.set_grad_enabled(torch.is_grad_enabled() and actions.shape[1] <= _SHORT):
            sprites, solids = self._cut(last), self.motion.solids()
        scene, guess = self._start(sprites, clips.robot_state[:, :PROMPT])
        scenes, hidden, speeds = zip(*self.motion(scene, actions, solids), strict=True)
        path = Scene(*(torch.stack(part, dim=1) for part in zip(*scenes, strict=True)))

        real = clips.real[:, PROMPT:]
        terms = self._image_losses(sprites, scene, path, actions, clips)
        # Steep only near 0, so that what rests or is rigid stays exactly so. It grows with the
        # unroll, by when the sprites that must move have learned to.
        creep = (torch.stack(speeds, dim=1).abs() / _CREEP).log1p()
        drift = creep.sum(dim=2) / self.motion.outputs[0]
        terms["drift"] = _mean(drift, real) * min(len(scenes) / 16, 1)
        if self.spec.robot_state:
            true = self.motion.state(clips.robot_state[:, PROMPT - 1 :])
            known, true = true.isfinite().all(dim=2), true.nan_to_num(0, 0, 0)
            error = ((path.state - true[:, 1:]) / self.motion.usual_step).square().mean(dim=2)
            terms["robot"] = _mean((error + 0.01).log() / 2, real & known[:, 1:])
            terms["sight"] = (guess - true[:, 0]).abs().mean(dim=1) * known[:, 0]
        loss = torch.stack([_WEIGHTS[name] * term for name, term in terms.items()]).sum(dim=0)
        by_step = heads.losses(torch.stack(hidden, dim=1), clips.during(PROMPT - 1, -1))
        of_heads = {name: values.mean(dim=1) for name, values in by_step.items()}
        # A clip that starts from an episode's last frame has nothing to compare with.
        return (
            {"loss": loss * real[:, 0] + _HEAD_WEIGHT * sum(of_heads.values())} | terms | of_heads
        )

    def _image_losses(
        self, sprites: Sequence[Sprites], start: Scene, path: Scene, actions: Tensor, clips: Clips
    ) -> dict[str, Tensor]:
        lengths, unroll = clips.real[:, PROMPT:].sum(dim=1, keepdim=True), actions.shape[1]
        coarse = _spread_over(lengths, min(_COARSE_FRAMES, unroll))
        sceneries, paintings = self._sceneries(), -(-min(unroll, _SHORT) // _FRAMES_PER_PAINTING)
        if sceneries:  # Scenery takes time, and leaves the painter less to learn.
            paintings = 1 + (unroll > _SHORT)
        fine = _spread_over(lengths.clamp_max(_SHORT), paintings)
        half = -(-len(lengths) // 2)
        full = _spread_over(lengths[:half], 1, earliness=1.5)
        # The painter gives no gradient, or it would soon do the sprites' work, as a blur.
        with torch.no_grad():
            scenes = Scene(*(part[fine].flatten(0, 1) for part in path))
            condition = self._condition(scenes, actions[fine].flatten(0, 1))
            condition += FEATURE_NOISE * self.training * torch.randn_like(condition)

        by_camera = []
        for number, camera in enumerate(self.cameras):
            images, moved = sprites[number].images, path.homographies[:, :, number]
            future = clips.frames[number][:, PROMPT:]
            motion = coarse_error(camera, images, moved[coarse], _planes(future[coarse]))
            drawn = camera.draw(images[:half], moved[full])[:, 0, :3]
            masks = pixel_error(drawn, _planes(future[full])[:, 0]).repeat(2)[: len(lengths)]
            cut, last = sprites[number], _planes(clips.frames[number][:, PROMPT - 1])
            behind, of_scenery = None, motion.new_zeros(2, len(last))
            if scenery := sceneries.get(number):
                behind = self._behind(scenery, clips, scenes)
                of_scenery = _scenery_losses(scenery, clips, start, cut.masks)
            with torch.no_grad():
                drawn = camera.draw(images, moved[fine]).flatten(0, 1)
            painted = camera.paint(drawn, behind, condition)
            painting = painting_error(painted, drawn[:, :3], _planes(future[fine]).flatten(0, 1))
            painting = painting.view(len(last), -1).mean(dim=1)
            hues = camera.prior(last.flatten(2), cut.masks)
            terms = [motion, masks, painting, *of_scenery, hues, cut.saturation]
            by_camera.append(torch.stack(terms))
        means = torch.stack(by_camera).mean(dim=0)
        names = ("motion", "masks", "painting", "backdrop", "alignment", "hues", "saturation")
        return dict(zip(names, means, strict=True))

    def _behind(self, scenery: Scenery, clips: Clips, scenes: Scene) -> Tensor:
        frames = clips.frames[scenery.number][:, PROMPT - 1]
        state = clips.robot_state[:, PROMPT - 1]
        own = torch.rand(len(frames), 1, device=frames.device) < _OWN_FIRST * self.training
        frames = frames.where(own[..., None, None], clips.first[scenery.number][:, 0])
        first = scenery.note(_planes(frames), state.where(own, clips.first_state))
        return scenery.draw(first, scenes, frames.shape[1:3])

    def _sceneries(self) -> dict[int, Scenery]:
        """A fixed camera needs none, and without a state there is no telling where one looks."""
        moving = self.motion.ego.moving.flatten().tolist() if self.spec.robot_state else []
        numbers = [number for number, moves in enumerate(moving) if moves]
        return {number: Scenery(self.motion, number, self.cameras[number]) for number in numbers}

    def _condition(self, scene: Scene, actions: Tensor) -> Tensor:
        """The painter's. How far a sprite has zoomed and moved says how far to trust it."""
        # The last entry passes through 0 once the camera has gone by a sprite.
        moved = scene.homographies / scene.homographies[..., 2:, 2:].clamp_min(0.01)
        area = moved[..., 0, 0] * moved[..., 1, 1] - moved[..., 0, 1] * moved[..., 1, 0]
        distance = (moved - torch.eye(3, device=moved.device)).norm(dim=(-2, -1))
        travel = torch.cat([area.clamp(0.02, 50).log(), (4 * distance).log1p()], dim=1)
        return torch.cat([self.motion.describe(scene)[0], actions, travel.flatten(1)], dim=1)

    def _cut(self, frames: Sequence[Tensor]) -> list[Sprites]:
        pairs = zip(self.cameras, frames, strict=True)
        return [camera.cut(_planes(frame)) for camera, frame in pairs]

    def _start(self, sprites: Sequence[Sprites], states: Tensor) -> tuple[Scene, Tensor]:
        keypoints = torch.stack([each.keypoints for each in sprites], dim=1)
        log_areas = torch.stack([each.log_areas for each in sprites], dim=1)
        return self.motion.start(keypoints, log_areas, states)

    def _codes(self, images: Sequence[Tensor]) -> Tensor:
        """The images themselves, with every camera at the first one's size."""
        alike = [resized(each, self.cameras[0].size) for each in images]
        return torch.stack(alike, dim=-4).movedim(-3, -1)


def _scenery_losses(scenery: Scenery, clips: Clips, start: Scene, masks: Tensor) -> Tensor:
    """The backdrop's and the alignment's, (2, batch)."""
    first = _planes(clips.first[scenery.number][:, 0])
    last = _planes(clips.frames[scenery.number][:, PROMPT - 1])
    backdrop = scenery.backdrop_error(start, last, masks)
    alignment = scenery.alignment_error(start, last, first, clips.first_state)
    known = clips.robot_state[:, PROMPT - 1].isfinite().all(dim=1)
    return torch.stack([backdrop, alignment]) * known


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


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    """Over time, which is the second of two dimensions."""
    return (values * counted).sum(dim=1) / counted.sum(dim=1).clamp_min(1)


def _spread_over(lengths: Tensor, count: int, earliness: float = 1) -> tuple[Tensor, Tensor]:
    """An index of one random frame from each of so many parts of clips of (batch, 1) lengths."""
    rows, parts = (torch.arange(n, device=lengths.device) for n in (len(lengths), count))
    shares = (parts + torch.rand(len(rows), count, device=lengths.device)) / count
    return rows[:, None], (shares**earliness * lengths).long().minimum(lengths - 1).clamp_min(0)


def _planes(frames: Tensor) -> Tensor:
    """Uint8 (..., height, width, 3) to floats, (..., 3, height, width)."""
    return frames.movedim(-1, -3).contiguous() / 255
