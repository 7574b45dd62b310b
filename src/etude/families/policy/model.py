"""A trained policy."""

import warnings
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from etude.data.normalizer import Normalizer
from etude.errors import DataError
from etude.families.model import Model
from etude.families.policy import guards
from etude.families.policy.config import AugmentConfig, PolicySpec, RobotSpec
from etude.families.policy.heads.head import Context, Setup
from etude.families.policy.interface import Interface, Observation, Prediction
from etude.families.policy.novelty import Novelty
from etude.families.policy.observation_encoder import Inputs, ObservationEncoder
from etude.families.policy.observations import Seen, prompt_of
from etude.families.policy.robot import completed, ranges
from etude.families.policy.tasks import Tasks
from etude.families.skills.chunks import ChunkScale
from etude.families.skills.model import Skills
from etude.nn.sampling import Sampler


class Policy(Model):
    """`execute`, `sampler` and `check_state` start as they were trained, and may be changed."""

    kind = "policy"
    spec: PolicySpec

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.spec, acting = spec, spec.acting
        self.senses = ObservationEncoder(spec)
        if spec.skills:
            spec.network.check_skills(spec.skills.quantizer)
            self.skills = Skills(spec.skills)
        else:
            self.scale = ChunkScale(spec.chunk)
        skills = self.skills if spec.skills else None
        setup = Setup(spec.senses.history, self.senses.features, spec.chunk, skills)
        self.network = spec.network.build(setup)
        self.tasks = Tasks(spec, self.network.task_width)
        self.demonstrated = Normalizer(spec.chunk.width, "range")
        self.novelty = Novelty(spec) if spec.robot else None
        self.check_state = True
        self.execute = min(acting.execute, spec.chunk.length)
        self.sampler = Sampler(temperature=acting.temperature, top_k=acting.top_k)
        self._seen: deque[Seen] = deque(maxlen=spec.senses.history)
        self._planned: deque[np.ndarray] = deque()
        self._prompt: str | None = None
        self._generator = np.random.default_rng(0)

    @property
    def fps(self) -> float | None:
        return self.spec.fps

    @property
    def interface(self) -> Interface:
        spec, state = self.spec, self.senses.normalizer
        interface = Interface(
            **vars(spec.robot or RobotSpec()),
            cameras={key: (*camera.source, 3) for key, camera in spec.cameras.items()},
            state=spec.state,
            rename=spec.rename,
            history=spec.senses.history,
            tasks=spec.tasks,
            action_horizon=spec.chunk.length,
            action_width=spec.chunk.width,
            execute=self.execute,
            fps=spec.fps,
            state_range=ranges(state.low, state.high),
            action_wraps=spec.chunk.wraps,
            action_range=ranges(self.demonstrated.low, self.demonstrated.high),
        )
        return completed(interface, spec.chunk.anchors)

    def reset(self, seed: int | None = None) -> None:
        """Start an episode. A seed decides its samples, if the policy samples."""
        self._seen.clear()
        self._planned.clear()
        if seed is not None:
            self._generator = np.random.default_rng(seed)

    def act(self, observation: Observation, prompt: str | None = None) -> np.ndarray:
        """The next action, (width,), in the data's units and within the demonstrated range.

        Call it at every step. It plans a chunk after every `execute` steps, or on a new prompt.
        """
        seen = Seen.of(observation, self.spec)
        if self.check_state and not self._seen:
            guards.check_state(seen.state[-1], self.interface)
        prompt = prompt_of(observation) if prompt is None else prompt
        if prompt != self._prompt or not self._planned:
            [chunk] = self.plan([[*self._seen, seen]], [prompt], [self._generator])
            self._planned, self._prompt = deque(chunk[: self.execute]), prompt
        self._seen.append(seen)
        return self._planned.popleft()

    def chunk(self, observation: Observation, prompt: str | None = None) -> np.ndarray:
        """A whole chunk, (length, width), which leaves the episode of `act` as it is.

        For a policy with a history, give each value a leading axis of steps, the oldest first.
        """
        return self.chunks([observation], prompt)[0]

    def chunks(self, observations: Sequence[Observation], prompt: str | None = None) -> np.ndarray:
        """A chunk for each observation, from one pass, (n, length, width)."""
        if isinstance(observations, Mapping) or len(observations) == 0:
            raise DataError("Give a list of observations, with a dictionary for each.")
        seen = [[Seen.of(observation, self.spec)] for observation in observations]
        if self.spec.needs_history and all(len(steps.state) == 1 for [steps] in seen):
            # Right at an episode's start, which only the caller knows of.
            warnings.warn("One step alone is taken for a robot at rest.", stacklevel=2)
        prompts = [prompt_of(each) if prompt is None else prompt for each in observations]
        return self.plan(seen, prompts, [self._generator] * len(seen))

    def infer(
        self, steps: Sequence[Observation | Seen], prompt: str | None, rng: np.random.Generator
    ) -> Prediction:
        seen = [step if isinstance(step, Seen) else Seen.of(step, self.spec) for step in steps]
        [chunk] = self.plan([seen], [prompt], [rng])
        return Prediction(chunk, self.novelty.score(*seen[-1]) if self.novelty else None)

    @torch.inference_mode()
    def plan(
        self,
        episodes: Sequence[Sequence[Seen]],
        prompts: Sequence[str | None],
        generators: Sequence[np.random.Generator],
    ) -> np.ndarray:
        """A chunk for each episode's latest steps. Each draws its samples from its generator."""

        def batched(rows: Sequence[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.stack(rows)).to(self.device)

        seen = [Seen.joined(steps, self.spec.senses.history) for steps in episodes]
        frames = [batched(camera) for camera in zip(*(one.frames for one in seen), strict=True)]
        task = self.tasks.inputs(prompts).to(self.device)
        noise = batched([rng.random(self.network.noise_size, np.float32) for rng in generators])
        return self(Inputs(frames, batched([one.state for one in seen]), task), noise).cpu().numpy()

    @property
    def samples(self) -> bool:
        """Whether one observation can give different chunks."""
        reads_temperature = "temperature" in self.spec.network.sampling
        is_greedy = reads_temperature and not self.sampler.temperature
        return self.network.noise_size > 0 and not is_greedy

    @property
    def chunk_scale(self) -> ChunkScale:
        return self.skills.scale if self.spec.skills else self.scale

    def context(self, inputs: Inputs, augmentation: AugmentConfig | None = None) -> Context:
        return Context(self.senses(inputs, augmentation), self.tasks(inputs.task))

    def forward(self, inputs: Inputs, noise: Tensor) -> Tensor:
        """Chunks in the data's units. `noise` is uniform from 0 to 1, (batch, noise_size)."""
        scaled = self.network.sample(self.context(inputs), noise, self.sampler)
        chunks = self.chunk_scale.restore(scaled, inputs.state[:, -1])
        return chunks.clamp(self.demonstrated.low, self.demonstrated.high)
