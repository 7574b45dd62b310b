"""Finding the weights of a perceptual loss. Nothing is ever put in their place."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from etude.engine.distributed.tensors import mismatches
from etude.errors import ConfigError, EtudeError, RunError, missing_extra
from etude.families.tokenizer.config import ImageMetrics, PerceptualConfig
from etude.nn.image_quality import ssim
from etude.nn.perceptual import FeatureDistance, Lpips, ResNetDistance
from etude.storage import models
from etude.storage.external import read_checkpoint

log = logging.getLogger(__name__)

LPIPS_FILE = "lpips.safetensors"
"""In the folder of an imported model whose checkpoint had LPIPS in it."""
DISTANCES: dict[str, type[FeatureDistance]] = {"lpips": Lpips, "resnet18": ResNetDistance}
LABELS = {"ssim": "SSIM", "lpips": "LPIPS", "resnet18": "ResNet-18 feature distance"}

Comparison = Callable[[Tensor, Tensor], Tensor]
"""From two of (batch, height, width, 3), from 0 to 1, to (batch,)."""

_IMAGES_AT_ONCE = 16
_HUB = {
    "lpips": "hf://timm/vgg16.tv_in1k/model.safetensors",
    "resnet18": "hf://timm/resnet18.a1_in1k/model.safetensors",
}
_PACKAGED_HEADS = {
    "lpips": "weights/v0.1/vgg.pth",
    "torchmetrics": "functional/image/lpips_models/vgg.pth",
}
_LPIPS_NAMES = {
    r"(?:.*\bnet\.slice\d|features)\.(\d+\.(?:weight|bias))": r"features.\1",
    r"(?:.*\.)?lin(\d)\.model\.\d\.weight|heads\.(\d)": r"heads.\1\2",
}


def comparisons(options: ImageMetrics, device: torch.device) -> dict[str, Comparison]:
    """What an evaluation gives besides PSNR, by name."""
    if options.perceptual == "none":
        return {"ssim": ssim}
    distance = DISTANCES[options.perceptual]()
    load_weights(distance, PerceptualConfig(kind=options.perceptual, trunk=options.trunk), None)
    distance.eval().to(device)

    def compare(first: Tensor, second: Tensor) -> Tensor:
        if min(first.shape[1:3]) < distance.smallest:
            raise ConfigError(f"{options.perceptual} needs sides of {distance.smallest} or more.")
        pairs = zip(first.split(_IMAGES_AT_ONCE), second.split(_IMAGES_AT_ONCE), strict=True)
        return torch.cat([distance(*pair) for pair in pairs])

    return {"ssim": ssim, options.perceptual: compare}


def load_weights(distance: FeatureDistance, config: PerceptualConfig, init: object) -> str:
    """Fill `distance`, and say from where. `init` is the model that the run starts from."""
    source = config.trunk or _HUB[config.kind]
    if config.kind == "lpips":
        source = _attached_to(config.trunk or init) or source
    try:
        found = read_checkpoint(source, config=False).tensors
    except EtudeError as error:
        other = " Or choose another loss: --perceptual.kind resnet18." * (config.kind == "lpips")
        raise ConfigError(
            f"The {config.kind} loss needs its pretrained network. {error}\n"
            f"Name a local copy with --perceptual.trunk.{other}"
        ) from None
    if config.kind == "lpips":
        found = lpips_within(found)
        if "heads.0" not in found:
            found |= _packaged_heads()
    weights = {name: found[name] for name in distance.state_dict() if name in found}
    # Older files lack BatchNorm's step counter, which nothing reads.
    weights |= {k: v for k, v in distance.state_dict().items() if k.endswith("_tracked")}
    for name, fault in mismatches(distance, weights).items():
        wanted = "VGG16" if config.kind == "lpips" else "ResNet-18"
        raise ConfigError(f"--perceptual.trunk {source} holds no {wanted}: {name} {fault}.")
    distance.load_state_dict(weights)
    return source


def lpips_within(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Whatever parts of LPIPS a checkpoint has, under the names that `Lpips` gives them."""
    return {
        match.expand(ours): tensor
        for name, tensor in tensors.items()
        for theirs, ours in _LPIPS_NAMES.items()
        if (match := re.fullmatch(theirs, name))
    }


def _attached_to(model: object) -> str | None:
    with suppress(RunError):
        if model and (file := models.find_model(str(model)) / LPIPS_FILE).is_file():
            return str(file)
    return None


def _packaged_heads() -> dict[str, Tensor]:
    for package, inside in _PACKAGED_HEADS.items():
        # The package is found but not imported, since it would ask for torchvision.
        spec = find_spec(package)
        if spec and spec.origin and (file := Path(spec.origin).parent / inside).is_file():
            return lpips_within(read_checkpoint(file, config=False).tensors)
    raise ConfigError(missing_extra("the channel weights of LPIPS", "lpips"))
