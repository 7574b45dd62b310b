"""Scoring a model on the episodes that its run held out, or on other data."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace

from etude.data.config import DataConfig
from etude.data.split import Corpus, Split, open_corpus, open_split
from etude.engine.checkpoints.record import Record
from etude.errors import ConfigError, DataError
from etude.families.family import EvaluationOptions
from etude.families.table import FAMILIES
from etude.report.evaluation import Evaluation
from etude.storage.settings import from_plain
from etude.workflows.loading import Loaded

log = logging.getLogger(__name__)

_OTHER_DATA = "Name the data to use with --data."
_MOVED = "If it has moved, give --data NEW_PLACE --held-out."


def evaluate(
    loaded: Loaded, corpus: Corpus, options: EvaluationOptions | None = None
) -> Evaluation:
    return FAMILIES[loaded.model.kind].evaluate(
        loaded.model, corpus, options or EvaluationOptions()
    )


def score(
    loaded: Loaded, data: Sequence[str], held_out: bool, options: EvaluationOptions
) -> Evaluation:
    """All that `etude eval` says: on data, or in the environment or scene that is named."""
    family = FAMILIES[loaded.model.kind]
    named = [flag for flag in ("env", "scene") if getattr(options, flag)]
    for flag in set(named) - {family.tried_in}:
        raise ConfigError(f"--{flag} does not apply to {loaded}. Leave it out.")
    if not named:
        return evaluate(loaded, evaluation_data(loaded, data, held_out), options)
    if family.tried_in == "scene":
        if data:
            raise ConfigError("Both --data and --scene give problems to solve. Name one.")
        return family.trial(loaded.model, options)
    try:
        on_data = evaluate(loaded, evaluation_data(loaded, data, held_out), options)
    except DataError as error:
        if data:
            raise
        log.info("Only the rollouts are scored. %s", error)
        return family.trial(loaded.model, options)
    return family.trial(loaded.model, options).followed_by(on_data)


def data_fingerprint(split: Split) -> str:
    """That of the split, and then of each data set, by which it is known wherever it moves."""
    return " ".join([split.fingerprint, *(data.fingerprint for data in split.train.datasets)])


def evaluation_data(loaded: Loaded, data: Sequence[str], held_out: bool = False) -> Corpus:
    """All of `data`, or else the held-out episodes; read as in training, at the model's rate.

    Args:
        held_out: Take `data` as the new place of the run's own data.
    """
    record = Record.of_model(loaded.folder)
    stored = record.config if record else {}
    names = (item.name for item in fields(DataConfig))
    config = from_plain(DataConfig, {name: stored[name] for name in names if name in stored})
    if data and not held_out:
        read, _ = config.settings_of(0)
        corpus = open_corpus(
            DataConfig(data=tuple(data), read=read), FAMILIES[loaded.model.kind].uses
        )
        trained_on = record.fingerprints["data"].split() if record else []
        if any(dataset.fingerprint in trained_on for dataset in corpus.datasets):
            log.warning("The model was trained on this data. --held-out leaves out what it saw.")
    elif record:
        corpus = _held_out(loaded, replace(config, data=tuple(data) or config.data), record)
    else:
        raise DataError(f"{loaded.folder} does not say what it was trained on. {_OTHER_DATA}")
    return corpus.at_rate(loaded.model.fps)


def _held_out(loaded: Loaded, config: DataConfig, record: Record) -> Corpus:
    kind = loaded.model.kind
    # A parent that was trained on the way to its child has the child's split.
    children = (family for family in FAMILIES.values() if family.parent == kind)
    for family in (FAMILIES[kind], *children):
        try:
            split = open_split(config, family.uses, skip_bad=record.config["bad_samples"] == "skip")
        except DataError as error:
            raise DataError(f"Cannot open the run's data: {error}\n{_MOVED}") from None
        if split.fingerprint in record.fingerprints["data"].split():
            if split.val is None:
                raise DataError(f"The run of {loaded.folder} held no episodes out. {_OTHER_DATA}")
            return split.val
    raise DataError(
        f"{', '.join(config.data)} is not what the model was trained on, so the held-out "
        f"episodes are unknown. {_OTHER_DATA}"
    )
