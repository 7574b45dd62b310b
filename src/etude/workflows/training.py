"""Training a preset: check everything, train the parent if need be, then the model itself."""

import logging
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from etude.data.split import Split, open_split
from etude.engine.checkpoints.opening import preflight
from etude.engine.checkpoints.record import Record
from etude.engine.checkpoints.run_folder import any_checkpoint
from etude.engine.devices import choose_device
from etude.engine.distributed.cluster import is_launched, join
from etude.engine.distributed.launch import launch
from etude.engine.randomness import reseed
from etude.engine.run import Result, Run
from etude.engine.tracking.logs import show_messages
from etude.engine.tracking.trackers import save_media
from etude.errors import ConfigError, DataError
from etude.families.family import Job, Origin, PresetConfig
from etude.families.model import Model
from etude.report.evaluation import PLOTS, Evaluation
from etude.storage import hub
from etude.storage.home import expanded
from etude.storage.models import StoredModel
from etude.storage.quoting import shareable
from etude.storage.remote import is_url
from etude.workflows.loading import load
from etude.workflows.presets import family_of, init_model, parent_config, resolve

log = logging.getLogger(__name__)


def train_preset(preset: str | Path, /, **settings: Any) -> Result:
    """`etude train`, with its flags as keywords: `steps=500, network={"width": 256}`.

    The same call again resumes. `preset` may also be a YAML file.
    """
    return train_config(resolve(preset, settings))


def train_config(config: PresetConfig) -> Result:
    if config.processes > 1 and not is_launched():
        return launch(config.processes, train_config, config)
    cluster = join()
    show_messages(cluster.is_rank_zero)
    config = replace(_with_absolute_paths(config), processes=cluster.world_size)
    choose_device(config.device, cluster)
    return _train_stage(config, *cluster.on_rank_zero(partial(_open_and_check, config)))


def _open_and_check(config: PresetConfig) -> tuple[Split, Origin]:
    """Find what is wrong before the parent takes its minutes, and before anything is written."""
    family = family_of(config)
    family.check_config(config)
    preflight(config, {})
    if str(Path(config.out).resolve()) in (*config.data, *config.val_data):
        raise ConfigError(f"--out {config.out} is the data. Give the run a folder of its own.")
    split = open_split(config, family.uses, skip_bad=config.bad_samples == "skip")
    origin = _checked_origin(config, split)
    preflight(config, split.fingerprints)
    return split, origin


def _checked_origin(config: PresetConfig, split: Split) -> Origin:
    folder = any_checkpoint(Path(config.out)) or config.resume_from
    checkpoint, init = StoredModel.find(folder) if folder else None, None
    if config.init and not config.init_partial:
        # What a run started from may be gone by now. Its own checkpoints hold all that it took.
        init = checkpoint or init_model(config.family, config.init)
    origin = Origin(init, checkpoint)
    family_of(config).check(config, split, origin)
    return origin


def _train_stage(config: PresetConfig, split: Split, origin: Origin) -> Result:
    family, fingerprints = family_of(config), dict(split.fingerprints)
    if family.parent and config.uses_parent:
        parent = _parent(config, split, family.parent, origin.checkpoint)
        fingerprints[family.parent] = parent.digest_as_parent
        origin = replace(origin, parent=parent.to(choose_device(config.device, join())))
    if config.steps is None and config.epochs is None:
        config = replace(config, steps=family.budget(config, split))
    reseed(config.seed, "weights")
    job = family.job(config, split, origin)
    fingerprints |= job.fingerprints
    conclude = partial(_write_evaluation, config, split, job)
    return Run(
        job.recipe, job.train, job.val, config, fingerprints, conclude, split.record
    ).execute()


