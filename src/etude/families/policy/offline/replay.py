"""Showing a policy any steps of some demonstrations."""

import numpy as np
import torch
from torch import Tensor

from etude.data.corpus import Corpus
from etude.families.policy.examples import Examples, examples_of
from etude.families.policy.model import Policy
from etude.families.policy.observation_encoder import Inputs
from etude.families.policy.shapes import check_suits, tasks_in
from etude.families.policy.tasks import plain_name

AT_ONCE = 128


class Replay:
    """Steps are numbered through all episodes. Episode i has `lengths[i]`, from `firsts[i]`."""

    def __init__(self, policy: Policy, corpus: Corpus, seed: int = 0) -> None:
        check_suits(corpus.datasets, policy.spec)
        self.policy, self.datasets = policy, corpus.datasets
        self.tasks = tasks_in(corpus.datasets, policy.spec)
        self.told = [policy.spec.stand_ins.get(plain_name(task), task) for task in self.tasks]
        self.prompts = policy.tasks.inputs(self.told).to(policy.device)
        self.examples = examples_of(corpus, policy.spec, self.tasks)
        self.lengths = np.concatenate([part.lengths for part in self.examples.parts])
        self.firsts = np.cumsum(self.lengths) - self.lengths
        self.generator = torch.Generator().manual_seed(seed)

    def read(self, steps: np.ndarray) -> Examples:
        """Their `inputs.task` counts among `tasks`."""
        batch = self.examples.read_batch(steps).items()
        tensors = {name: torch.from_numpy(part).to(self.policy.device) for name, part in batch}
        return Examples.of(tensors, self.policy.spec)

    def noise(self, count: int) -> Tensor:
        size = self.policy.network.noise_size
        return torch.rand(count, size, generator=self.generator).to(self.policy.device)

    @torch.no_grad()
    def predict(self, inputs: Inputs, noise: Tensor | None = None) -> Tensor:
        noise = self.noise(len(inputs.task)) if noise is None else noise
        return self.policy(inputs._replace(task=self.prompts[inputs.task]), noise)
