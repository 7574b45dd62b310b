"""Chunks of actions, (batch, length, width): as examples, and on the scale of a network."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from etude.data.cached import Actions, CachedField
from etude.data.corpus import Corpus
from etude.data.episode import Dataset
from etude.data.in_memory import InMemoryDataset
from etude.data.normalizer import Normalizer
from etude.data.windows import windows_of
from etude.families.skills.angles import Angles
from etude.families.skills.config import ChunkSpec
from etude.families.skills.shapes import states_for


class ChunkScale(nn.Module):
    """Normalises chunks, after subtracting from any anchored dimension the present state.

    `state` is (batch, state width) in the data's units, and may be None without anchors.
    """

    anchors: Tensor

    def __init__(self, spec: ChunkSpec) -> None:
        super().__init__()
        self.spec = spec
        self.normalizer = Normalizer(spec.width, spec.scaling)
        self.angles = Angles(spec.wraps, spec.width)
        anchors = torch.tensor(spec.anchors, dtype=torch.int64)
        self.register_buffer("anchors", anchors, persistent=False)

    def fit(self, datasets: Sequence[Dataset]) -> None:
        offsets = (part for dataset in datasets for part in self._offsets(dataset))
        self.normalizer.fit(self._unwrap(torch.from_numpy(part)).numpy() for part in offsets)

    def forward(self, actions: Tensor, state: Tensor | None) -> Tensor:
        return self.normalizer(self._unwrap(actions - self._origin(state)))

    def restore(self, scaled: Tensor, state: Tensor | None) -> Tensor:
        return self.angles.wrap(self.normalizer.restore(scaled.float()) + self._origin(state))

    def error(self, chunks: Tensor, true: Tensor, mask: Tensor | None = None) -> Tensor:
        """The `mean_error` of chunks in the data's units, for angles the short way round."""
        return mean_error(self.angles.nearest(chunks, true), true, mask)

    def _unwrap(self, offsets: Tensor) -> Tensor:
        """An offset from the state is the short way round, so a joint may turn for ever."""
        means = self.angles.means * (self.anchors < 0) if self.spec.anchors else self.angles.means
        return self.angles.nearest(offsets, means)

    def _origin(self, state: Tensor | None) -> Tensor | float:
        if not self.spec.anchors:
            return 0.0
        assert state is not None
        return (state[:, self.anchors.clamp_min(0)] * (self.anchors >= 0))[:, None]

    def _offsets(self, dataset: Dataset) -> Iterator[np.ndarray]:
        episodes, anchors = Actions(dataset).episodes(), np.array(self.spec.anchors)
        if not self.spec.anchors:
            yield from episodes
            return
        states = states_for(dataset, self.spec.state).episodes()
        for actions, state in zip(episodes, states, strict=True):
            chunks = chunks_at(actions, 0, len(actions), self.spec.length)
            yield (chunks - (state[:, anchors] * (anchors >= 0))[:, None]).reshape(-1, len(anchors))


def chunks_at(actions: np.ndarray, start: int, stop: int, length: int) -> np.ndarray:
    """The chunks that begin at some steps of an episode. Its last action repeats to fill them."""
    return actions[(np.arange(start, stop)[:, None] + np.arange(length)).clip(max=len(actions) - 1)]


def chunks_of(corpus: Corpus, spec: ChunkSpec) -> InMemoryDataset:
    """One example for each step: `actions`, their `mask`, and `state`, (1, width), if anchored."""

    def fields(dataset: Dataset) -> dict[str, CachedField]:
        state = {"state": states_for(dataset, spec.state)} if spec.state else {}
        return {"actions": Actions(dataset), **state}

    options = {"pad": (0, spec.length - 1), "steps": {"state": range(1)}}
    return InMemoryDataset(windows_of(corpus, fields, spec.length, **options))


def mean_error(chunks: Tensor, true: Tensor, mask: Tensor | None = None) -> Tensor:
    """Each chunk's mean absolute error over the steps where `mask` is true, (batch,)."""
    errors = (chunks.float() - true).abs().mean(dim=2)
    return errors.mean(dim=1) if mask is None else (errors * mask).sum(dim=1) / mask.sum(dim=1)
