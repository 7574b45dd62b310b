"""What training, imagining and scoring ask of a world network."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from etude.data.episode import Dataset
from etude.families.world.actions import ActionInput
from etude.families.world.clips import Clips
from etude.families.world.config import WorldSpec
from etude.families.world.heads import Heads
from etude.report.evaluation import Figure

Memory = dict[str, Any]
"""What a network keeps of the past. Indexing a value selects futures of the batch. `codes` are
those of the latest frame."""
Sample = Callable[[Tensor, Tensor], Tensor]
"""From logits, and a uniform number for each row, to classes."""


class Past(NamedTuple):
    """p true frames of each future."""

    frames: list[Tensor]
    """For each camera, uint8 (batch, p, height, width, 3) in any size."""
    actions: Tensor
    """The p − 1 between them."""
    state: Tensor
    """The spec's `robot_state` at each, or NaN, (batch, p, width)."""


class Dynamics(nn.Module):
    """Codes are what the success classifier reads: (..., cameras, rows, columns, channels)."""

    actions: ActionInput
    layers: nn.ModuleList
    summary_width: int
    """Of the vector that describes a frame with its actions, which the heads read."""
    code_shape: tuple[int, int, int]
    noise_width = 0
    """Uniform numbers that one step of one future consumes. With 0, it cannot sample."""

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        self.spec = spec

    def encode(self, frames: Sequence[Tensor]) -> Tensor:
        """The codes of each camera's uint8 (..., height, width, 3), in any size."""
        raise NotImplementedError

    def codes_of(self, clips: Clips) -> tuple[Tensor, Tensor]:
        """Those of each episode's first frame, and of the clips' own."""
        return self.encode([each[:, 0] for each in clips.first]), self.encode(clips.frames)

    def remembered(self, count: int) -> Sequence[int]:
        """Which of so many true frames `start` needs."""
        raise NotImplementedError

    def start(self, past: Past) -> Memory:
        raise NotImplementedError

    def remember_first(self, memory: Memory, frames: Sequence[Tensor], state: Tensor) -> None:
        """Note each episode's first frame, which may be long past. As `Past`, without time."""

    def step(self, memory: Memory, actions: Tensor, sample: Sample, noise: Tensor) -> Tensor:
        """Update the memory by a frame, and return the summary, without a time axis."""
        raise NotImplementedError

    def draw(self, memory: Memory, rows: Any, sizes: Sequence[Sequence[int]]) -> list[Tensor]:
        """Each camera's latest frame of some futures, as floats in the size of its true frames."""
        raise NotImplementedError

    def robot_state(self, memory: Memory) -> Tensor:
        """In the data's units, if the spec has one."""
        raise NotImplementedError

    def window(self, unroll: int, lengths: Sequence[int]) -> tuple[int, range]:
        """The frames in a training clip, and those that may not be padding.

        `lengths` are those of the episodes, in frames.
        """
        raise NotImplementedError

    def curriculum(self, unroll: int, step: int) -> tuple[int, int]:
        """This step's full unroll, and its pace of growth: at 2 it is full by half the budget."""
        return unroll, 1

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

    def fit(self, clips: Clips, datasets: Sequence[Dataset]) -> None:
        """Take statistics from the training data, and from a sample of its clips."""

    def figures(self, batches: Iterable[Clips]) -> list[Figure]:
        """Its own additions to `etude eval`."""
        return []
