"""Errors and intervals on held-out objects, beside what guessing achieves."""

from dataclasses import replace

from torch import Tensor

from etude.data.corpus import Corpus
from etude.data.problems import counted
from etude.families.elevation.examples import AllViews, Extractor, check_views
from etude.families.elevation.intervals import Calibration, holds, interval_score
from etude.families.elevation.model import ElevationModel
from etude.families.elevation.scoring import Scored, score, score_images
from etude.report.evaluation import Evaluation, Figure

_NEAR = (2, 5, 10)
_MOST_LISTED = 1000


def evaluate(model: ElevationModel, corpus: Corpus) -> Evaluation:
    scored = score_corpus(model, corpus)
    names, owners = scored.objects()
    figures = [*_errors(scored, model.calibration), *_intervals(scored, model)]
    out_of_range = int((~model.head.covers(scored.labels)).sum())
    details: dict[str, object] = {
        "views": len(scored.labels),
        "objects": len(names),
        "unreadable": scored.unreadable,
        "out_of_range": out_of_range,
        "warned": sum(map(bool, model.warnings(scored.answer))),
        "calibrated": model.calibration.is_fitted,
    }
    if len(names) <= _MOST_LISTED:
        errors = scored.errors
        details["by_object"] = {name: _mean(errors[owners == n]) for n, name in enumerate(names)}

    method = f"{counted(len(scored.labels), 'view')} of {counted(len(names), 'object')}."
    if scored.unreadable:
        method += f" Left out, as unreadable: {counted(scored.unreadable, 'view')}."
    if out_of_range:
        method += f" Scored, though beyond the model's range: {counted(out_of_range, 'view')}."
    if model.calibration.is_fitted:
        count = counted(int(model.calibration.objects), "distinct object")
        method += f" The intervals were calibrated on {count} kept out of training."
    else:
        method += " The intervals are not calibrated, so they span the whole range."
    return Evaluation(method, figures, details)


def score_corpus(model: ElevationModel, corpus: Corpus) -> Scored:
    for dataset in corpus.datasets:
        check_views(dataset)
    is_cached = model.spec.frozen and not model.spec.finds
    extractor = Extractor(model, model.device) if is_cached else None
    views = AllViews(replace(corpus, skip_bad=True), model, extractor)
    views.prepare()
    return score_images(model, views) if model.spec.finds else score(model, views)


def _errors(scored: Scored, calibration: Calibration) -> list[Figure]:
    errors, guessed = scored.errors, (calibration.typical - scored.labels).abs()
    guessing = f"Always guessing {float(calibration.typical):.0f}°"
    return [
        Figure("mean_error", "Mean error", _mean(errors), "°"),
        Figure("baseline_error", guessing, _mean(guessed), "°", "mean_error"),
        Figure("median_error", "Median error", _median(errors), "°"),
        Figure("baseline_median_error", guessing, _median(guessed), "°", "median_error"),
        *(Figure(f"within_{n}", f"Share within {n}°", _mean(errors <= n)) for n in _NEAR),
    ]


def _intervals(scored: Scored, model: ElevationModel) -> list[Figure]:
    def described(intervals: Tensor) -> dict[str, tuple[str, Tensor, str]]:
        return {
            "interval_coverage": ("Share within the 90% interval", holds(intervals, labels), ""),
            "interval_width": ("Mean width of the interval", intervals.diff(dim=1), "°"),
            "interval_score": ("Interval score", interval_score(intervals, labels), "°"),
        }

    labels, calibration = scored.labels, model.calibration
    figures = [
        Figure(key, label, _mean(values), unit)
        for key, (label, values, unit) in described(model.intervals(scored.answer)).items()
    ]
    if calibration.is_fitted:
        constant = calibration.constant(scored.answer.degrees)
        for key, (_, values, unit) in described(constant).items():
            label = "With a constant width"
            figures.append(Figure(f"{key}_constant", label, _mean(values), unit, key))
    return figures


def _mean(values: Tensor) -> float:
    return values.cpu().double().mean().item()


def _median(values: Tensor) -> float:
    return values.cpu().quantile(0.5).item()
