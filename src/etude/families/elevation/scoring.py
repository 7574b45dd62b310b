"""A model's answers to many views."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import default_collate

from etude.data.problems import counted
from etude.data.progress import with_progress
from etude.engine.recipe import Batch
from etude.engine.validation import spread
from etude.errors import BadSampleError, DataError
from etude.families.elevation.examples import AllViews
from etude.families.elevation.heads import Answer, joined
from etude.families.elevation.model import ElevationModel
from etude.nn.precision import plain_float32

_AT_ONCE = 32


@dataclass(frozen=True)
class Scored:
    """The views that could be read. Tensors are on the model's device, with a row for each."""

    views: AllViews
    indices: list[int]
    answer: Answer
    labels: Tensor
    unreadable: int

    @property
    def errors(self) -> Tensor:
        return (self.answer.degrees - self.labels).abs()

    def objects(self) -> tuple[list[str], Tensor]:
        """The objects' names, and the index among them of each view's."""
        return self._numbered(self.views.object_of(index).id for index in self.indices)

    def groups(self) -> Tensor:
        """A number for each view, which near-identical objects share."""
        objects = map(self.views.object_of, self.indices)
        return self._numbered(each.group or each.id for each in objects)[1]

    def _numbered(self, names: Iterable[str]) -> tuple[list[str], Tensor]:
        indices: dict[str, int] = {}
        owners = [indices.setdefault(name, len(indices)) for name in names]
        return list(indices), torch.tensor(owners, device=self.labels.device)


@torch.no_grad()
def score(model: ElevationModel, views: AllViews, most: int | None = None) -> Scored:
    """Answer all views at one look each, or `most` that are evenly spread."""
    wanted, rows, indices = spread(len(views), most), [], []
    with plain_float32(model.device):
        for found, batch in batches(views, wanted, model.device):
            rows.append((model.head(features_of(model, batch)), batch["elevation"]))
            indices += found
    return _scored(views, len(wanted), indices, rows)


def score_images(model: ElevationModel, views: AllViews) -> Scored:
    """Answer all views from their images, with every look that `predict` takes."""
    rows, indices = [], []
    for index in with_progress(range(len(views)), "Scored", counted(len(views), "view")):
        part, position = views.find(index)
        with suppress(BadSampleError):
            label = torch.tensor([part.elevation(position)], device=model.device)
            rows.append((model.answer([part.stored(position)]), label))
            indices.append(index)
    return _scored(views, len(views), indices, rows)


def _scored(
    views: AllViews, wanted: int, indices: list[int], rows: list[tuple[Answer, Tensor]]
) -> Scored:
    if not rows:
        raise DataError(f"No view of {views.parts[0].dataset.source} can be read. Copy it again.")
    answers, labels = zip(*rows, strict=True)
    return Scored(views, indices, joined(answers), torch.cat(labels), wanted - len(indices))


def features_of(model: ElevationModel, batch: Batch) -> Tensor:
    return batch["features"] if "features" in batch else model.features(batch["pixels"])


def batches(
    views: AllViews, indices: Sequence[int], device: torch.device
) -> Iterator[tuple[list[int], Batch]]:
    """A few of the readable views at a time, with their indices."""
    for first in range(0, len(indices), _AT_ONCE):
        found = {}
        for index in indices[first : first + _AT_ONCE]:
            with suppress(BadSampleError):
                found[index] = views[index]
        if found:
            batch = default_collate([*found.values()])
            yield [*found], {name: values.to(device) for name, values in batch.items()}
