"""The policy, as the workflows see it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from etude.families.family import Family, Importer, Job, Origin
from etude.families.policy.config import (
    HISTORY_DROPOUT,
    PRESETS,
    QUEST_AUGMENT,
    PolicyConfig,
    PolicyEvaluation,
    PolicyImport,
    PolicySpec,
)
from etude.families.policy.improvement.config import PRESETS as IMPROVING

if TYPE_CHECKING:
    from etude.data.split import Corpus, Split
    from etude.families.policy.model import Policy
    from etude.report.evaluation import Evaluation
    from etude.storage.media import Picture

_EPOCHS_FROM_PIXELS, _EPOCHS_FROM_STATE = 12, 4
_FEWEST_STEPS, _MOST_STEPS = 1500, 20_000


class PolicyFamily(Family[PolicyConfig, PolicySpec, "Policy"]):
    kind, config, spec, presets = "policy", PolicyConfig, PolicySpec, {**PRESETS, **IMPROVING}
    parent = "skills"
    common: tuple[str, ...] = ("cameras", "text_encoder", "acting.execute", "rollouts.env")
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
        if init and init.network.architecture == "mixture":
            # Or else it would forget how to act without a history.
            changes["augment"] = {"history_dropout": HISTORY_DROPOUT}
        return changes

    def check(self, config: PolicyConfig, split: "Split", origin: Origin) -> None:
        from etude.families.policy.recipe import check

        check(config, split, origin)

    def budget(self, config: PolicyConfig, split: "Split") -> int:
        examples = sum(len(episode) for dataset in split.train.datasets for episode in dataset)
        has_cameras = config.cameras != ("none",) and split.train.datasets[0].cameras
        epochs = _EPOCHS_FROM_PIXELS if has_cameras else _EPOCHS_FROM_STATE
        hundreds = round(epochs * examples / config.batch_size / 100)
        return min(max(100 * hundreds, _FEWEST_STEPS), _MOST_STEPS)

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
