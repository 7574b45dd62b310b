import pytest
import torch
from torch import nn
from torch.utils.data import default_collate

import etude
from etude.engine.config import ValidationConfig
from etude.engine.validation import EarlyStopping
from tests.engine.recipes import (
    Masked,
    Points,
    Regression,
    WithBatchNorm,
    config,
    rows,
    run,
    weights,
)


def everything(data):
    return default_collate([data[i] for i in range(len(data))])


@pytest.mark.parametrize("recipe", [Regression, Masked])
def test_validation_is_the_exact_mean_of_the_exported_weights(tmp_path, recipe):
    run(tmp_path, recipe, ema={"decay": 0.9})
    exported, batch = recipe().eval(), everything(Points(11, jitter=0))
    exported.load_state_dict(weights(tmp_path))
    counts, values = exported.counts(batch), exported(batch, "main", 0)
    expected = sum(values[k].sum() / n for k, n in (counts or {"loss": 11}).items())
    assert rows(tmp_path)[-1]["val/loss"] == pytest.approx(expected.item())


def test_validating_does_not_disturb_training(tmp_path):
    often = run(tmp_path / "a", WithBatchNorm, eval_every=1, ema={"decay": 0.9})
    never = WithBatchNorm()
    etude.train(never, Points(), config(tmp_path / "b"))
    torch.testing.assert_close(often.state_dict(), never.state_dict(), rtol=0, atol=0)
    assert not (tmp_path / "b/best").exists()


def test_a_cap_scores_the_same_spread_of_examples_each_time(tmp_path):
    run(tmp_path, validation={"max_examples": 3})
    scores = [row["val/index"] for row in rows(tmp_path) if "val/index" in row]
    assert scores == pytest.approx([(1 + 5**0.5 + 3) / 3] * 3)


class Scripted(Regression):
    """Its validation score after step n is `SCORES[n - 1]`."""

    SCORES = (1.0, 3.0, 2.0, 4.0, 4.05, torch.nan, 3.0, 9.0, 9.0)

    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.tensor(0))

    def after_step(self, totals):
        self.steps += 1

    def evaluate(self, batch):
        return {"score": torch.full((len(batch["x"]),), self.SCORES[self.steps - 1])}


@pytest.mark.parametrize("pause", [None, 6])
def test_early_stopping_counts_validations_and_keeps_the_best(tmp_path, pause):
    settings = {"metric": "score", "mode": "max", "patience": 3, "min_delta": 0.1}
    for stop_after in (pause, None, None):
        run(tmp_path, Scripted, eval_every=1, validation=settings, stop_after=stop_after)
    assert (weights(tmp_path)["steps"], weights(tmp_path, "best")["steps"]) == (7, 5)
    assert rows(tmp_path)[5]["val/score"] is None


@pytest.mark.parametrize(("tolerance", "chosen"), [(0, 2), (0.07, 3), (0.12, 4)])
def test_a_tolerance_counts_from_the_best_score_and_so_never_adds_up(tolerance, chosen):
    stopping, settings = EarlyStopping(), ValidationConfig(mode="max", tolerance=tolerance)
    for step, score in enumerate([0.4, 0.6, 0.55, 0.5, 0.45, float("nan")], 1):
        stopping.update(score, step, settings)
    assert stopping.best_step == chosen


@pytest.mark.parametrize("buffers", [True, False])
def test_the_average_follows_its_formula(tmp_path, buffers):
    ema = {"decay": 0.3, "start": 2, "every": 2, "buffers": buffers}
    decays = {4: 2 / 11, 6: 3 / 12, 8: 0.3, 10: 0.3}
    for step in range(1, 11):
        latest = run(tmp_path, WithBatchNorm, ema=ema, stop_after=step).state_dict()
        if step < 4:
            expected = latest
        decay = decays.get(step, 1.0)
        for name, value in latest.items():
            averaged = value.is_floating_point() and (buffers or "running" not in name)
            expected[name] = decay * expected[name] + (1 - decay) * value if averaged else value
        torch.testing.assert_close(weights(tmp_path), dict(expected))


def test_tied_weights_and_infinite_masks_survive_the_average(tmp_path):
    class Tied(Regression):
        def __init__(self):
            super().__init__()
            self.again = nn.Linear(4, 17)
            self.again.weight = self.net[0].weight
            self.register_buffer("mask", torch.tensor([0, -torch.inf]))

    last = run(tmp_path, Tied, ema={"decay": 0.9})
    exported = weights(tmp_path)
    assert torch.equal(exported["again.weight"], exported["net.0.weight"])
    assert not torch.equal(exported["again.weight"], last.again.weight)
    assert exported["mask"].tolist() == [0, -torch.inf]


def test_a_misspelt_metric_is_refused_before_the_first_step(tmp_path):
    with pytest.raises(etude.EtudeError, match=r"no scroe .* Did you mean score"):
        run(tmp_path, Scripted, validation={"metric": "scroe"})
    run(tmp_path, Scripted, steps=2, validation={"metric": "score"})
    assert (tmp_path / "best").exists()