def _parent(config: PresetConfig, split: Split, kind: str, checkpoint: StoredModel | None) -> Model:
    """The one that is named, or that the starting weights go with, or else a new one."""
    named = getattr(config, kind)
    sources = {f"--{kind}": named, "--init": config.init}
    if checkpoint:
        # The run goes on with the parent in its checkpoint. Another is opened only to be compared.
        record = Record.of_model(checkpoint.folder)
        is_another = named and record and shareable(named) != shareable(record.config.get(kind))
        sources = {f"--{kind}": named} if is_another else {"--out": checkpoint.folder}
    found = {flag: _model_within(path, kind, flag) for flag, path in sources.items() if path}
    if len({model.fingerprint for model in found.values()}) > 1:
        raise ConfigError(f"{' and '.join(found)} have different {kind}s. Leave out --{kind}.")
    if found:
        return next(iter(found.values()))
    try:
        stage = parent_config(config)
        origin = join().on_rank_zero(partial(_checked_origin, stage, split))
        return load(_train_stage(stage, split, origin).folder, "cpu")
    except ConfigError as error:
        raise ConfigError(
            f"{error}\nThat is in the {kind} stage, whose own flags begin with `--parent.`."
        ) from None


def _model_within(path: str | Path, kind: str, flag: str) -> Model:
    model = load(path, "cpu")
    if model.kind != kind and getattr(model, kind, None) is None:
        raise ConfigError(f"{flag} {path} is a {model.kind} model, and holds no {kind}.")
    return model if model.kind == kind else getattr(model, kind)


def _write_evaluation(config: PresetConfig, split: Split, job: Job, run: Path) -> None:
    """Store what `etude eval` would say, for the report."""
    if split.val is None and config.final_simulation is None and job.compare is None:
        return
    family, model, parts = family_of(config), load(run, config.device), []
    if job.compare:
        parts.append(job.compare(model))
    if options := config.final_simulation:
        log.info("Scoring it in simulation")
        parts.append(family.simulate(model, options))
    if split.val is not None:
        log.info("Scoring the held-out episodes")
        try:
            corpus = split.val.at_rate(model.fps)
            parts.append(family.evaluate(model, corpus, family.evaluation_options()))
            if plots := family.plots(model, corpus):
                save_media(run / PLOTS, plots)
        except DataError as error:
            log.warning("The held-out episodes could not be scored: %s", error)
    if not parts:
        return
    evaluation, source = reduce(Evaluation.followed_by, parts), model.source
    weights = f"The weights are {source.folder.name}/, from step {source.step:,}."
    details = evaluation.details | {"held_out": split.val.ids if split.val else []}
    replace(evaluation, method=f"{evaluation.method} {weights}", details=details).write(run)
    if evaluation.figures:
        log.info("Held out: %s", evaluation.headline())
    for warning in evaluation.warnings:
        log.warning(warning)


def _with_absolute_paths(config: PresetConfig) -> PresetConfig:
    """So that the stored config means the same from any folder, and on any later day."""
    changes: dict[str, Any] = {"out": expanded(config.out) if config.out else ""}
    record = Record.of_run(Path(changes["out"])) if config.out else None
    stored = record.config if record else {}
    for name in ("data", "val_data"):
        lists = (source.split("::") for source in getattr(config, name))
        changes[name] = tuple("::".join(map(_absolute, parts)) for parts in lists)
    sources = (*changes["data"], *changes["val_data"])
    commits = {source: hub.commit_of(config.location(source)) for source in sources}
    changes["commits"] = {source: commit for source, commit in commits.items() if commit}
    for name in filter(None, ("init", family_of(config).parent, *config.files)):
        if isinstance(value := getattr(config, name), tuple):
            changes[name] = tuple(map(_absolute, value))
        elif value:
            changes[name] = _absolute(str(value), stored.get(name))
    return replace(config, **changes)


def _absolute(source: str, stored: str | None = None) -> str:
    path = expanded(source)
    if str(path.resolve()) == stored:  # It need not exist any more.
        return stored
    is_local = not is_url(source) and (path.exists() or "{" in source or "*" in source)
    return str(path.resolve() if path.exists() else path.absolute()) if is_local else source
