"""A mixture density network (Bishop 1994) over whole chunks of actions.

Each component is one way to go on: a chunk, a weight and a scale. Acting takes the chunk of one
component, so it commits to one of the demonstrated ways, without their tremor, in a single pass.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.policy.heads.head import ActionHead, Context, Setup, Targets, Trunk
from etude.nn.sampling import Sampler

_DEGREES_OF_FREEDOM = 4
"""A chunk's errors are strongly correlated, so it counts as this many independent values. At its
full size, the component that starts nearest would take every example."""
_SMALLEST_SCALE = 0.03
_HALF_WEIGHT_STEP = 4
"""Later actions are less certain and seldom executed. This one weighs half as much as the first."""


class MixtureHead(ActionHead):
    noise_size = 1
    step_weights: Tensor

    def __init__(
        self, setup: Setup, width: int, layers: int, dropout: float, components: int
    ) -> None:
        super().__init__()
        self.shape = components, setup.chunk.length, setup.chunk.width
        self.trunk = Trunk(setup, width, layers, dropout)
        self.norm = nn.LayerNorm(width)
        self.logits = nn.Linear(width, components)
        self.scales = nn.Linear(width, components)
        self.chunks = nn.Linear(width, components * setup.chunk.length * setup.chunk.width)
        weights = 1 / (torch.arange(setup.chunk.length) + _HALF_WEIGHT_STEP)
        self.register_buffer("step_weights", weights, persistent=False)

    def loss(self, context: Context, targets: Targets) -> dict[str, Tensor]:
        """The negative log-likelihood under Laplace components, for each degree of freedom."""
        hidden = self.norm(self.trunk(context))
        chunks = self.chunks(hidden).float().unflatten(1, self.shape)
        weights = self.step_weights * (1 if targets.mask is None else targets.mask[:, None])
        errors = (chunks - targets.actions[:, None]).abs().mean(dim=3)
        errors = (errors * weights).sum(dim=-1) / weights.sum(dim=-1)  # (batch, components)
        scales = F.softplus(self.scales(hidden).float()) + _SMALLEST_SCALE
        log_densities = -_DEGREES_OF_FREEDOM * (errors / scales + scales.log())
        joint = self.logits(hidden).float().log_softmax(dim=1) + log_densities
        return {"loss": -joint.logsumexp(dim=1) / _DEGREES_OF_FREEDOM}

    def sample(self, context: Context, noise: Tensor, sampler: Sampler) -> Tensor:
        hidden = self.norm(self.trunk(context))
        chosen = sampler(self.logits(hidden), noise[:, 0])[:, None, None, None]
        chunks = self.chunks(hidden).unflatten(1, self.shape)
        return chunks.gather(1, chosen.expand(-1, 1, *self.shape[1:]))[:, 0]
