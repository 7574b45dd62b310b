"""A head that reads every patch, and so can attend to the object and pass over its background.

It leaves out the class token, which tells as much about the background as about the object.
"""

from collections.abc import Iterable
from math import isqrt

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.normalizer import Normalizer
from etude.families.elevation.config import HeadConfig
from etude.families.elevation.cues import GEOMETRY, MASK, MASK_CELLS, SUBJECT, Subject
from etude.families.elevation.heads import Answer, Head, blurred_loss, quantile

_QUERIES = 4
_MASK_WEIGHT, _GEOMETRY_WEIGHT = 4, 32
_SHRINKAGE = 0.1


class PatchHead(Head):
    """A convolution over the patches, attention pooling, and a distribution over the bins."""

    whitening: Tensor

    def __init__(self, config: HeadConfig, width: int) -> None:
        super().__init__(config)
        narrow = config.width // _QUERIES
        self.normalizer = Normalizer(width)
        self.register_buffer("whitening", torch.eye(width))
        self.patch = nn.Linear(width, narrow)
        self.neighbours = nn.Conv2d(narrow, narrow, 3, padding=1)
        self.cues = nn.Linear(narrow, GEOMETRY.stop)
        self.attention = nn.Linear(narrow, _QUERIES, bias=False)
        self.value = nn.Sequential(nn.GELU(), nn.Linear(narrow, narrow), nn.GELU())
        self.output = nn.Sequential(
            nn.Linear(_QUERIES * narrow, config.width),
            nn.GELU(),
            nn.Dropout(config.dropout / 2),
            nn.Linear(config.width, config.bins + len(Subject)),
        )

    def select(self, tokens: Tensor) -> Tensor:
        return tokens[:, 1:]

    def fit(self, batches: Iterable[Tensor]) -> None:
        kept = [features.cpu() for features in batches]
        self.normalizer.fit(features.flatten(0, 1).numpy() for features in kept)
        means = torch.cat([features.float().mean(dim=1) for features in kept])
        means = self.normalizer(means.to(self.whitening.device)).cpu().double()
        moments = means.T @ means / len(means)
        moments += _SHRINKAGE * (moments.diag().mean() + 1e-6) * torch.eye(len(moments))
        self.whitening.copy_(torch.linalg.cholesky(moments).inverse())

    def forward(self, features: Tensor) -> Answer:
        return self._outputs(features)[0]

    def losses(
        self, features: Tensor, labels: Tensor, cues: Tensor | None = None
    ) -> tuple[dict[str, Tensor], Answer]:
        answer, guessed = self._outputs(features)
        loss = blurred_loss(answer.logits, labels, self.config)
        if cues is None:
            return {"loss": loss}, answer
        assert answer.subject is not None
        cues, subject = cues.float(), cues[:, 0, SUBJECT].long()
        mask = F.binary_cross_entropy_with_logits(
            guessed[..., MASK], cues[..., MASK], reduction="none"
        )
        geometry = (guessed[..., GEOMETRY] - cues[..., GEOMETRY]).square()
        dense = _MASK_WEIGHT * mask.mean(dim=(1, 2)) + _GEOMETRY_WEIGHT * geometry.mean(dim=(1, 2))
        named = F.cross_entropy(answer.subject, subject, reduction="none")
        loss = loss * (subject <= Subject.UPRIGHT) + dense * (subject == Subject.UPRIGHT)
        return {"loss": loss + named * (subject != Subject.UNKNOWN)}, answer

    def _outputs(self, features: Tensor) -> tuple[Answer, Tensor]:
        """The answer, and each patch's guess at its cues."""
        features, side = features.float(), isqrt(features.shape[1])
        # Whole channels are dropped, since a neighbouring patch would stand in for one value.
        kept = F.dropout(torch.ones_like(features[:, :1]), self.config.dropout, self.training)
        gain = kept / self.normalizer.scale
        hidden = self.patch(torch.addcmul(-self.normalizer.center * gain, features, gain))
        grid = rearrange(F.gelu(hidden), "b (y x) c -> b c y x", y=side)
        hidden = hidden + rearrange(self.neighbours(grid), "b c y x -> b (y x) c")

        pooled = self.attention(hidden).mT.softmax(dim=2) @ self.value(hidden)
        outputs = self.output(pooled.flatten(1)).float()
        logits, subject = outputs.split([self.config.bins, len(Subject)], dim=1)
        guessed = self.cues(hidden).float()
        cells = guessed[..., MASK].detach().sigmoid()
        mask = rearrange(cells, "b (y x) (v u) -> b (y v) (x u)", y=side, v=MASK_CELLS)
        novelty = (self.normalizer(features.mean(dim=1)) @ self.whitening.T).float().norm(dim=1)
        degrees = quantile(logits.detach(), 0.5, self.config.range)
        return Answer(logits, degrees, novelty.detach(), subject, mask), guessed
