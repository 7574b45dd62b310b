"""The world model, as the workflows see it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from etude.families.family import Family, Importer, Job, Origin
from etude.families.tokenizer.config import ImageMetrics
from etude.families.world.config import (
    OVER_TOKENS,
    PRESETS,
    TOKEN_SETTINGS,
    WorldConfig,
    WorldImport,
    WorldSpec,
)
from etude.storage.settings import to_plain

if TYPE_CHECKING:
    from etude.data.split import Corpus, Split
    from etude.families.world.model import WorldModel
    from etude.report.evaluation import Evaluation
    from etude.storage.media import Picture


class WorldFamily(Family[WorldConfig, WorldSpec, "WorldModel"]):
    kind, config, spec, presets = "world", WorldConfig, WorldSpec, PRESETS
    parent = "tokenizer"
    uses = ("cameras", "actions")
    common = ("cameras", "stride", "labels")
    inherited = ("network",)
    evaluation_options = ImageMetrics
    import_options = WorldImport

    def defaults(
        self, preset: WorldConfig, given: Mapping[str, Any], init: WorldSpec | None
    ) -> dict[str, Any]:
        changes = super().defaults(preset, given, init)
        named = (*TOKEN_SETTINGS, "network.recall", "network.expansion")
        wants_tokens = any(name.startswith(named) for name in given)
        if architecture := given.get("network.architecture", init and init.network.architecture):
            wants_tokens = architecture != "sprites"
        if wants_tokens and preset.preset in OVER_TOKENS:
            own, other = to_plain(preset), to_plain(OVER_TOKENS[preset.preset])
            names = own.keys() - {"family", "preset"}
            return {name: other[name] for name in names if other[name] != own[name]} | changes
        return changes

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
