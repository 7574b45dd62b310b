"""The checkpoints of DiffSplat's ElevEst, with or without their backbone."""

import logging
import math
import re
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from etude.engine.distributed.tensors import load_exactly
from etude.errors import ConfigError, RunError
from etude.families.elevation.config import PATCH, ElevationImport, ElevationSpec, HeadConfig
from etude.families.elevation.model import ElevationModel
from etude.nn.vision.config import Dinov2Config
from etude.nn.vision.dinov2 import fetch
from etude.storage.external import ExternalCheckpoint

log = logging.getLogger(__name__)

_SIZE = 224
_HEAD_WIDTH = 64
_USUAL_ELEVATION = 11.25
"""The median of G-Objaverse's views, if 24 are spread evenly over 5° to 30° and 12 lie below."""
_NAMES = {
    r"^(cls_token|register_tokens|mask_token)$": r"embeddings.\1",
    r"^pos_embed$": "embeddings.position_embeddings",
    r"^patch_embed\.proj\.": "embeddings.patch_embeddings.projection.",
    r"^norm\.": "layernorm.",
    r"^blocks\.": "encoder.layer.",
    r"\.attn\.proj\.": ".attention.o_proj.",
    r"\.ls(\d)\.gamma$": r".layer_scale\1.lambda1",
}


def recognises(checkpoint: ExternalCheckpoint) -> bool:
    return {"lower_bounds", "cls_head.0.weight", "offset_head.0.weight"} <= {*checkpoint.tensors}


def convert(checkpoint: ExternalCheckpoint, options: ElevationImport) -> ElevationModel:
    head, own = _head_of(checkpoint), checkpoint.under("backbone.")
    if own and options.backbone:
        raise ConfigError(f"{checkpoint.path} holds its own backbone. Leave out --backbone.")
    try:
        backbone, weights = _own(checkpoint, options) if own else _named(checkpoint, options)
    except (KeyError, IndexError, ValueError, RuntimeError) as error:
        raise RunError(f"{checkpoint.path} holds no whole DINOv2 ({error!r:.80}).") from None
    if not backbone.registers:
        backbone, weights = _with_original_positions(backbone, weights)

    spec = ElevationSpec(backbone=backbone, head=head, size=_SIZE, trim=False, frozen=not own)
    model = ElevationModel(spec)
    model.calibration.typical.fill_(_USUAL_ELEVATION)
    state = {f"backbone.{name}": value for name, value in weights.items()}
    for theirs, ours in {"cls_head.": "head.output.", "offset_head.": "head.offset."}.items():
        state |= {ours + name: value for name, value in checkpoint.under(theirs).items()}
    state |= model.calibration.state_dict(prefix="calibration.")
    load_exactly(model, state, f"{checkpoint.path} is not laid out as ElevEst is")
    log.info(
        f"It answers from {head.range[0]:g}° to {head.range[1]:g}°, now positive above the object. "
        "Its intervals are not calibrated."
    )
    return model


def _head_of(checkpoint: ExternalCheckpoint) -> HeadConfig:
    """The reference's angles are negative above the object, so its first bin is our highest."""
    bounds = checkpoint.tensors["lower_bounds"].flatten().tolist()
    width = (bounds[-1] - bounds[0]) / (len(bounds) - 1) if len(bounds) > 1 else 0
    if not (width > 0 and bounds[0] >= -90 and bounds[-1] + width <= 90.01):
        raise RunError(f"The lower_bounds in {checkpoint.path} are not rising angles in degrees.")
    span = (max(-bounds[-1] - width, -90), -bounds[0])
    return HeadConfig(kind="reference", bins=len(bounds), range=span)


def _own(
    checkpoint: ExternalCheckpoint, options: ElevationImport
) -> tuple[Dinov2Config, dict[str, Tensor]]:
    theirs, weights = checkpoint.under("backbone."), {}
    width = theirs["cls_token"].shape[-1]
    for name, value in ({"mask_token": torch.zeros(1, width)} | theirs).items():
        for pattern, replacement in _NAMES.items():
            name = re.sub(pattern, replacement, name)
        if ".attn.qkv." in name:
            for letter, part in zip("qkv", value.chunk(3), strict=True):
                weights[name.replace("attn.qkv", f"attention.{letter}_proj")] = part
        else:
            weights[name] = value
    spec = Dinov2Config(
        name=None,
        width=width,
        layers=sum(name.endswith("attn.qkv.weight") for name in theirs),
        attention_heads=_attention_heads(checkpoint, options, width),
        registers=theirs["register_tokens"].shape[1] if "register_tokens" in theirs else 0,
        positions=math.isqrt(theirs["pos_embed"].shape[1] - 1),
        expansion=len(theirs["blocks.0.mlp.fc1.weight"]) // width,
    )
    return spec, {f"dinov2.{name}": value for name, value in weights.items()}


def _attention_heads(checkpoint: ExternalCheckpoint, options: ElevationImport, width: int) -> int:
    """Weights do not show it, but in every published DINOv2 a head is 64 wide."""
    settings = checkpoint.config.get("backbone")
    stated = options.heads or (settings.get("num_heads") if isinstance(settings, dict) else None)
    heads = stated or (0 if width % _HEAD_WIDTH else width // _HEAD_WIDTH)
    if not isinstance(heads, int) or heads < 1 or width % heads:
        raise ConfigError(
            f"Give the number of attention heads in {checkpoint.path} with --heads. It must "
            f"divide the width, {width}."
        )
    return heads


def _named(
    checkpoint: ExternalCheckpoint, options: ElevationImport
) -> tuple[Dinov2Config, dict[str, Tensor]]:
    width = checkpoint.tensors["cls_head.0.weight"].shape[-1]
    size = {384: "small", 768: "base", 1024: "large"}.get(width, "base")
    remedy = f"the one that they were trained on: --backbone facebook/dinov2-with-registers-{size}"
    if not options.backbone:
        raise ConfigError(f"{checkpoint.path} holds heads without a backbone. Name {remedy}")
    shape, weights = fetch(options.backbone, None)
    if (spec := Dinov2Config(**shape)).width != width:
        raise ConfigError(
            f"The heads read {width} features, but {options.backbone} gives {spec.width}. "
            f"Name {remedy}"
        )
    return spec, weights


def _with_original_positions(
    spec: Dinov2Config, weights: dict[str, Tensor]
) -> tuple[Dinov2Config, dict[str, Tensor]]:
    """Resize the position table once and for all, as DINOv2's own code does without registers.

    That adds 0.1 to the side, which transformers does not.
    """
    name, side = "dinov2.embeddings.position_embeddings", _SIZE // PATCH
    if spec.positions == side:
        return spec, weights
    first, grid = weights[name].float().tensor_split([1], dim=1)
    grid = grid.unflatten(1, (spec.positions, -1)).movedim(-1, 1)
    grid = F.interpolate(grid, scale_factor=(side + 0.1) / spec.positions, mode="bicubic")
    table = torch.cat([first, grid.movedim(1, -1).flatten(1, 2)], dim=1)
    return replace(spec, positions=side), weights | {name: table}
