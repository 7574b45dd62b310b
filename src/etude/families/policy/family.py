"""The policy, as the workflows see it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from etude.families.family import Family, Importer, Job, Origin
from etude.families.policy.config import (
    PRESETS,
    QUEST_AUGMENT,
    PolicyConfig,
    PolicyEvaluation,
    PolicyImport,
    PolicySpec,
)

if TYPE_CHECKING:
    from etude.data.split import Corpus, Split
    from etude.families.policy.model import Policy
    from etude.report.evaluation import Evaluation
    from etude.storage.media import Picture


class PolicyFamily(Family[PolicyConfig, PolicySpec, "Policy"]):
    kind, config, spec, presets = "policy", PolicyConfig, PolicySpec, PRESETS
    parent = "skills"
    common = ("cameras", "text_encoder", "acting.execute", "rollouts.env")
    inherited = ("network", "senses", "acting", "text_encoder")
    evaluation_options = PolicyEvaluation
    import_options = PolicyImport

    def defaults(
        self, preset: PolicyConfig, given: Mapping[str, Any], init: PolicySpec | None
    ) -> dict[str, Any]:
        changes = super().defaults(preset, given, init)
        if given.get("rollouts.env") and "validation.metric" not in given:
            changes["validation"] = {"metric": "score", "mode": "max"}
        if init and init.cameras and init.flip != "none":  # New recordings are of the same camera.
            changes["read"] = {"flip": init.flip}
        if init and init.network.architecture == "transformer":
            # An imported model's state is in raw units, which the usual noise would drown.
            changes["augment"] = QUEST_AUGMENT
        return changes

    def check(self, config: PolicyConfig, split: "Split", origin: Origin) -> None:
        from etude.families.policy.recipe import check

        check(config, split, origin)

    def job(self, config: PolicyConfig, split: "Split", origin: Origin) -> Job:
        from etude.families.policy.recipe import job

        return job(config, split, origin)

    def build(self, spec: PolicySpec) -> "Policy":
        from etude.families.policy.model import Policy

        return Policy(spec)

    def evaluate(
        self, model: "Policy", corpus: "Corpus", options: PolicyEvaluation
    ) -> "Evaluation":
        from etude.families.policy.offline.metrics import evaluate

        with model.tasks.ignoring_prompts(options.ignore_prompts):
            return evaluate(model, corpus, options)

    def plots(self, model: "Policy", corpus: "Corpus") -> Mapping[str, "Picture"]:
        from etude.families.policy.offline.plots import plots

        return plots(model, corpus)

    def simulate(self, model: "Policy", options: PolicyEvaluation) -> "Evaluation":
        from etude.families.policy.rollouts import simulate

        with model.tasks.ignoring_prompts(options.ignore_prompts):
            return simulate(model, options)

    def importer(self) -> Importer:
        from etude.families.policy import importers

        return importers
