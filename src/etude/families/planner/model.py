"""A trained planner."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from etude.data.problems import counted
from etude.errors import ConfigError
from etude.families.model import Model
from etude.families.planner.classical import repair, shorten
from etude.families.planner.config import PathConfig, PlanConfig, PlannerSpec, SamplerConfig
from etude.families.planner.costs import Cost, descent_on, own_cost
from etude.families.planner.denoiser import Denoiser
from etude.families.planner.diffusion import pin
from etude.families.planner.geometry.checker import Checker, checker_of
from etude.families.planner.geometry.robots import Kinematics
from etude.families.planner.guidance import Guide
from etude.families.planner.planning import search
from etude.families.planner.plans import Method, Plan
from etude.families.planner.problems import Goal, Problem
from etude.families.planner.reference import ReferenceGuide, sample_reference
from etude.families.planner.sampler import sample_few_step
from etude.families.planner.scenes.files import SceneLike, load_scene
from etude.families.planner.scenes.spec import Scene
from etude.families.planner.splines import length_of, roughness_of
from etude.nn.precision import plain_float32
from etude.storage.settings import override

log = logging.getLogger(__name__)

_CPU = torch.device("cpu")
_GOALS = 4
"""The samples are shared out among so many of the configurations that reach a pose."""
_SHORTENED = 3
_NEAR_MISSES, _REPAIR_ROUNDS = 16, 3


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
    def robot(self) -> Kinematics:
        return Kinematics(checker_of(self.scene).chain)

    def plan(
        self,
        start: ArrayLike,
        goal: Goal,
        scene: SceneLike | None = None,
        *,
        cost: Cost | None = None,
        **options: Any,
    ) -> Plan:
        """The shortest and smoothest free trajectory found, timed within the limits.

        Args:
            start, goal: As for `etude.plan`.
            scene: Likewise. By default the one that it was trained in.
            cost: Of your own, to steer the samples by and to choose among them.
            options: The fields of `PlanConfig`, such as `fallback=False` or `seed=1`.
        """
        config, checker = override(PlanConfig(), options), self.checker(scene)
        rng = np.random.default_rng(config.seed)
        problem = Problem.of(checker, start, goal, rng)
        goals = problem.goals[: min(_GOALS, config.samples)]
        with torch.no_grad(), plain_float32(_CPU):
            groups = []
            for number, end in enumerate(goals):
                ends = torch.tensor(np.stack([problem.start, end]), dtype=torch.float32)
                count = len(range(number, config.samples, len(goals)))
                groups.append(self.sample(ends, checker, count, config.sampler, config.seed, cost))
            samples = torch.cat(groups).numpy()
            free = checker.is_free(samples)
            for method, paths in self._candidates(problem, config, groups, free, cost, rng):
                if (plan := Plan.along(paths, method, problem, config, samples, free)).success:
                    break
        return plan

    def _candidates(
        self,
        problem: Problem,
        config: PlanConfig,
        groups: list[Tensor],
        free: np.ndarray,
        cost: Cost | None,
        rng: np.random.Generator,
    ) -> Iterator[tuple[Method, list[np.ndarray]]]:
        """Each method's free paths, the best first. A method runs only if those before it fail."""
        checker, spline = problem.checker, self.denoiser.spline.bspline

        def best(paths: np.ndarray) -> list[np.ndarray]:
            ranked = _ranked(list(paths), cost)
            if cost or not config.optimize:  # Shortening would undo what the cost has done.
                return ranked
            taut = (shorten(checker, spline, path) for path in ranked[:_SHORTENED])
            return _ranked([path for path in taut if path is not None] + ranked)

        if not (config.fallback and np.array_equal(problem.start, problem.goals[0])):
            yield "learned", best(torch.cat(groups).numpy()[free])
            for samples in groups if config.repair else []:
                depths = -checker.clearance(samples.numpy(), 0).sum(axis=1)
                points = (self.denoiser.fitting @ samples[depths.argsort()[:_NEAR_MISSES]]).numpy()
                points[:, [0, -1]] = samples[0, [0, -1]].numpy()
                yield "repaired", best(repair(checker, spline, points, _REPAIR_ROUNDS))
        if config.fallback:
            paths = search(problem, config, rng)
            smooth = [path for path in paths if len(path) == PathConfig.horizon]
            yield "fallback", _ranked(smooth, cost) + paths

    def checker(self, scene: SceneLike | None = None) -> Checker:
        """The collision checker of a scene that this model can plan in."""
        scene = self.scene if scene is None else load_scene(scene)
        if scene.dof != self.scene.dof:
            raise ConfigError(
                f"The robot of {scene.name} has {counted(scene.dof, 'joint')}, but this model was "
                f"trained in {self.scene.name}, with {self.scene.dof}. Choose another scene or "
                "model."
            )
        if scene.joint_names != self.scene.joint_names:
            log.info(f"The model learned another robot than {scene.name}'s, so it may not help.")
        return checker_of(scene)

    @torch.inference_mode(False)  # Guidance may need autograd, whatever mode the caller is in.
    @torch.no_grad()
    def sample(
        self,
        ends: Tensor,
        checker: Checker,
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
                paths = sample_reference(
                    ReferenceGuide(denoiser, checker, config, cost), ends, draw
                )
            else:
                descent = descent_on(cost, denoiser.spline) if cost else None
                guide = Guide(checker, denoiser.spline.bspline, config.guidance, descent)
                paths = sample_few_step(denoiser, guide, ends, config, draw())
        # Rounding can carry a path that runs along a limit just past it.
        return pin(paths.clamp(*torch.from_numpy(checker.limits)), ends)


def _ranked(paths: list[np.ndarray], cost: Cost | None = None) -> list[np.ndarray]:
    """By length, plus the summed change of velocity, plus the user's cost."""
    if not paths:
        return paths
    batch = torch.tensor(np.stack(paths), dtype=torch.float32)
    own = own_cost(cost, batch).nan_to_num(torch.inf) if cost else 0
    return [paths[number] for number in (length_of(batch) + roughness_of(batch) + own).argsort()]
