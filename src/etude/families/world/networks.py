"""The modules that a world model's folder holds."""

from typing import Any

from etude.families.model import Model
from etude.families.tokenizer.model import Tokenizer
from etude.families.world.classifiers.images import ImageClassifier
from etude.families.world.classifiers.tokens import TokenClassifier
from etude.families.world.config import WorldSpec
from etude.families.world.heads import Heads


class WorldNetworks(Model):
    kind = "world"
    spec: WorldSpec
    tokenizer: Any
    """A frozen `Tokenizer`, or None for a network that needs none."""

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        self.spec = spec
        self.tokenizer = None
        if spec.tokenizer:
            self.tokenizer = Tokenizer(spec.tokenizer).requires_grad_(False)
            spec.network.check_vocabulary(self.tokenizer.vocabulary)
        self.network = spec.network.build(spec, self.tokenizer)
        self.heads = Heads(spec, self.network.summary_width)
        self.network.initialize(self.heads)
        classifier = TokenClassifier if spec.tokenizer else ImageClassifier
        self.judge = classifier(spec, self.network.code_shape) if spec.judge else None

    @property
    def fps(self) -> float | None:
        return self.spec.fps

    @property
    def frame_rate(self) -> float:
        """Imagined frames in a second. Data without a rate is taken to have 10 steps in one."""
        return (self.spec.fps or 10) / self.spec.stride
