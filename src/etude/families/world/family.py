"""The world model, as the workflows see it."""

from typing import TYPE_CHECKING

from etude.families.family import Family, Importer, Job, Origin
from etude.families.tokenizer.config import ImageMetrics
from etude.families.world.config import PRESETS, WorldConfig, WorldImport, WorldSpec

if TYPE_CHECKING:
    from etude.data.split import Corpus, Split
    from etude.families.world.model import WorldModel
    from etude.report.evaluation import Evaluation
    from etude.storage.media import Picture


class WorldFamily(Family[WorldConfig, WorldSpec, "WorldModel"]):
    kind, config, spec, presets = "world", WorldConfig, WorldSpec, PRESETS
    parent = "tokenizer"
    uses = ("cameras", "actions")
    common = ("cameras", "stride", "labels", "tokenizer", "parent.size", "parent.steps")
    inherited = ("network",)
    evaluation_options = ImageMetrics
    import_options = WorldImport

    def check(self, config: WorldConfig, split: "Split", origin: Origin) -> None:
        from etude.families.world.recipe import check

        check(config, split, origin)

    def job(self, config: WorldConfig, split: "Split", origin: Origin) -> Job:
        from etude.families.world.recipe import job

        return job(config, split, origin)

    def build(self, spec: WorldSpec) -> "WorldModel":
        from etude.families.world.model import WorldModel

        return WorldModel(spec)

    def evaluate(
        self, model: "WorldModel", corpus: "Corpus", options: ImageMetrics
    ) -> "Evaluation":
        from etude.families.world.metrics import evaluate

        return evaluate(model, corpus, options)

    def plots(self, model: "WorldModel", corpus: "Corpus") -> dict[str, "Picture"]:
        from etude.families.world.horizon import truth_beside_imagination

        return truth_beside_imagination(model, corpus)

    def importer(self) -> Importer:
        from etude.families.world import importers

        return importers
