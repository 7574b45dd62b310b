"""From a config and its data to an estimator's training job."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from etude.data.corpus import Corpus
from etude.data.problems import counted
from etude.data.split import Split
from etude.engine.checkpoints.run_folder import any_checkpoint
from etude.engine.devices import choose_device
from etude.engine.validation import spread
from etude.errors import BadSampleError, ConfigError, DataError, import_extra
from etude.families.elevation.backbone import checked_layers, pretrained
from etude.families.elevation.config import (
    FAMILY,
    UNTRAINED,
    BackboneSpec,
    ElevationConfig,
    ElevationSpec,
)
from etude.families.elevation.examples import AllViews, Extractor, check_views, set_aside
from etude.families.elevation.model import ElevationModel
from etude.families.elevation.objective import ElevationRecipe
from etude.families.elevation.rendering.built_in import built_in_views
from etude.families.family import Job
from etude.families.starting import followed, starting_model, starting_spec
from etude.storage import models
from etude.storage.settings import from_plain

log = logging.getLogger(__name__)

_TINY_BACKBONE = BackboneSpec(width=32, layers=2, attention_heads=2, registers=1, positions=6)
_LABELS_SAMPLED = 4096
_FEW_OBJECTS = 5


def settle(config: ElevationConfig) -> ElevationConfig:
    """Give the config the architecture of --init, wherever it still has the preset's."""
    spec, preset = starting_spec(config, "elevation", ElevationSpec), _preset_of(config)
    if spec is None:
        return config
    name, layers = spec.backbone.name or UNTRAINED, spec.backbone.layers
    if config.backbone.name not in (preset.backbone.name, name) or (
        config.backbone.layers not in (preset.backbone.layers, layers)
    ):
        raise ConfigError(
            "--init brings its own backbone. Leave out --backbone.name and --backbone.layers, or "
            "add --init-partial."
        )
    return replace(
        config,
        backbone=replace(config.backbone, name=name, layers=layers),
        head=followed("head", config.head, preset.head, spec.head),
        size=spec.size if config.size == preset.size else config.size,
        trim=spec.trim if config.trim == preset.trim else config.trim,
    )


def check(config: ElevationConfig, split: Split) -> None:
    for dataset in (*split.train.datasets, *(split.val.datasets if split.val else ())):
        check_views(dataset)
    import_extra("transformers", "elevation")


def job(config: ElevationConfig, split: Split, parent: None) -> Job:
    model = _model(config)
    extractor = Extractor(model, choose_device(config.device)) if model.spec.frozen else None
    own, aside = set_aside(split.train, config.calibration_fraction)
    _announce(aside)

    labels = _some_labels(AllViews(own, model, None))
    _check_range(labels, config)
    low, high = 10 * math.floor(labels.min() / 10), 10 * math.ceil(labels.max() / 10)
    model.calibration.typical.fill_(float(np.median(labels)))
    model.calibration.limits.copy_(torch.tensor([low, high]))

    train = AllViews(_with_built_in(own, config, (low, high)), model, extractor)
    val = AllViews(split.val, model, extractor) if split.val else None
    calibration = AllViews(aside, model, extractor) if aside else None
    train.companions = [calibration] if calibration else []
    factors = config.optimizer.lr_multipliers
    factors = factors | {"backbone": factors.get("backbone", config.backbone.lr_factor)}
    recipe = ElevationRecipe(
        model,
        replace(config.optimizer, lr_multipliers=factors),
        augments=config.augment and not model.spec.frozen,
        calibration=calibration,
        shown=val or train,
    )
    return Job(recipe, train, val)


def _preset_of(config: ElevationConfig) -> ElevationConfig:
    preset = FAMILY.presets[config.preset].config
    assert isinstance(preset, ElevationConfig)
    return preset


def _model(config: ElevationConfig) -> ElevationModel:
    backbone, weights = _backbone(config)
    frozen = not config.backbone.fine_tune
    spec = ElevationSpec(
        backbone=backbone, head=config.head, size=config.size, trim=config.trim, frozen=frozen
    )
    model = ElevationModel(spec)
    if weights:
        model.backbone.load_state_dict(weights)
    return model


def _backbone(config: ElevationConfig) -> tuple[BackboneSpec, dict[str, Tensor]]:
    """A run that has begun, or that starts from a model, needs no download."""
    folder = any_checkpoint(Path(config.out)) if config.out else None
    if folder is None and config.resume_from:
        folder = models.find_model(config.resume_from)
    if folder is None and not config.init_partial:
        folder = starting_model(config)
    description = models.read_description(folder) if folder else {}
    if folder and description.get("kind") == "elevation":
        stored = models.read_tensors(folder / models.WEIGHTS).items()
        weights = {k.removeprefix("backbone."): v for k, v in stored if k.startswith("backbone.")}
        return from_plain(ElevationSpec, description["spec"]).backbone, weights
    if config.backbone.name == UNTRAINED:
        layers = checked_layers(config.backbone.layers, _TINY_BACKBONE)
        return replace(_TINY_BACKBONE, layers=layers), {}
    return pretrained(config.backbone.name, config.backbone.layers)


def _some_labels(views: AllViews) -> np.ndarray:
    """Evenly spread. Of remote data only the start, since each row group is a download."""
    is_remote = any(getattr(part.dataset, "remote", False) for part in views.parts)
    count, labels, fault = len(views), [], ""
    for index in spread(min(count, _LABELS_SAMPLED) if is_remote else count, _LABELS_SAMPLED):
        part, place = views.find(index)
        try:
            labels.append(part.elevation(place))
        except BadSampleError as error:
            fault = str(error)
    if not labels:
        raise DataError(f"No training view has a usable elevation. {fault}")
    return np.array(labels)


def _check_range(labels: np.ndarray, config: ElevationConfig) -> None:
    low, high = config.head.range
    outside = ((labels < low) | (labels > high)).mean()
    message = f"{outside:.1%} of the training views lie outside --head.range {low:g} {high:g}"
    if outside == 1:
        raise ConfigError(f"{message}. Widen it.")
    if outside:
        log.warning(f"{message}. They teach nothing, and are counted as out_of_range.")


def _with_built_in(corpus: Corpus, config: ElevationConfig, span: tuple[int, int]) -> Corpus:
    """They are drawn in proportion to their number, so a large data set is hardly diluted."""
    if not (count := config.built_in_views):
        return corpus
    log.info(f"Adding {counted(count, 'view')} of built-in objects, from {span[0]}° to {span[1]}°")
    extra = built_in_views(count, span, size=config.size * 3 // 2)
    weights = list(corpus.weights)
    if weights:
        own = sum(len(episode) for dataset in corpus.datasets for episode in dataset)
        weights.append(sum(weights) * count / own)
    return replace(corpus, datasets=[*corpus.datasets, extra], weights=weights)


def _announce(aside: Corpus | None) -> None:
    count = sum(map(len, aside.datasets)) if aside else 0
    if not count:
        log.warning(
            "No objects are set aside for calibration, so the intervals will be too narrow."
        )
        return
    remark = " With so few, the intervals are rough." * (count < _FEW_OBJECTS)
    log.info(f"Training objects set aside for calibration: {count:,}.{remark}")
