"""The elevation estimator, as the workflows see it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from etude.families.elevation.config import (
    PRESETS,
    UNTRAINED,
    ElevationConfig,
    ElevationImport,
    ElevationSpec,
)
from etude.families.family import EvaluationOptions, Family, Importer, Job, Origin

if TYPE_CHECKING:
    from etude.data.split import Corpus, Split
    from etude.families.elevation.model import ElevationModel
    from etude.report.evaluation import Evaluation


class ElevationFamily(Family[ElevationConfig, ElevationSpec, "ElevationModel"]):
    kind, config, spec, presets = "elevation", ElevationConfig, ElevationSpec, PRESETS
    uses = ("views",)
    common = ("size", "backbone.name", "backbone.fine_tune", "built_in_views")
    inherited = ("head", "size", "trim")
    import_options = ElevationImport

    def defaults(
        self, preset: ElevationConfig, given: Mapping[str, Any], init: ElevationSpec | None
    ) -> dict[str, Any]:
        changes = super().defaults(preset, given, init)
        if init:
            name, layers = init.backbone.name or UNTRAINED, init.backbone.layers
            changes["backbone"] = {"name": name, "layers": layers}
        return changes

    def check(self, config: ElevationConfig, split: "Split", origin: Origin) -> None:
        from etude.families.elevation.recipe import check

        check(config, split, origin)

    def job(self, config: ElevationConfig, split: "Split", origin: Origin) -> Job:
        from etude.families.elevation.recipe import job

        return job(config, split, origin)

    def build(self, spec: ElevationSpec) -> "ElevationModel":
        from etude.families.elevation.model import ElevationModel

        return ElevationModel(spec)

    def evaluate(
        self, model: "ElevationModel", corpus: "Corpus", options: EvaluationOptions
    ) -> "Evaluation":
        from etude.families.elevation.metrics import evaluate

        return evaluate(model, corpus)

    def importer(self) -> Importer:
        from etude.families.elevation import importers

        return importers
