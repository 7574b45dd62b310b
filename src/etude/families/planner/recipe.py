"""Training a planner."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from etude.data.episode import spread
from etude.data.split import Split
from etude.engine.recipe import Batch, Recipe
from etude.errors import ConfigError, DataError
from etude.families.family import Job
from etude.families.planner.config import PlannerConfig, PlannerSpec, SamplerConfig
from etude.families.planner.diffusion import pin
from etude.families.planner.drawing import Panel, draw
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.mlp import WaveMlp
from etude.families.planner.model import Planner
from etude.families.planner.paths import examples_of, scene_of, states_of
from etude.families.planner.scenes.files import load_scene
from etude.families.planner.scenes.spec import Scene
from etude.families.planner.splines import interpolate
from etude.storage.media import Picture

_EXAMPLES_IN_SPREAD = 4096
_EXAMPLES_CHECKED = 64
_PROBLEMS_SHOWN = 4
_SAMPLES_SHOWN = 24
_LEAST_WEIGHT, _MOST_WEIGHT = 16.0, 200.0
"""An error in the clean trajectory counts by the signal-to-noise ratio, kept within these."""


class PlannerRecipe(Recipe):
    """Denoising of trajectories (Ho et al. 2020, eq. 14). A batch is (batch, steps, channels)."""

    fitting: Tensor

    def __init__(self, model: Planner, config: PlannerConfig) -> None:
        super().__init__()
        self.model, self.config = model, config
        fitting = model.denoiser.spline.fitting(np.linspace(0, 1, config.path.horizon))
        self.register_buffer("fitting", fitting, persistent=False)

    def fit(self, dataset: Any) -> None:
        denoiser = self.model.denoiser
        paths = torch.stack([path for part in dataset.parts for path in part])
        seen = [paths, self._backwards(paths)] if self.config.reverse else [paths]
        denoiser.normalizer.fit(part.flatten(0, 1).numpy() for part in seen)
        if isinstance(denoiser.network, WaveMlp):
            some = paths[spread(len(paths), _EXAMPLES_IN_SPREAD)].to(self.model.device)
            denoiser.network.fit(self._clean(self._varied(some)))

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        clean = self._clean(self._varied(batch) if self.training else batch)
        level = torch.randint(len(self.model.denoiser.schedule), (len(clean),), device=clean.device)
        return {"loss": self.loss(clean, torch.randn_like(clean), level)}

    def loss(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        denoiser = self.model.denoiser
        schedule = denoiser.schedule
        # Start and goal are given when planning, so they stay clean and unscored.
        output = denoiser.network(pin(schedule.add_noise(clean, noise, level), clean), level)
        target = noise if denoiser.predicts == "noise" else clean
        error = (output.float() - target)[:, 1:-1].square().mean(dim=(1, 2))
        if denoiser.predicts == "noise":
            return error
        ratio = (schedule.signal[level] / schedule.noise[level]).square()
        return error * ratio.clamp(_LEAST_WEIGHT, _MOST_WEIGHT)

    def report(self, batch: Batch) -> Mapping[str, Picture | float]:
        checker, panels, unguided = checker_of(self.model.scene), [], []
        for path in batch[spread(len(batch), _PROBLEMS_SHOWN), :, : checker.scene.dof].cpu():
            ends = path[[0, -1]]
            samples = self.model.sample(ends, checker, _SAMPLES_SHOWN).numpy()
            panels.append(Panel(ends.numpy(), samples, checker.is_free(samples), path.numpy()))
            plain = self.model.sample(ends, checker, _SAMPLES_SHOWN, SamplerConfig(guided=False))
            unguided.append(checker.is_free(plain))
        caption = "Free samples are green, colliding ones red, and the data's own path is black."
        return {
            "samples": draw(checker.scene, panels, caption),
            "free_fraction": float(np.mean([panel.free for panel in panels])),
            "free_fraction_unguided": float(np.mean(unguided)),
        }

    def blocks(self) -> Sequence[nn.Module]:
        return self.model.denoiser.network.units

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()

    def _varied(self, paths: Tensor) -> Tensor:
        """Any stretch of a good path, in either direction, is a good path."""
        turn, cut, first, last = torch.rand(4, len(paths), 1, device=paths.device)
        if self.config.path.form == "spline" and self.config.sub_paths:
            # Squaring favours long stretches, which are the hard ones.
            first, last = 0.6 * first.square(), 1 - 0.6 * last.square()
            places = torch.linspace(0, 1, paths.shape[1], device=paths.device)
            stretch = torch.lerp(first.minimum(last), first.maximum(last), places)
            places = torch.where(cut < self.config.sub_paths, stretch, places)
            paths = interpolate(paths, places * (paths.shape[1] - 1))
        if self.config.reverse:
            paths = torch.where(turn[..., None] < 0.5, self._backwards(paths), paths)
        return paths

    def _backwards(self, paths: Tensor) -> Tensor:
        flipped = paths.flip(1)
        flipped[..., self.model.scene.dof :] *= -1
        return flipped

    def _clean(self, paths: Tensor) -> Tensor:
        with torch.autocast(paths.device.type, enabled=False):
            values = self.fitting @ paths if self.config.path.form == "spline" else paths
        return self.model.denoiser.normalizer(values)


def check(config: PlannerConfig, split: Split, resuming: bool) -> None:
    scene = _scene(config, split)
    for dataset in () if resuming else split.train.datasets:
        some = (dataset[number] for number in spread(len(dataset), _EXAMPLES_CHECKED))
        paths = [states_of(episode, dataset, scene)[:, : scene.dof] for episode in some]
        bad = [path for path in paths if not checker_of(scene).is_free(path[None])[0]]
        if 2 * len(bad) > len(paths):
            raise DataError(
                f"Trajectories of {dataset.source} collide or break a limit in {scene.name}: "
                f"{len(bad)} of the {len(paths)} tried. Check --scene, and that "
                "angles are in radians. Leave out of the scene what the robot may touch."
            )


def job(config: PlannerConfig, split: Split) -> Job:
    scene = _scene(config, split)
    spec = PlannerSpec(
        scene=scene, path=config.path, network=config.network, diffusion=config.diffusion
    )
    train = examples_of(split.train, scene, config.path)
    val = examples_of(split.val, scene, config.path) if split.val else None
    return Job(PlannerRecipe(Planner(spec), config), train, val)


def _scene(config: PlannerConfig, split: Split) -> Scene:
    if config.scene:
        return load_scene(config.scene)
    sources = [dataset.source for dataset in split.train.datasets]
    scenes = set(filter(None, map(scene_of, sources)))
    if len(scenes) > 1:
        raise DataError(f"{' and '.join(sources)} are of different scenes. Name one with --scene.")
    if not scenes:
        raise ConfigError(
            f"{sources[0]} does not say which robot and obstacles it was planned for. Name them "
            "with --scene, or make data with `etude collect trajectories`."
        )
    return scenes.pop()
