"""Data that a run makes for itself, as a function of saved weights, the seed and the round."""

from collections.abc import Generator
from contextlib import closing

from torch import Tensor

from etude.engine.batches import Microbatch, TrainingSteps, stream
from etude.engine.randomness import reseed
from etude.engine.step.ema import Ema
from etude.engine.step.update import Updater
from etude.engine.tracking.accumulator import MetricAccumulator


class Rounds:
    """A checkpoint holds the weights that began the round, and a resumed run collects it again.

    A recipe without `collect` has one round, of the data that it was given, and no such weights.
    """

    def __init__(self, update: Updater, ema: Ema) -> None:
        self.replica, self.ema = update.replica, ema
        self.config, self.cluster, self.machine = update.config, update.cluster, update.machine
        self.collects = update.recipe.overrides("collect")
        self.weights = self._latest_weights() if self.collects else {}
        self.scores: dict[str, float] = {}

    def batches(
        self, dataset: object, steps: range, metrics: MetricAccumulator
    ) -> Generator[list[Microbatch], None, None]:
        """A round is collected only when its first batch is asked for, after the last update."""
        length = self.replica.original.collect_every or steps.stop
        for number in range(steps.start // length, -(-steps.stop // length)):
            first, examples = number * length, dataset
            if self.collects:
                if first >= steps.start:
                    self.weights = self._latest_weights()
                metrics.synchronize()  # While its examples can still be named.
                examples = metrics.dataset = self._collect(dataset, number)
            source = TrainingSteps.over(examples, self.config, self.cluster)
            own = range(max(first, steps.start), min(first + length, steps.stop))
            with closing(stream(source, own, self.machine)) as batches:
                yield from batches

    def _collect(self, dataset: object, number: int) -> object:
        with self.replica.evaluating(self.weights) as recipe:
            reseed(self.config.seed, "collect", number, device=self.machine.device)
            examples, scores = self.cluster.on_rank_zero(lambda: recipe.collect(dataset, number))
        self.scores = {f"collect/{name}": float(score) for name, score in scores.items()}
        return examples

    def _latest_weights(self) -> dict[str, Tensor]:
        weights = self.replica.trained() | self.replica.buffers() | self.ema.state
        return {name: tensor.detach().clone() for name, tensor in weights.items()}
