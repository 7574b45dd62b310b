import pytest
import torch

from etude.families.elevation.config import HeadConfig
from etude.families.elevation.heads import Answer, DistributionHead, ReferenceHead, quantile
from etude.families.elevation.intervals import Calibration, holds, interval_score

SPAN = (-90, 90)


def bells(means, deviations):
    logits = -0.5 * ((torch.arange(-89, 90, 2) - means[:, None]) / deviations[:, None]) ** 2
    return Answer(logits, quantile(logits, 0.5, SPAN))


def overconfident(count):
    """Answers half as wide as their errors, of which a quarter are ambiguous."""
    means, deviations = (
        40 * torch.rand(count) - 20,
        torch.where(torch.rand(count) < 0.25, 20.0, 4.0),
    )
    return bells(means, deviations / 2), means + deviations * torch.randn(count), deviations


def test_quantiles_are_those_of_the_distribution():
    answer = bells(torch.tensor([12.3]), torch.tensor([10.0]))
    found = [quantile(answer.logits, level, SPAN).item() for level in (0.05, 0.5, 0.95)]
    assert found == pytest.approx([12.3 - 16.45, 12.3, 12.3 + 16.45], abs=0.1)


def test_calibration_mends_coverage_and_keeps_ambiguous_answers_wide():
    torch.manual_seed(0)
    calibration = Calibration(SPAN)
    (seen, seen_labels, _), (fresh, labels, deviations) = overconfident(2000), overconfident(2000)
    assert holds(calibration(fresh, temperature=1), labels).float().mean() < 0.7
    fitted = calibration.fitted(seen, seen_labels, torch.arange(2000) // 4)
    calibration.load_state_dict(fitted, strict=False)

    ours, constant = calibration(fresh), calibration.constant(fresh.degrees)
    for intervals in (ours, constant):
        assert holds(intervals, labels).float().mean() == pytest.approx(0.9, abs=0.025)
    assert ours.diff()[deviations == 20].min() > 4 * ours.diff()[deviations == 4].max()
    assert interval_score(ours, labels).mean() < 0.8 * interval_score(constant, labels).mean()


def test_the_interval_score_charges_twenty_times_a_miss():
    intervals, labels = torch.tensor([[0.0, 10]] * 3), torch.tensor([5.0, -1, 12])
    assert interval_score(intervals, labels).tolist() == pytest.approx([10, 30, 50])


@pytest.mark.parametrize("kind", [DistributionHead, ReferenceHead])
def test_labels_and_decoding_stay_float32_under_autocast(kind):
    """In bfloat16 the two labels would be the same number."""
    torch.manual_seed(0)
    head = kind(HeadConfig(grid=1, width=8), 4).eval()
    with torch.autocast("cpu", torch.bfloat16):
        losses, answer = head.losses(torch.ones(2, 2, 4), torch.tensor([70.55, 70.7]))
    assert answer.degrees.dtype == losses["loss"].dtype == torch.float32
    assert losses["loss"][0] != losses["loss"][1]


def test_copies_of_one_object_do_not_outvote_the_others():
    torch.manual_seed(0)
    (answer, labels, _), groups = overconfident(400), torch.arange(400) // 20
    labels[:20] = answer.degrees[:20]  # An easy object, which is then there 30 times more.
    rows = torch.cat([torch.arange(400), torch.arange(600) % 20])
    repeated = Answer(answer.logits[rows], answer.degrees[rows]), labels[rows], groups[rows]
    once, often = (Calibration(SPAN).fitted(*each) for each in [(answer, labels, groups), repeated])
    torch.testing.assert_close(once, often, rtol=0.03, atol=0)


def test_without_calibration_the_interval_claims_nothing():
    sure = Answer(100 * torch.eye(90)[[50, 60]], torch.tensor([11.0, 31]))
    assert Calibration((-90, 90))(sure).tolist() == [[-90, 90]] * 2
