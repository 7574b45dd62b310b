"""The motion planner, as the workflows see it."""

from typing import TYPE_CHECKING

from etude.families.family import Family, Importer, Job, Origin
from etude.families.planner.config import (
    PRESETS,
    PlannerConfig,
    PlannerEvaluation,
    PlannerImport,
    PlannerSpec,
)

if TYPE_CHECKING:
    from etude.data.split import Corpus, Split
    from etude.families.planner.model import Planner
    from etude.report.evaluation import Evaluation


class PlannerFamily(Family[PlannerConfig, PlannerSpec, "Planner"]):
    kind, config, spec, presets = "planner", PlannerConfig, PlannerSpec, PRESETS
    uses = ("state",)
    common = ("scene",)
    inherited = ("path", "network", "diffusion")
    evaluation_options = PlannerEvaluation
    import_options = PlannerImport

    def check(self, config: PlannerConfig, split: "Split", origin: Origin) -> None:
        from etude.families.planner.recipe import check

        check(config, split, resuming=origin.checkpoint is not None)

    def job(self, config: PlannerConfig, split: "Split", origin: Origin) -> Job:
        from etude.families.planner.recipe import job

        return job(config, split)

    def build(self, spec: PlannerSpec) -> "Planner":
        from etude.families.planner.model import Planner

        return Planner(spec)

    def evaluate(
        self, model: "Planner", corpus: "Corpus", options: PlannerEvaluation
    ) -> "Evaluation":
        from etude.families.planner.metrics import evaluate

        return evaluate(model, corpus, options)

    def simulate(self, model: "Planner", options: PlannerEvaluation) -> "Evaluation":
        from etude.families.planner.metrics import trial

        return trial(model, options)

    def importer(self) -> Importer:
        from etude.families.planner import importers

        return importers
