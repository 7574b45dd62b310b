"""Plain behaviour cloning: the actions themselves, by their mean absolute error."""

from torch import Tensor, nn

from etude.families.policy.heads.head import ActionHead, Context, Setup, Targets, Trunk
from etude.families.skills.chunks import mean_error
from etude.nn.blocks import DenseLayer
from etude.nn.sampling import Sampler


class RegressionHead(ActionHead):
    def __init__(self, setup: Setup, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        length, actions = setup.chunk.length, setup.chunk.width
        self.trunk = Trunk(setup, width, layers, dropout)
        # A prior has one more layer than its trunk, so this has too.
        last = DenseLayer(width, dropout), nn.LayerNorm(width), nn.Linear(width, length * actions)
        self.output = nn.Sequential(*last, nn.Unflatten(1, (length, actions)))

    def loss(self, context: Context, targets: Targets) -> dict[str, Tensor]:
        return {"loss": mean_error(self.output(self.trunk(context)), targets.actions, targets.mask)}

    def sample(self, context: Context, noise: Tensor, sampler: Sampler) -> Tensor:
        return self.output(self.trunk(context))
