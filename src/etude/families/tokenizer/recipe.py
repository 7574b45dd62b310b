"""From a config and its data to a tokenizer's training job."""

import logging
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from etude.data.episode import Dataset
from etude.data.split import Split
from etude.data.windows import pictures_of
from etude.engine.checkpoints.run_folder import CHECKPOINTS
from etude.engine.timeline import Timeline
from etude.errors import BadSampleError, ConfigError, DataError
from etude.families.family import Job
from etude.families.tokenizer import fine_tuning, perceptual
from etude.families.tokenizer.config import STAGES, TokenizerConfig
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.objective import PatchRecipe, TokenizerRecipe
from etude.families.tokenizer.spec import PatchNetworkConfig, TokenizerSpec

log = logging.getLogger(__name__)

settle = fine_tuning.settle


def check(config: TokenizerConfig, split: Split) -> None:
    for dataset in (*split.train.datasets, *(split.val.datasets if split.val else ())):
        if not dataset.cameras:
            raise DataError(
                f"{dataset.source} has no cameras, and this model learns from images. "
                "`etude inspect` lists what it holds."
            )
    # A run that has begun has these weights in its checkpoints.
    begun = config.resume_from or (Path(config.out) / CHECKPOINTS).exists()
    if not begun and (distance := perceptual.DISTANCES.get(config.perceptual.kind)):
        perceptual.load_weights(distance(), config.perceptual, config.init)


def job(config: TokenizerConfig, split: Split, parent: None) -> Job:
    spec = _spec(config, split.train.datasets[0])
    _check_suitability(config, spec)
    _warn_of_idle_flags(config)
    train = pictures_of(split.train, spec.image_size)
    by_patch = isinstance(spec.network, PatchNetworkConfig) and config.patches
    needs_images = spec.discriminator or config.perceptual.kind != "none"
    kind = PatchRecipe if by_patch and not needs_images else TokenizerRecipe
    return Job(
        kind(Tokenizer(spec), config, Timeline(config, len(train)).steps),
        train,
        pictures_of(split.val, spec.image_size) if split.val else None,
    )


def _spec(config: TokenizerConfig, dataset: Dataset) -> TokenizerSpec:
    # Not checked with the other flags, since --init may bring another stride.
    stride = config.network.stride
    multiple = f"a multiple of the stride, {stride}"
    config.require("size", all(side % stride == 0 for side in config.sides), multiple)
    config.require("crop", (config.crop or 0) % stride == 0, multiple)
    size, source_size = (config.sides[0], config.sides[-1]), _frame_size(dataset)
    if len(config.sides) == 1 and source_size:
        scale = max(size) / max(source_size)
        height, width = (max(1, round(side * scale / stride)) * stride for side in source_size)
        size = (height, width)
    kept = fine_tuning.starting_spec(config) if config.decoder_only else None
    return TokenizerSpec(
        network=config.network,
        quantizer=config.quantizer,
        image_size=size,
        source_size=source_size or size,
        resizes=kept.resizes if kept else True,
        discriminator=config.discriminator if config.adversarial.weight else None,
    )


def _check_suitability(config: TokenizerConfig, spec: TokenizerSpec) -> None:
    if config.decoder_only and config.init is None:
        raise ConfigError(
            "--decoder-only keeps the tokens of a trained model. Name it with --init."
        )
    if config.crop and isinstance(spec.network, PatchNetworkConfig):
        raise ConfigError("The patch network learns what lies where, so it cannot take --crop.")
    if config.move_scene and getattr(spec.network, "positions", False):
        raise ConfigError("--move-scene needs --network.no-positions. Add that, or make it 0.")
    height, width = spec.image_size
    if config.crop and config.crop > min(height, width):
        raise ConfigError(f"--crop {config.crop} does not fit in {height}×{width}. Lower it.")
    side, distance = config.crop or min(height, width), config.perceptual.kind
    judges = {"--discriminator.layers": spec.discriminator}
    for flag, judge in (judges | {"--perceptual.kind": perceptual.DISTANCES.get(distance)}).items():
        if judge and side < judge.smallest:
            raise ConfigError(
                f"With this {flag}, images need sides of {judge.smallest} or more, not {side}. "
                "Change it, or raise --size or --crop."
            )


def _warn_of_idle_flags(config: TokenizerConfig) -> None:
    preset, is_vq = STAGES[config.preset], config.quantizer.method == "vq"
    by_patch = not config.adversarial.weight and config.perceptual.kind == "none"
    conditions = {
        "quantizer.codes": (is_vq or config.init, "--quantizer.method vq"),
        "quantizer.levels": (not is_vq or config.init, "--quantizer.method fsq"),
        "codebook": (is_vq, "--quantizer.method vq"),
        "adversarial.start": (config.adversarial.weight, "--adversarial.weight"),
        "perceptual.weight": (config.perceptual.kind != "none", "--perceptual.kind"),
        "move_scene": (by_patch and config.patches, "--patches, and a pixel loss alone"),
    }
    for name, (applies, needed) in conditions.items():
        if not applies and attrgetter(name)(config) != attrgetter(name)(preset):
            log.warning(f"--{name.replace('_', '-')} does nothing here. It needs {needed}.")


def _frame_size(dataset: Dataset) -> tuple[int, int] | None:
    """The size of the first camera. Unrelated pictures have none in common."""
    if dataset.stills:
        return None
    for episode in dataset:
        with suppress(BadSampleError):
            _, height, width, _ = episode[dataset.cameras[0]].shape
            return height, width
    return None
