"""A trained planner."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from etude.data.problems import counted
from etude.errors import ConfigError
from etude.families.model import Model
from etude.families.planner import rescue
from etude.families.planner.config import PlanConfig, PlannerSpec, SamplerConfig
from etude.families.planner.denoiser import Denoiser
from etude.families.planner.diffusion import pin
from etude.families.planner.geometry.robots import Arm, PointMass
from etude.families.planner.geometry.space import Space, space_of
from etude.families.planner.guidance import Cost, Guide
from etude.families.planner.plans import Method, Plan, best_of
from etude.families.planner.problems import checked_ends
from etude.families.planner.reference import ReferenceGuide, sample_reference
from etude.families.planner.sampler import sample_few_step
from etude.families.planner.scenes.files import load_scene
from etude.families.planner.scenes.spec import Scene
from etude.nn.precision import plain_float32
from etude.storage.settings import override, to_plain

log = logging.getLogger(__name__)

_CPU = torch.device("cpu")


class Planner(Model):
    """Proposes trajectories, and returns only those that it has proved free."""

    kind = "planner"
    spec: PlannerSpec

    def __init__(self, spec: PlannerSpec) -> None:
        super().__init__()
        self.spec, self.denoiser = spec, Denoiser(spec)

    @property
    def scene(self) -> Scene:
        """The one that it was trained in."""
        return self.spec.scene

    @property
    def robot(self) -> Arm | PointMass:
        return space_of(self.scene).robot

    def plan(
        self,
        start: ArrayLike,
        goal: ArrayLike,
        scene: str | Path | Scene | None = None,
        *,
        cost: Cost | None = None,
        **options: Any,
    ) -> Plan:
        """The shortest and smoothest free trajectory found, timed within the velocity limits.

        Args:
            start: Joint positions, (dof,).
            scene: A built-in name or a YAML file. By default the one that it was trained in.
            cost: Of your own, to steer the samples by and to choose among them.
            options: The fields of `PlanConfig`, such as `fallback=False` or `seed=1`.
        """
        config, space = override(PlanConfig(), to_plain(options)), self.space(scene)
        exact = checked_ends(space, start, goal)
        ends, spline = torch.from_numpy(exact).float(), self.denoiser.spline
        with torch.no_grad(), plain_float32(_CPU):
            samples = self.sample(ends, space, config.samples, config.sampler, config.seed, cost)
            free = space.is_free(samples)
            method: Method = "learned"
            found = samples[free]
            if config.fallback and torch.equal(*ends):
                method, found = "fallback", ends[None]  # Stay still.
            if len(found) == 0 and config.repair:
                points = self.denoiser.fitting @ samples
                method, found = "repaired", rescue.repair(space, spline, points)
            if len(found) == 0 and config.fallback:
                rng = np.random.default_rng(config.seed)
                method, found = "fallback", rescue.search(space, spline, ends, rng)
            tried = {"samples": samples.numpy(), "free": free.numpy()}
            if len(found) == 0:
                return Plan.failed(space.scene, exact, **tried)
            return Plan.along(best_of(found, cost), method, space, exact, config.duration, **tried)

    def space(self, scene: str | Path | Scene | None = None) -> Space:
        """The geometry of a scene that this model can plan in."""
        scene = self.scene if scene is None else load_scene(scene)
        if scene.dof != self.scene.dof:
            raise ConfigError(
                f"The robot of {scene.name} has {counted(scene.dof, 'joint')}, but this model was "
                f"trained in {self.scene.name}, with {self.scene.dof}. Choose another scene or "
                "model."
            )
        if scene.robot.joints != self.scene.robot.joints:
            log.warning(f"{scene.name} has another robot than the one that the model learned.")
        return space_of(scene)

    @torch.inference_mode(False)  # Guidance may need autograd, whatever mode the caller is in.
    @torch.no_grad()
    def sample(
        self,
        ends: Tensor,
        space: Space,
        count: int,
        config: SamplerConfig = SamplerConfig(),  # noqa: B008
        seed: int = 0,
        cost: Cost | None = None,
    ) -> Tensor:
        """Unchecked waypoints, (count, horizon, dof), between ends, (2, dof). All on the CPU."""
        denoiser, generator = self.denoiser, torch.Generator().manual_seed(seed)
        shape = (count, self.spec.path.length, len(denoiser.normalizer.center))

        def draw() -> Tensor:
            return torch.randn(shape, generator=generator).to(self.device)

        with plain_float32(self.device), plain_float32(_CPU):
            if config.name == "reference":
                paths = sample_reference(ReferenceGuide(denoiser, space, config, cost), ends, draw)
            else:
                guide = Guide(space, denoiser.spline, config.guidance, cost)
                paths = sample_few_step(denoiser, guide, ends, config, draw())
        # Rounding can carry a path that runs along a limit just past it.
        return pin(paths.clamp(space.lower, space.upper), ends)
