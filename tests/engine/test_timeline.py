import pytest
import torch
from torch.optim import lr_scheduler

from etude.engine.timeline import Timeline
from etude.errors import ConfigError
from tests.engine.recipes import config


def timeline(**changes):
    return Timeline(config("unused", **{"steps": 60} | changes), examples=100)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("constant", lambda o: lr_scheduler.ConstantLR(o, 1)),
        ("linear", lambda o: lr_scheduler.LinearLR(o, 1, 0.1, 48)),
        ("cosine", lambda o: lr_scheduler.CosineAnnealingLR(o, 48, 0.1)),
        ("cosine-restarts", lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 16, eta_min=0.1)),
    ],
)
def test_schedules_warm_up_and_then_match_torchs(name, reference):
    ours = timeline(schedule={"name": name, "warmup": 12, "final": 0.1})
    expected = [(step + 1) / 12 for step in range(12)] + rates(reference, 48)
    assert [ours.lr_factor(step) for step in range(60)] == pytest.approx(expected)


def test_one_cycle_matches_torchs():
    ours = timeline(schedule={"name": "one-cycle", "final": 0.01})
    # torch counts both ends of each leg.
    expected = rates(
        lambda o: lr_scheduler.OneCycleLR(o, 1, 61, pct_start=19 / 61, final_div_factor=4), 60
    )
    assert [ours.lr_factor(step) for step in range(60)] == pytest.approx(expected)


def rates(scheduler, count):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler, seen = scheduler(optimizer), []
    for _ in range(count):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return seen


def test_a_segment_leaves_the_earlier_schedule_alone_and_has_its_own():
    extended = timeline(steps=100, schedule={"segments": [60]})
    expected = [timeline(steps=n).lr_factor(step) for n in (60, 40) for step in range(n)]
    assert [extended.lr_factor(step) for step in range(100)] == expected


def test_budgets_and_intervals_can_be_epochs():
    ours = timeline(steps=None, epochs=4, log_every="0.4ep", save_every="2 epochs", eval_every="7")
    assert (ours.steps, ours.log_every, ours.save_every, ours.eval_every) == (50, 5, 25, 7)
    with pytest.raises(ConfigError, match="'2 days' is no interval"):
        timeline(log_every="2 days")


def test_validation_can_be_denser_early_on():
    ours = timeline(eval_every=25, validation={"first": 3})
    assert [step for step in range(1, 61) if ours.validates(step)] == [3, 6, 12, 24, 25, 50, 60]
