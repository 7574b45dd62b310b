"""Scoring a model on the episodes that its run held out, or on other data."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

from etude.data.config import DataConfig
from etude.data.split import Corpus, Split, open_corpus, open_split
from etude.engine.checkpoints.record import Record
from etude.errors import ConfigError, DataError
from etude.families.model import Model
from etude.families.table import FAMILIES
from etude.report.evaluation import Evaluation
from etude.storage.settings import Settings, from_plain, override
from etude.workflows.loading import load

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Settings)
Paths = str | Path | Sequence[str | Path]

_OTHER_DATA = "Name the data to use with --data."
_MOVED = "If it has moved, give --data NEW_PLACE --held-out."


def evaluate(
    model: str | Path | Model,
    data: Paths = (),
    *,
    held_out: bool = False,
    device: str = "auto",
    **options: Any,
) -> Evaluation:
    """`etude eval`, of a path or a loaded model, with its flags as keywords: `env="push"`."""
    model = model if isinstance(model, Model) else load(model, device)
    family = FAMILIES[model.kind]
    chosen, parts = options_for(model.kind, family.evaluation_options, options), []
    if data and not chosen.scores_data:
        raise ConfigError("Both --data and the other flags give problems to solve. Name one.")
    try:
        if chosen.scores_data:
            parts.append(family.evaluate(model, evaluation_data(model, data, held_out), chosen))
    except DataError as error:
        if data or not chosen.simulates:
            raise
        log.info("Only the rollouts are scored. %s", error)
    if chosen.simulates:
        parts.insert(0, family.simulate(model, chosen))
    evaluation = reduce(Evaluation.followed_by, parts)
    origin = {"model": str(model.source.folder), "step": model.source.step}
    return replace(evaluation, details=evaluation.details | origin)


def options_for(kind: str, options: type[S], given: Mapping[str, Any]) -> S:
    """A family's own flags. Another family's are refused."""
    names = [f"--{item.name}".replace("_", "-") for item in fields(options)]
    for flag in {f"--{name}".replace("_", "-") for name in given} - {*names}:
        own = f" Its own flags are {', '.join(names)}." if names else ""
        raise ConfigError(f"{flag} does not apply to a {kind} model. Leave it out.{own}")
    return override(options(), given)


def data_fingerprint(split: Split) -> str:
    """That of the split, and then of each data set, by which it is known wherever it moves."""
    return " ".join([split.fingerprint, *(data.fingerprint for data in split.train.datasets)])


def evaluation_data(model: Model, data: Paths, held_out: bool = False) -> Corpus:
    """All of `data`, or else the held-out episodes; read as in training, at the model's rate.

    Args:
        held_out: Take `data` as the new place of the run's own data.
    """
    data = [str(data)] if isinstance(data, str | Path) else list(map(str, data))
    record = Record.of_model(model.source.folder)
    stored = record.values(DataConfig) if record else {}
    names = (item.name for item in fields(DataConfig))
    config = from_plain(DataConfig, {name: stored[name] for name in names if name in stored})
    if data and not held_out:
        read, _ = config.settings_of(0)
        corpus = open_corpus(DataConfig(data=tuple(data), read=read), FAMILIES[model.kind].uses)
        trained_on = record.fingerprints["data"].split() if record else []
        if any(dataset.fingerprint in trained_on for dataset in corpus.datasets):
            log.warning("The model was trained on this data. --held-out leaves out what it saw.")
    elif record:
        corpus = _held_out(model, replace(config, data=tuple(data) or config.data), record)
    else:
        raise DataError(f"{model.source.folder} does not say what it was trained on. {_OTHER_DATA}")
    return corpus.at_rate(model.fps)


def _held_out(model: Model, config: DataConfig, record: Record) -> Corpus:
    kind = model.kind
    # A parent that was trained on the way to its child has the child's split.
    children = (family for family in FAMILIES.values() if family.parent == kind)
    for family in (FAMILIES[kind], *children):
        try:
            split = open_split(config, family.uses, skip_bad=record.config["bad_samples"] == "skip")
        except DataError as error:
            raise DataError(f"Cannot open the run's data: {error}\n{_MOVED}") from None
        if split.fingerprint in record.fingerprints["data"].split():
            if split.val is None:
                raise DataError(
                    f"The run of {model.source.folder} held no episodes out. {_OTHER_DATA}"
                )
            return split.val
    raise DataError(
        f"{', '.join(config.data)} is not what the model was trained on, so the held-out "
        f"episodes are unknown. {_OTHER_DATA}"
    )
