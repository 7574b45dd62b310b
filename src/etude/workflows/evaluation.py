"""Scoring a model on the episodes that its run held out, or on other data."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from etude.data.config import DataConfig
from etude.data.problems import counted
from etude.data.read_config import RenameConfig
from etude.data.split import (
    Corpus,
    SplitRecord,
    open_corpus,
    open_held_out,
    open_split,
    without_trained,
)
from etude.engine.checkpoints.record import Record
from etude.errors import ConfigError, DataError
from etude.families.model import Model
from etude.families.policy.config import PolicyEvaluation
from etude.families.policy.rollouts import simulate
from etude.families.table import FAMILIES
from etude.report.evaluation import Evaluation
from etude.storage.home import Paths, listed
from etude.storage.remote import shown
from etude.storage.settings import Settings, from_plain, override
from etude.workflows.loading import load
from etude.workflows.policies import is_external, open_policy

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Settings)

_OTHER_DATA = "Name the data to use with --data."
_MOVED = "If it has moved, give --data NEW_PLACE --held-out."


def evaluate(
    model: str | Path | Model,
    data: Paths = (),
    *,
    held_out: bool = False,
    include_trained: bool = False,
    read: Mapping[str, Any] | None = None,
    device: str = "auto",
    **options: Any,
) -> Evaluation:
    """`etude eval`, of a path or a loaded model, with its flags as keywords: `env="push"`."""
    if is_external(model):
        return _external(str(model), bool(data), device, options)
    model = model if isinstance(model, Model) else load(model, device)
    family = FAMILIES[model.kind]
    chosen, parts = options_for(model.kind, family.evaluation_options, options), []
    if data and not chosen.scores_data:
        raise ConfigError("Both --data and the other flags give problems to solve. Name one.")
    origin: dict[str, Any] = {
        "held_out": [],
        "model": str(model.source.folder),
        "step": model.source.step,
    }
    try:
        if chosen.scores_data:
            rename = override(RenameConfig(), read or {}).rename
            corpus = evaluation_data(
                model, data, held_out, include_trained=include_trained, rename=rename
            )
            parts.append(family.evaluate(model, corpus, chosen))
            origin["held_out"] = None if data and include_trained else corpus.ids
    except DataError as error:
        if data or not chosen.simulates:
            raise
        log.info("Only the rollouts are scored. %s", error)
    if chosen.simulates:
        parts.insert(0, family.simulate(model, chosen))
    evaluation = reduce(Evaluation.followed_by, parts)
    return replace(evaluation, details=evaluation.details | origin)


def _external(name: str, has_data: bool, device: str, options: Mapping[str, Any]) -> Evaluation:
    chosen = options_for("policy", PolicyEvaluation, options)
    if has_data or not chosen.simulates:
        raise ConfigError("Another program's policy is scored by rollouts alone. Give only --env.")
    evaluation = simulate(open_policy(name, device), chosen)
    origin: dict[str, Any] = {"held_out": [], "model": shown(name), "step": None}
    return replace(evaluation, details=evaluation.details | origin)


def options_for(kind: str, options: type[S], given: Mapping[str, Any]) -> S:
    """A family's own flags. Another family's are refused."""
    names = [f"--{item.name}".replace("_", "-") for item in fields(options)]
    for flag in {f"--{name}".replace("_", "-") for name in given} - {*names}:
        own = f" Its own flags are {', '.join(names)}." if names else ""
        raise ConfigError(f"{flag} does not apply to a {kind} model. Leave it out.{own}")
    return override(options(), given)


def evaluation_data(
    model: Model,
    data: Paths,
    held_out: bool = False,
    *,
    include_trained: bool = True,
    rename: Mapping[str, str] | None = None,
) -> Corpus:
    """`data`, or else the held-out episodes; read as in training, at the model's rate.

    Args:
        held_out: Take `data` as the new place of the run's own data.
        rename: The model's names for keys of `data`.
    """
    if rename and (held_out or not data):
        raise ConfigError("--read.rename is for --data other than the run's own. Leave it out.")
    data, record = listed(data), Record.of_model(model.source.folder)
    stored = record.values(DataConfig) if record else {}
    names = (item.name for item in fields(DataConfig))
    config = from_plain(DataConfig, {name: stored[name] for name in names if name in stored})
    is_as_many, uses = len(data) == len(config.data), FAMILIES[model.kind].uses
    moved = replace(config, data=tuple(data), weights=config.weights if is_as_many else ())
    if data and not held_out:
        read, rename = config.settings_of(0)[0], dict(rename or {})
        rename |= {old: new for old, new in read.rename.items() if new not in rename.values()}
        corpus = open_corpus(DataConfig(data=tuple(data), read=replace(read, rename=rename)), uses)
        if record and not include_trained:
            unknown = SplitRecord(trained="", held_out=[])
            split = record.split or _recover_split(model, record, moved, config) or unknown
            corpus = without_trained(corpus, split, config.data)
    elif record:
        corpus = _held_out(model, moved if data else config, record)
    else:
        raise DataError(f"{model.source.folder} does not say what it was trained on. {_OTHER_DATA}")
    return corpus.at_rate(model.fps)


def _held_out(model: Model, config: DataConfig, record: Record) -> Corpus:
    if len(config.data) != (count := len(record.config["data"])):
        raise ConfigError(f"--held-out needs the run's {counted(count, 'data set')}, in order.")
    if (split := record.split or _recover_split(model, record, config)) is None:
        raise DataError(
            f"{', '.join(config.data)} is not what the model was trained on, so the held-out "
            f"episodes are unknown.\n{_MOVED}"
        )
    if not any(split["held_out"]):
        raise DataError(f"The run of {model.source.folder} held no episodes out. {_OTHER_DATA}")
    try:
        return open_held_out(config, split, FAMILIES[model.kind].uses, skip_bad=_skips_bad(record))
    except DataError as error:
        raise DataError(f"Cannot open the run's data: {error}\n{_MOVED}") from None


def _recover_split(model: Model, record: Record, *places: DataConfig) -> SplitRecord | None:
    """Version 1 stored only the split's fingerprint, so its split is made again from the data."""
    # A parent that was trained on the way to its child has the child's split.
    families = (each for each in FAMILIES.values() if model.kind in (each.kind, each.parent))
    for family, config in product(families, places):
        with suppress(DataError, ConfigError):
            split = open_split(config, family.uses, skip_bad=_skips_bad(record))
            if split.fingerprint in record.fingerprints["data"].split():
                return split.record
    return None


def _skips_bad(record: Record) -> bool:
    return record.config["bad_samples"] == "skip"
