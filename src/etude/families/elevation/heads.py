"""From a backbone's tokens to logits over equal bins of elevation, and on to an angle.

Angles are degrees, positive above the object. Labels, losses and decoding are always float32.
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.normalizer import Normalizer
from etude.families.elevation.config import HeadConfig

_CELL_SHARE = 8
"""How many times narrower than the hidden vectors a cell's summary is."""


class Answer(NamedTuple):
    logits: Tensor
    """(batch, bins), from the lowest elevation to the highest."""
    degrees: Tensor
    """(batch,)."""
    novelty: Tensor | None = None
    """(batch,): the Mahalanobis distance of the features from those in training."""
    subject: Tensor | None = None
    """(batch, subjects): logits."""
    mask: Tensor | None = None
    """(batch, cells, cells): the probability that the object is there."""


def joined(answers: Sequence[Answer]) -> Answer:
    fields: list[Any] = [
        None if own[0] is None else torch.cat(own) for own in zip(*answers, strict=True)
    ]
    return Answer(*fields)


def blurred_loss(logits: Tensor, labels: Tensor, config: HeadConfig) -> Tensor:
    """The cross-entropy against a bell around each label (Imani and White 2018), (batch,)."""
    (low, high), numbers = config.range, torch.arange(config.bins, device=labels.device)
    distances = low + (numbers + 0.5) * ((high - low) / config.bins) - labels[:, None]
    targets = (-0.5 * (distances / config.blur).square()).softmax(dim=1)
    return F.cross_entropy(logits, targets, reduction="none")


def quantile(logits: Tensor, level: float, span: tuple[float, float]) -> Tensor:
    """The angle with that share of the distribution below it. A bin's share is spread evenly."""
    shares = logits.float().softmax(dim=-1)
    # A running sum by doubling, since torch does not promise a deterministic `cumsum` on CUDA.
    below, reach = F.pad(shares[..., :-1], (1, 0)), 1
    while reach < shares.shape[-1]:
        below, reach = below + F.pad(below[..., :-reach], (reach, 0)), 2 * reach
    passed = ((level - below) / shares.clamp(min=1e-12)).clamp(0, 1).mean(dim=-1)
    return span[0] + (span[1] - span[0]) * passed


class Head(nn.Module):
    terms: ClassVar[tuple[str, ...]] = ("loss",)
    """The names of its losses."""
    output: nn.Module
    """The layers that end in the logits."""

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        self.config = config
        self.low, self.high = config.range
        self.bin_width = (self.high - self.low) / config.bins

    def select(self, tokens: Tensor) -> Tensor:
        """What it reads of (batch, 1 + patches, width). It has no weights, so it can be cached."""
        raise NotImplementedError

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Take statistics of some training views' features."""

    def forward(self, features: Tensor) -> Answer:
        raise NotImplementedError

    def losses(
        self, features: Tensor, labels: Tensor, cues: Tensor | None = None
    ) -> tuple[dict[str, Tensor], Answer]:
        """`loss` and its terms, each (batch,). They mean nothing for labels out of range."""
        raise NotImplementedError

    def covers(self, labels: Tensor) -> Tensor:
        return (labels >= self.low) & (labels <= self.high)


class DistributionHead(Head):
    """Learns blurred targets, and answers with the median.

    The median is the answer with the least absolute error, however wide the distribution is.
    """

    def __init__(self, config: HeadConfig, width: int) -> None:
        super().__init__(config)
        cells, hidden = config.grid**2, config.width
        self.normalizer = Normalizer((1 + cells) * width)
        # One narrow map serves every cell: few objects cannot teach a wide one for each.
        self.cell = nn.Linear(width, hidden // _CELL_SHARE)
        self.layout = nn.Linear(cells * self.cell.out_features, hidden)
        self.whole = nn.Linear(2 * width, hidden)
        self.output = nn.Sequential(
            nn.GELU(),
            nn.Dropout(config.dropout),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, config.bins),
        )

    def select(self, tokens: Tensor) -> Tensor:
        side = round((tokens.shape[1] - 1) ** 0.5)
        # As a matrix, made on the CPU: adaptive pooling's gradient is not deterministic on CUDA,
        # and MPS pools only by sizes that divide.
        units = torch.eye(side**2, dtype=tokens.dtype).view(-1, side, side)
        shares = F.adaptive_avg_pool2d(units, self.config.grid).flatten(1).T
        shares = shares.to(tokens.device, non_blocking=tokens.is_cuda)
        return torch.cat([tokens[:, :1], shares @ tokens[:, 1:]], dim=1)

    def fit(self, batches: Iterable[Tensor]) -> None:
        self.normalizer.fit(features.flatten(1).cpu().numpy() for features in batches)

    def forward(self, features: Tensor) -> Answer:
        features = self.normalizer(features.flatten(1)).view_as(features)
        if self.training:  # Whole channels, since a neighbouring cell would stand in for one value.
            features = features * F.dropout(torch.ones_like(features[:, :1]), self.config.dropout)
        first, cells = features[:, 0], features[:, 1:]
        hidden = self.layout(F.gelu(self.cell(features)[:, 1:]).flatten(1))
        hidden = hidden + self.whole(torch.cat([first, cells.mean(dim=1)], dim=1))
        logits = self.output(hidden).float()
        return Answer(logits, quantile(logits.detach(), 0.5, self.config.range))

    def losses(
        self, features: Tensor, labels: Tensor, cues: Tensor | None = None
    ) -> tuple[dict[str, Tensor], Answer]:
        answer = self(features)
        return {"loss": blurred_loss(answer.logits, labels, self.config)}, answer


class ReferenceHead(Head):
    """ElevEst's. Its own angles are negative above, so its classes and offsets count downwards."""

    terms = ("loss", "class_loss", "offset_loss")

    def __init__(self, config: HeadConfig, width: int) -> None:
        super().__init__(config)
        self.output, self.offset = (
            nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, outputs))
            for outputs in (config.bins, 1)
        )

    def select(self, tokens: Tensor) -> Tensor:
        return tokens[:, :1]

    def forward(self, features: Tensor) -> Answer:
        return self._answer(*self._outputs(features))

    def losses(
        self, features: Tensor, labels: Tensor, cues: Tensor | None = None
    ) -> tuple[dict[str, Tensor], Answer]:
        logits, offsets = self._outputs(features)
        classes = ((self.high - labels) / self.bin_width).floor().clamp(0, self.config.bins - 1)
        class_loss = F.cross_entropy(logits, classes.long(), reduction="none")
        offset_loss = (self.high - classes * self.bin_width - offsets - labels).square()
        terms = {"class_loss": class_loss, "offset_loss": offset_loss}
        loss = class_loss + self.config.offset_weight * offset_loss
        return {"loss": loss} | terms, self._answer(logits, offsets.detach())

    def _outputs(self, features: Tensor) -> tuple[Tensor, Tensor]:
        raw = self.offset(features[:, 0])[:, 0].float()
        # The gradient passes the clamp, or an offset that had left its bin could never come back.
        offsets = raw.detach().clamp(0, self.bin_width) + (raw - raw.detach())
        return self.output(features[:, 0]).float(), offsets

    def _answer(self, logits: Tensor, offsets: Tensor) -> Answer:
        return Answer(logits.flip(1), self.high - logits.argmax(dim=1) * self.bin_width - offsets)
