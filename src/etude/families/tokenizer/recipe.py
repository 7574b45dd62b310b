"""From a config and its data to a tokenizer's training job."""

from contextlib import suppress

from etude.data.episode import Dataset
from etude.data.split import Split
from etude.data.windows import images_of
from etude.engine.timeline import Timeline
from etude.errors import BadSampleError, ConfigError, DataError
from etude.families.family import Job, Origin
from etude.families.tokenizer import perceptual
from etude.families.tokenizer.config import TokenizerConfig
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.objective import PatchRecipe, TokenizerRecipe
from etude.families.tokenizer.spec import PatchNetworkConfig, TokenizerSpec


def check(config: TokenizerConfig, split: Split, origin: Origin) -> None:
    if config.decoder_only and config.init_partial:
        raise ConfigError("--decoder-only needs all of --init. Leave out --init-partial.")
    for dataset in split.datasets:
        if not dataset.cameras:
            raise DataError(
                f"{dataset.source} has no cameras, and this model learns from images. "
                "`etude inspect` lists what it holds."
            )
    # A run that has begun has these weights in its checkpoints.
    if not origin.checkpoint and (distance := perceptual.DISTANCES.get(config.perceptual.kind)):
        perceptual.load_weights(distance(), config.perceptual, config.init)


def job(config: TokenizerConfig, split: Split, origin: Origin) -> Job:
    init = origin.init.spec(TokenizerSpec) if origin.init else None
    spec = _spec(config, split.train.datasets[0], init)
    _check_suitability(config, spec)
    train = images_of(split.train, spec.image_size)
    by_patch = isinstance(spec.network, PatchNetworkConfig) and config.patches
    needs_images = spec.discriminator or config.perceptual.kind != "none"
    kind = PatchRecipe if by_patch and not needs_images else TokenizerRecipe
    return Job(
        kind(Tokenizer(spec), config, Timeline(config, len(train)).steps),
        train,
        images_of(split.val, spec.image_size) if split.val else None,
    )


def _spec(config: TokenizerConfig, dataset: Dataset, init: TokenizerSpec | None) -> TokenizerSpec:
    fixed = _fixed_size(config, init) if init else None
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
    size = fixed or size
    return TokenizerSpec(
        network=config.network,
        quantizer=config.quantizer,
        image_size=size,
        source_size=source_size or size,
        resizes=init.resizes if init and config.decoder_only else True,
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
    distances = {"--perceptual.kind": perceptual.DISTANCES.get(distance)}
    for flag, network in ({"--discriminator.layers": spec.discriminator} | distances).items():
        if network and side < network.smallest:
            raise ConfigError(
                f"With this {flag}, images need sides of {network.smallest} or more, not {side}. "
                "Change it, or raise --size or --crop."
            )


def _fixed_size(config: TokenizerConfig, init: TokenizerSpec) -> tuple[int, int] | None:
    """Tokens depend on the size, and so do the weights of a patch network."""
    if config.decoder_only and (config.network, config.quantizer) != (init.network, init.quantizer):
        raise ConfigError("--decoder-only allows no --network or --quantizer flags. Remove them.")
    if not config.decoder_only and not isinstance(init.network, PatchNetworkConfig):
        return None
    height, width = init.image_size
    if config.sides not in (init.image_size, (max(height, width),)):
        raise ConfigError(f"--init works at {height}×{width}, and has to. Leave out --size.")
    return init.image_size


def _frame_size(dataset: Dataset) -> tuple[int, int] | None:
    """The size of the first camera. Unrelated images have none in common."""
    if dataset.stills:
        return None
    for episode in dataset:
        with suppress(BadSampleError):
            _, height, width, _ = episode[dataset.cameras[0]].shape
            return height, width
    return None
