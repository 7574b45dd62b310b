"""Scoring a model on the episodes that its run held out, or on other data."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from etude.data.config import DataConfig
from etude.data.split import Corpus, open_corpus, open_split
from etude.engine.record import Record
from etude.errors import DataError
from etude.families.family import EvaluationOptions
from etude.families.table import FAMILIES
from etude.report.evaluation import Evaluation
from etude.storage.settings import from_plain
from etude.workflows.loading import Loaded

log = logging.getLogger(__name__)

_OTHER_DATA = "Name the data to use with --data."


def evaluate(
    loaded: Loaded, corpus: Corpus, options: EvaluationOptions | None = None
) -> Evaluation:
    return FAMILIES[loaded.model.kind].evaluate(
        loaded.model, corpus, options or EvaluationOptions()
    )


def evaluation_data(loaded: Loaded, data: Sequence[str]) -> Corpus:
    """All of `data`, or else the held-out episodes; read as in training, at the model's rate."""
    record = Record.of_model(loaded.folder)
    stored = record.config if record else {}
    names = (item.name for item in fields(DataConfig))
    config = from_plain(DataConfig, {name: stored[name] for name in names if name in stored})
    if data:
        if {str(Path(source).resolve()) for source in data} & set(config.data):
            log.warning(
                "The model was trained on this data. Without --data, only held-out episodes count."
            )
        uses = FAMILIES[loaded.model.kind].uses
        corpus = open_corpus(DataConfig(data=tuple(data), read=config.read), uses)
    elif record:
        corpus = _held_out(loaded, config, record)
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
            raise DataError(f"Cannot open the run's data: {error}\n{_OTHER_DATA}") from None
        if split.fingerprint == record.fingerprints["data"]:
            if split.val is None:
                raise DataError(f"The run of {loaded.folder} held no episodes out. {_OTHER_DATA}")
            return split.val
    raise DataError(
        f"{', '.join(config.data)} has changed since training, so its held-out episodes may not "
        f"be the same. {_OTHER_DATA}"
    )
