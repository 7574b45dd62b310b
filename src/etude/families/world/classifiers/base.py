"""What ranking and training ask of a success classifier."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from etude.data.episode import Dataset
from etude.errors import BadSampleError
from etude.families.world.actions import ActionEmbedding
from etude.families.world.clips import Clips
from etude.families.world.config import WorldSpec
from etude.families.world.dynamics.base import Dynamics
from etude.families.world.labels import Labels


class SuccessClassifier(nn.Module):
    """Whether a frame's actions bring success. Most recordings end before they show it."""

    outcomes: Tensor
    """How many training episodes failed, and how many succeeded."""
    longest: Tensor
    """The steps of the longest."""

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        assert spec.judge is not None
        self.spec, self.widths = spec, spec.judge.state
        self.actions = ActionEmbedding(spec.actions, spec.stride, 64)
        self.register_buffer("outcomes", torch.zeros(2, dtype=torch.int64))
        self.register_buffer("longest", torch.zeros(1, dtype=torch.int64))

    def fit(self, datasets: Sequence[Dataset], codes: Tensor | None) -> None:
        """`codes` are those of some training clips."""
        for dataset in datasets:
            labels = Labels(dataset, "success", self.spec.success, lenient=True)
            for index, length in enumerate(labels.lengths.tolist()):
                with suppress(BadSampleError):  # Training applies --bad-samples to the same fault.
                    steps = labels.read(index, 0, length)
                    self.longest.clamp_(min=length)
                    self.outcomes[int((steps > 0).any())] += bool(np.isfinite(steps).any())

    def inherited(self, weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
        """Another model's classifier if it has a like one, and else this one as it is."""
        own = self.state_dict(prefix=prefix)
        if not all(name in weights and weights[name].shape == own[name].shape for name in own):
            return own
        taken = {name: weights[name] for name in own}
        for name, join in ((f"{prefix}outcomes", torch.add), (f"{prefix}longest", torch.maximum)):
            taken[name] = join(taken[name], own[name].cpu())
        return taken

    def losses(self, clips: Clips, network: Dynamics) -> dict[str, Tensor]:
        """For each clip, a mean over its frames. Those without a label count as 0.

        Terms end in `_loss`, since a recipe's `counts` weights those that are named as heads.
        """
        raise NotImplementedError

    def read(
        self, first: Tensor, codes: Tensor, actions: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For one frame of each: the probability of success, and the next state in its units.

        Args:
            first: The codes of each episode's first frame. It still shows a goal that has since
                been covered, or that imagining has worn away.
            codes: (batch, cameras, rows, columns, channels).
            actions: Those taken after the frame, (batch, stride[, width]).
            state: The keys of `widths`, which may be none, (batch, width).
        """
        raise NotImplementedError
