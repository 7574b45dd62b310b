"""The image tokenizer, as the workflows see it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from etude.families.family import Family, Importer, Job, Origin
from etude.families.tokenizer.config import (
    PRESETS,
    ImageMetrics,
    TokenizerConfig,
    TokenizerImport,
    TokenizerSpec,
)
from etude.families.tokenizer.spec import PatchNetworkConfig

if TYPE_CHECKING:
    from torch import Tensor

    from etude.data.split import Corpus, Split
    from etude.families.tokenizer.model import Tokenizer
    from etude.report.evaluation import Evaluation
    from etude.storage.external import ExternalCheckpoint


class TokenizerFamily(Family[TokenizerConfig, TokenizerSpec, "Tokenizer"]):
    kind, config, spec, presets = "tokenizer", TokenizerConfig, TokenizerSpec, PRESETS
    uses = ("cameras",)
    common = ("size", "perceptual.kind", "decoder_only")
    inherited = ("network", "quantizer")
    evaluation_options = ImageMetrics
    import_options = TokenizerImport

    def defaults(
        self, preset: TokenizerConfig, given: Mapping[str, Any], init: TokenizerSpec | None
    ) -> dict[str, Any]:
        changes = super().defaults(preset, given, init)
        if init is None:
            return changes
        if init.discriminator and given.get("adversarial.weight", preset.adversarial.weight):
            changes["discriminator"] = init.discriminator
        if isinstance(init.network, PatchNetworkConfig):
            changes |= {"size": init.image_size, "crop": None}
        elif given.get("decoder_only"):
            changes["size"] = init.image_size
        if getattr(init.network, "positions", True):
            changes["move_scene"] = 0
        return changes

    def check(self, config: TokenizerConfig, split: "Split", origin: Origin) -> None:
        from etude.families.tokenizer.recipe import check

        check(config, split, origin)

    def job(self, config: TokenizerConfig, split: "Split", origin: Origin) -> Job:
        from etude.families.tokenizer.recipe import job

        return job(config, split, origin)

    def build(self, spec: TokenizerSpec) -> "Tokenizer":
        from etude.families.tokenizer.model import Tokenizer

        return Tokenizer(spec)

    def evaluate(self, model: "Tokenizer", corpus: "Corpus", options: ImageMetrics) -> "Evaluation":
        from etude.families.tokenizer.metrics import evaluate

        return evaluate(model, corpus, options)

    def importer(self) -> Importer:
        from etude.families.tokenizer import importers

        return importers

    def attachments(self, checkpoint: "ExternalCheckpoint") -> Mapping[str, Mapping[str, "Tensor"]]:
        from etude.families.tokenizer.importers import attachments

        return attachments(checkpoint)
