"""A family: inverse dynamics, which tells the action that led from one state to the next.

etude train inverse-small --data DATA --out RUN
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from etude.data.cached import Actions, States
from etude.data.corpus import Corpus
from etude.data.normalizer import Normalizer
from etude.data.split import Split
from etude.data.windows import windows_of
from etude.engine.recipe import Batch, Recipe
from etude.families.family import EvaluationOptions, Family, Job, Origin, Preset, PresetConfig
from etude.families.model import Model
from etude.report.evaluation import Evaluation, Figure
from etude.storage.settings import Settings


@dataclass(frozen=True, kw_only=True)
class InverseConfig(PresetConfig):
    """Train a model of inverse dynamics."""

    width: int = 64
    """Size of the hidden layer."""


@dataclass(frozen=True, kw_only=True)
class InverseSpec(Settings):
    state_width: int
    action_width: int
    width: int


class InverseModel(Model):
    kind = "inverse"

    def __init__(self, spec: InverseSpec) -> None:
        super().__init__()
        self.spec = spec
        self.states, self.actions = Normalizer(spec.state_width), Normalizer(spec.action_width)
        self.network = nn.Sequential(
            nn.Linear(2 * spec.state_width, spec.width),
            nn.GELU(),
            nn.Linear(spec.width, spec.action_width),
        )

    def forward(self, states: Tensor) -> Tensor:
        """Pairs of states, (batch, 2, state width), to actions, both in the data's units."""
        return self.actions.restore(self.network(self.states(states).flatten(1)))


class InverseRecipe(Recipe):
    def __init__(self, model: InverseModel) -> None:
        super().__init__()
        self.model = model

    def fit(self, dataset) -> None:
        datasets = [part.dataset for part in dataset.parts]
        self.model.states.fit(each for data in datasets for each in States(data).episodes())
        self.model.actions.fit(each for data in datasets for each in Actions(data).episodes())

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        return {"loss": (self.model(batch["state"]) - batch["action"][:, 0]).abs().mean(dim=1)}

    def export(self) -> tuple[nn.Module, dict]:
        return self.model, self.model.describe()


def transitions(corpus: Corpus):
    return windows_of(corpus, lambda data: {"state": States(data), "action": Actions(data)}, 2)


class InverseFamily(Family[InverseConfig, InverseSpec, InverseModel]):
    kind, config, spec = "inverse", InverseConfig, InverseSpec
    uses = ("actions", "state")
    common = inherited = ("width",)
    presets = {  # noqa: RUF012
        "inverse-small": Preset("Seconds on a CPU.", InverseConfig(steps=500, lr=3e-3))
    }

    def job(self, config: InverseConfig, split: Split, origin: Origin) -> Job:
        data = split.train.datasets[0]
        spec = InverseSpec(
            state_width=sum(data.state_widths.values()),
            action_width=data[0].actions.shape[1],
            width=config.width,
        )
        val = transitions(split.val) if split.val else None
        return Job(InverseRecipe(self.build(spec)), transitions(split.train), val)

    def build(self, spec: InverseSpec) -> InverseModel:
        return InverseModel(spec)

    @torch.no_grad()
    def evaluate(self, model: InverseModel, corpus: Corpus, options: EvaluationOptions):
        examples = transitions(corpus)
        batch = default_collate([examples[index] for index in range(len(examples))])
        states, true = (batch[key].to(model.device) for key in ("state", "action"))
        error, baseline = (
            (guess - true[:, 0]).abs().mean().item()
            for guess in (model(states), model.actions.center)
        )
        figures = [
            Figure("error", "Action error", error),
            Figure("error_baseline", "The mean action", baseline, baseline_for="error"),
        ]
        return Evaluation(f"Mean absolute error of {len(true):,} actions.", figures)
