"""What training, imagining and scoring ask of a world network."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from etude.families.tokenizer.model import Tokenizer
from etude.families.world.actions import ActionInput
from etude.families.world.clips import Clips
from etude.families.world.config import WorldSpec
from etude.families.world.heads import Heads
from etude.report.evaluation import Figure

Memory = dict[str, Any]
"""What a network keeps of the past. Indexing a value selects futures of the batch."""
Sample = Callable[[Tensor, Tensor], Tensor]
"""From logits, and a uniform number for each row, to classes."""


class Dynamics(nn.Module):
    """Tokens are int64 (batch, time, cameras, rows, columns), and codes add channels."""

    actions: ActionInput
    layers: nn.ModuleList
    summary_width: int
    """Of the vector that describes a frame with its actions, which the heads read."""
    noise_width = 0
    """Uniform numbers that one step of one future consumes. With 0, it cannot sample."""
    fitted_frames: int | None = None
    """How many frames of each clip the statistics of codes are taken from. By default all."""
    tokenizer: Tokenizer

    def __init__(self, spec: WorldSpec, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.spec = spec
        vars(self)["tokenizer"] = tokenizer  # Not a submodule: it is frozen, and stored once.

    def remembered(self, count: int) -> Sequence[int]:
        """Which of so many true frames `start` needs."""
        raise NotImplementedError

    def start(self, tokens: Tensor, actions: Tensor) -> Memory:
        """From p true frames and the p − 1 actions between them."""
        raise NotImplementedError

    def step(
        self, memory: Memory, actions: Tensor, sample: Sample, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The next frame's codes and the summary, without a time axis. It updates the memory."""
        raise NotImplementedError

    def window(self, unroll: int, shortest: int) -> tuple[int, range]:
        """The frames in a training clip, and those that may not be padding.

        `shortest` is the number of frames in the shortest episode.
        """
        raise NotImplementedError

    def losses(
        self, clips: Clips, heads: Heads, unroll: int, corruption: float
    ) -> dict[str, Tensor]:
        """As `Recipe.forward`, the heads' included."""
        raise NotImplementedError

    def counts(self, clips: Clips, heads: Heads) -> dict[str, Tensor]:
        """As `Recipe.counts`."""
        return {}

    def initialize(self, heads: Heads) -> None:
        """Replace torch's initial weights."""

    def fit(self, codes: Tensor) -> None:
        """Take statistics from a sample of training clips."""

    def figures(self, batches: Iterable[Clips]) -> list[Figure]:
        """Its own additions to `etude eval`."""
        return []
