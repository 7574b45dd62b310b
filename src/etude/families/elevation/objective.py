"""What an estimator minimises, and how its intervals follow its weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from etude.engine.config import OptimizerConfig
from etude.engine.recipe import Batch, Phase, Recipe
from etude.engine.validation import spread
from etude.families.elevation.augment import augment
from etude.families.elevation.cues import SUBJECT, Subject
from etude.families.elevation.examples import AllViews
from etude.families.elevation.heads import Answer
from etude.families.elevation.intervals import holds
from etude.families.elevation.model import ElevationModel
from etude.families.elevation.plots import predicted_against_true, worst_cases
from etude.families.elevation.scoring import batches, features_of, score
from etude.storage.media import Picture

_VIEWS_IN_SCALES = {True: 1024, False: 128}
"""By whether their features are cached."""
_VIEWS_IN_CALIBRATION = 4096
_VIEWS_SHOWN = 1024


class ElevationRecipe(Recipe):
    """Trains the head, and the backbone unless it is frozen.

    Args:
        calibration: Objects that are neither trained on nor held out.
        shown: What the report plots.
    """

    def __init__(
        self,
        model: ElevationModel,
        optimizer: OptimizerConfig,
        *,
        augments: bool,
        calibration: AllViews | None,
        shown: AllViews,
    ) -> None:
        super().__init__()
        self.model, self.optimizer, self.augments = model, optimizer, augments
        self.calibration, self.shown = calibration, shown

    def phases(self) -> Mapping[str, Phase]:
        model = self.model
        trained = [model.head] if model.spec.frozen else [model.backbone, model.head]
        return {"main": Phase(trained, self.optimizer)}

    def fit(self, dataset: AllViews) -> None:
        model = self.model
        sample = spread(len(dataset), _VIEWS_IN_SCALES[model.spec.frozen])
        parts = batches(dataset, sample, model.device)
        with torch.no_grad():
            model.head.fit(features_of(model, batch) for _, batch in parts)

    def inherit(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The backbone is the one that the features come from, and calibration starts anew."""
        own = self.model.state_dict().items()
        return weights | {name: value for name, value in own if not name.startswith("head.")}

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        inside = self.model.head.covers(batch["elevation"]).sum()
        return dict.fromkeys(self.model.head.terms, inside) | {"error": _is_upright(batch).sum()}

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        if self.augments:
            batch = batch | {"pixels": augment(batch["pixels"])}
        return self._values(batch)[0]

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        values, answer = self._values(batch)
        labels, calibration = batch["elevation"], self.model.calibration
        return values | {
            "error_baseline": (calibration.typical - labels).abs(),
            "interval_coverage": holds(calibration(answer), labels).float(),
        }

    def calibrated_buffers(self) -> Mapping[str, Tensor]:
        if self.calibration is None:
            return {}
        scored = score(self.model, self.calibration, _VIEWS_IN_CALIBRATION)
        fitted = self.model.calibration.fitted(scored.answer, scored.labels, scored.groups())
        return {f"model.calibration.{name}": value for name, value in fitted.items()}

    def report(self, batch: Batch) -> Mapping[str, Picture]:
        """Of more views than one batch holds, since it is the rare ones that go wrong."""
        scored = score(self.model, self.shown, _VIEWS_SHOWN)
        intervals = self.model.calibration(scored.answer)
        return {
            "predicted_against_true": predicted_against_true(scored, intervals),
            "worst_cases": worst_cases(scored, intervals),
        }

    def blocks(self) -> Sequence[nn.Module]:
        model = self.model
        return [model.head.output] if model.spec.frozen else model.backbone.blocks()

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()

    def _values(self, batch: Batch) -> tuple[dict[str, Tensor], Answer]:
        """A label beyond the head's range is counted, and teaches nothing."""
        head, labels = self.model.head, batch["elevation"]
        losses, answer = head.losses(features_of(self.model, batch), labels, batch.get("cues"))
        inside = head.covers(labels)
        values = {name: loss * inside for name, loss in losses.items()}
        errors = (answer.degrees - labels).abs() * _is_upright(batch)
        return values | {"error": errors, "out_of_range": (~inside).float()}, answer


def _is_upright(batch: Batch) -> Tensor:
    """Bool (batch,). The other views' elevations mean nothing."""
    if "cues" not in batch:
        return torch.ones_like(batch["elevation"], dtype=torch.bool)
    return batch["cues"][:, 0, SUBJECT] <= Subject.UPRIGHT
