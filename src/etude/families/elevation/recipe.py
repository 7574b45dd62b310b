"""From a config and its data to an estimator's training job."""

import logging
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from etude.data.corpus import Corpus
from etude.data.problems import counted
from etude.data.split import Split
from etude.engine.devices import choose_device
from etude.engine.validation import spread
from etude.errors import BadSampleError, ConfigError, DataError, import_extra
from etude.families.elevation.config import UNTRAINED, ElevationConfig, ElevationSpec
from etude.families.elevation.examples import AllViews, Extractor, check_views, set_aside
from etude.families.elevation.model import ElevationModel
from etude.families.elevation.objective import ElevationRecipe
from etude.families.elevation.rendering.built_in import photo_views, plain_views
from etude.families.family import Job, Origin
from etude.nn.vision.config import Dinov2Config
from etude.nn.vision.dinov2 import checked_layers, fetch

log = logging.getLogger(__name__)

_TINY_BACKBONE = Dinov2Config(
    name=None, width=32, layers=2, attention_heads=2, registers=1, positions=6
)
_LABELS_SAMPLED = 4096
_FEW_OBJECTS = 5


def check(config: ElevationConfig, split: Split, origin: Origin) -> None:
    if origin.init:
        own, asked = origin.init.spec(ElevationSpec).backbone, config.backbone
        if (asked.name, asked.layers) != (own.name or UNTRAINED, own.layers):
            raise ConfigError(
                "--init brings its own backbone. Leave out --backbone.name and --backbone.layers, "
                "or add --init-partial."
            )
    for dataset in split.datasets:
        check_views(dataset)
    import_extra("transformers", "elevation")


def job(config: ElevationConfig, split: Split, origin: Origin) -> Job:
    model = _model(config, origin)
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
        shown=val or AllViews(own, model, extractor),
    )
    return Job(recipe, train, val)


def _model(config: ElevationConfig, origin: Origin) -> ElevationModel:
    backbone, weights = _backbone(config, origin)
    frozen = not config.backbone.fine_tune
    spec = ElevationSpec(
        backbone=backbone,
        head=config.head,
        size=config.size,
        trim=config.trim,
        frozen=frozen,
        finds=_learns_cues(config),
    )
    model = ElevationModel(spec)
    if weights:
        model.backbone.load_state_dict(weights)
    return model


def _learns_cues(config: ElevationConfig) -> bool:
    has_cues = config.built_in_views > 0 and config.built_in_style == "photo"
    return has_cues and config.head.kind == "patches" and not config.backbone.fine_tune


def _backbone(config: ElevationConfig, origin: Origin) -> tuple[Dinov2Config, dict[str, Tensor]]:
    """A run that has begun, or that starts from a model, needs no download."""
    if stored := origin.checkpoint or origin.init:
        all_weights = stored.weights().items()
        weights = {
            k.removeprefix("backbone."): v for k, v in all_weights if k.startswith("backbone.")
        }
        return stored.spec(ElevationSpec).backbone, weights
    if config.backbone.name == UNTRAINED:
        layers = checked_layers(config.backbone.layers, _TINY_BACKBONE.layers)
        return replace(_TINY_BACKBONE, layers=layers), {}
    shape, weights = fetch(config.backbone.name, config.backbone.layers)
    return Dinov2Config(**shape), weights


def _some_labels(views: AllViews) -> np.ndarray:
    """Evenly spread. Of remote data only the start, since each row group is a download."""
    is_remote = any(getattr(part.dataset, "remote", False) for part in views.parts)
    count, labels, fault = len(views), [], ""
    for index in spread(min(count, _LABELS_SAMPLED) if is_remote else count, _LABELS_SAMPLED):
        part, position = views.find(index)
        try:
            labels.append(part.elevation(position))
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
    if config.built_in_style == "plain":
        extra = plain_views(count, span, config.size)
    else:
        extra = photo_views(count, span, config.size, misfit=_learns_cues(config))
    weights = list(corpus.weights)
    if weights:
        own = sum(len(episode) for dataset in corpus.datasets for episode in dataset)
        weights.append(sum(weights) * count / own)
    return replace(corpus, datasets=[*corpus.datasets, extra], weights=weights)


def _announce(aside: Corpus | None) -> None:
    count = sum(map(len, aside.datasets)) if aside else 0
    if not count:
        log.info("No objects are set aside for calibration, so intervals span the whole range.")
        return
    remark = " With so few, the intervals are rough." * (count < _FEW_OBJECTS)
    log.info(f"Training objects set aside for calibration: {count:,}.{remark}")
