"""The action autoencoder, as the workflows see it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from etude.families.family import EvaluationOptions, Family, Importer, Job, Origin
from etude.families.skills.config import PRESETS, SkillsConfig, SkillsSpec

if TYPE_CHECKING:
    from etude.data.split import Corpus, Split
    from etude.families.skills.model import Skills
    from etude.report.evaluation import Evaluation


class SkillsFamily(Family[SkillsConfig, SkillsSpec, "Skills"]):
    kind, config, spec, presets = "skills", SkillsConfig, SkillsSpec, PRESETS
    uses = ("actions", "state")
    common = ("chunk.length", "network.tokens")
    inherited = ("network", "quantizer")

    def defaults(
        self, preset: SkillsConfig, given: Mapping[str, Any], init: SkillsSpec | None
    ) -> dict[str, Any]:
        chunk = {"length": init.chunk.length, "scaling": init.chunk.scaling} if init else {}
        return super().defaults(preset, given, init) | ({"chunk": chunk} if chunk else {})

    def check(self, config: SkillsConfig, split: "Split", origin: Origin) -> None:
        from etude.families.skills.recipe import check

        check(config, split, origin)

    def job(self, config: SkillsConfig, split: "Split", origin: Origin) -> Job:
        from etude.families.skills.recipe import job

        return job(config, split, origin)

    def build(self, spec: SkillsSpec) -> "Skills":
        from etude.families.skills.model import Skills

        return Skills(spec)

    def evaluate(
        self, model: "Skills", corpus: "Corpus", options: EvaluationOptions
    ) -> "Evaluation":
        from etude.families.skills.metrics import evaluate

        return evaluate(model, corpus)

    def importer(self) -> Importer:
        from etude.families.skills import importers

        return importers
