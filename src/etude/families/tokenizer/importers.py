"""VQGANs from taming-transformers, MUSE, diffusers and IRIS.

The weights decide the architecture. A configuration adds only what they cannot show.
"""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from etude.engine.distributed.tensors import mismatches
from etude.errors import ConfigError, RunError
from etude.families.tokenizer.config import TokenizerImport
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.perceptual import LPIPS_FILE, lpips_within
from etude.families.tokenizer.spec import (
    ConvNetworkConfig,
    DiscriminatorConfig,
    QuantizerConfig,
    TokenizerSpec,
)
from etude.storage.external import ExternalCheckpoint, count_of

log = logging.getLogger(__name__)

_PREFIXES = ("", "tokenizer.", "vqvae.", "first_stage_model.")
_FIRST_WEIGHT = "encoder.conv_in.weight"
_LOSSES = ("loss.perceptual_loss.", "lpips.")
_SECTIONS = ("model", "params", "ddconfig", "tokenizer", "encoder_decoder", "encoder", "config")
_CODEBOOK = "quantizer.codebook.weight"
_OTHER_NETWORKS = {
    r"quantize\.(embed|proj)\.": "a Gumbel VQGAN",
    r".*\.conv_y\.": "a MoVQ, whose decoder has spatial norms",
}
_FROM_DIFFUSERS = {
    r"conv_norm_out": "norm_out",
    r"mid_block\.resnets\.0": "mid.block_1",
    r"mid_block\.resnets\.1": "mid.block_2",
    r"mid_block\.attentions\.0": "mid.attn_1",
    r"(down|up)_blocks": r"\1",
    r"(down|up)samplers\.0": r"\1sample",
    r"resnets": "block",
    r"attentions": "attn",
    r"conv_shortcut": "nin_shortcut",
    r"group_norm": "norm",
    r"to_q|query": "q",
    r"to_k|key": "k",
    r"to_v|value": "v",
    r"to_out\.0|proj_attn": "proj_out",
}
_TO_OURS = {
    r"pre_quant_conv": "quant_conv",
    r"^(encoder|decoder|quant_conv|post_quant_conv)": r"network.\1",
    r"^(quantize\.)?embedding": "quantizer.codebook",
    r"^loss\.discriminator": "discriminator",
}


@dataclass(frozen=True)
class _Origin:
    """What a code base does that its weights do not show."""

    name: str
    pixel_range: Literal["unit", "signed"]
    resolution: int
    groups: int = 32


def recognises(checkpoint: ExternalCheckpoint) -> bool:
    return any(prefix + _FIRST_WEIGHT in checkpoint.tensors for prefix in _PREFIXES)


def convert(checkpoint: ExternalCheckpoint, options: TokenizerImport) -> Tokenizer:
    """The tokenizer in a checkpoint, which may also hold a whole agent or pipeline."""
    prefix = next((p for p in _PREFIXES if p + _FIRST_WEIGHT in checkpoint.tensors), "")
    theirs = checkpoint.under(prefix)
    weights = _renamed(theirs)
    try:
        _refuse_other_networks(theirs, weights)
        origin = _origin(theirs, _settings(checkpoint.config))
        if origin.name == "MUSE" and "network.encoder.down.0.block.1.conv1.weight" not in weights:
            # With one block to a level, MUSE never runs the attention in its encoder's levels.
            weights = {k: v for k, v in weights.items() if not re.search(r"down\.\d+\.attn", k)}
        model = Tokenizer(_spec(weights, origin, options))
    except KeyError as error:
        raise RunError(f"{checkpoint.path} is an incomplete VQGAN: it lacks {error}.") from None
    except (ConfigError, IndexError, ValueError) as error:
        raise RunError(f"{checkpoint.path} cannot be imported: {error}") from None

    weights["mean_image"] = model.mean_image
    if faults := mismatches(model, weights):
        lines = [f"  {name} {fault}" for name, fault in list(faults.items())[:5]]
        listed = "\n".join(lines).replace("is not in the model being trained", "is unexplained")
        raise RunError(f"{checkpoint.path} is a variant of VQGAN that etude lacks:\n{listed}")
    model.load_state_dict(weights)
    _announce(model, origin)
    return model.eval().requires_grad_(False)


def attachments(checkpoint: ExternalCheckpoint) -> dict[str, dict[str, Tensor]]:
    """LPIPS, if it came along, so that fine-tuning need not fetch it."""
    lpips = lpips_within(checkpoint.tensors)
    return {LPIPS_FILE: lpips} if "features.0.weight" in lpips else {}


def _renamed(theirs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    top = count_of(theirs, "decoder.up_blocks.") - 1
    weights = {}
    for name, tensor in theirs.items():
        if name.startswith(_LOSSES):
            continue
        # diffusers numbers the decoder's levels in the order that they run.
        name = re.sub(r"(?<=up_blocks\.)\d+", lambda level: str(top - int(level[0])), name)
        for pattern, replacement in (_FROM_DIFFUSERS | _TO_OURS).items():
            name = re.sub(rf"\b(?:{pattern})\b", replacement, name)
        is_attention = ".attn" in name and tensor.ndim == 4
        weights[name] = tensor.flatten(1) if is_attention else tensor
    return weights


def _refuse_other_networks(theirs: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> None:
    others = [
        what for key, what in _OTHER_NETWORKS.items() if any(re.match(key, n) for n in theirs)
    ]
    if _CODEBOOK not in weights:
        others.append("an autoencoder with no codebook, such as a KL one")
    elif "network.quant_conv.weight" not in weights:
        others.append("MaskGIT's VQGAN")
    if theirs[_FIRST_WEIGHT].shape[1] != 3:
        others.append("a model of images that are not RGB")
    if others:
        raise ConfigError(f"it is {others[0]}, which is another network than etude's VQGAN.")


def _settings(config: Any) -> dict[str, Any]:
    """All the values in a configuration, however it nests them. The outermost wins."""
    if not isinstance(config, dict):
        return {}
    values: dict[str, Any] = {}
    for section in _SECTIONS:
        values |= _settings(config.get(section))
    return values | config


def _origin(theirs: Mapping[str, Tensor], settings: Mapping[str, Any]) -> _Origin:
    def number(key: str, default: int) -> int:
        value = settings.get(key, default)
        if not isinstance(value, int) or value < 1:
            raise ConfigError(f"its configuration has {key}: {value!r:.40}. Make that a count.")
        return value

    if "pre_quant_conv.weight" in theirs:
        is_atari = count_of(theirs, "encoder.down.") <= 5
        return _Origin("IRIS", "signed", number("resolution", 64 if is_atari else 256))
    if "encoder.conv_norm_out.weight" in theirs:
        if (activation := settings.get("act_fn", "silu")) not in ("silu", "swish"):
            raise ConfigError(f"its activation is {activation!r:.40}, and etude has only SiLU.")
        if not {"norm_num_groups", "block_out_channels"} & settings.keys():
            raise ConfigError("its weights omit norm_num_groups. Name its config.json: --config.")
        # Nothing records the range. aMUSEd has MUSE's, and shares its lack of middle attention.
        attends = any(".mid_block.attentions." in name for name in theirs)
        # `sample_size` is often left at a default that suits only a shallow network.
        size = number("sample_size", 256)
        stride = 2 ** (count_of(theirs, "encoder.down_blocks.") - 1)
        size = size if size > 2 * stride else 256
        groups = number("norm_num_groups", 32)
        return _Origin("diffusers", "signed" if attends else "unit", size, groups)
    attends = "encoder.mid.attn_1.q.weight" in theirs
    if "hidden_channels" in settings or not (attends or "ch_mult" in settings):
        return _Origin("MUSE", "unit", number("resolution", 256))
    return _Origin("taming-transformers", "signed", number("resolution", 256))


def _spec(
    weights: Mapping[str, Tensor], origin: _Origin, options: TokenizerImport
) -> TokenizerSpec:
    def width(name: str) -> int:
        return weights[f"network.{name}.weight"].shape[0]

    def attending(side: str) -> tuple[int, ...]:
        return tuple(n for n in levels if f"network.{side}.{n}.attn.0.q.weight" in weights)

    levels = range(count_of(weights, "network.encoder.down."))
    network = ConvNetworkConfig(
        widths=tuple(width(f"encoder.down.{level}.block.0.conv1") for level in levels),
        stem=width("encoder.conv_in"),
        blocks=count_of(weights, "network.encoder.down.0.block."),
        encoder_attention=attending("encoder.down"),
        decoder_attention=attending("decoder.up"),
        middle_attention="network.encoder.mid.attn_1.q.weight" in weights,
        latent_channels=width("encoder.conv_out"),
        groups=origin.groups,
        resample_conv="network.encoder.down.0.downsample.conv.weight" in weights,
        pixel_range=options.pixel_range or origin.pixel_range,
    )
    codes, channels = weights[_CODEBOOK].shape
    side = -(-origin.resolution // network.stride) * network.stride
    return TokenizerSpec(
        network=network,
        quantizer=QuantizerConfig(method="vq", codes=codes, channels=channels, normalize=False),
        image_size=options.size or (side, side),
        source_size=options.size or (side, side),
        resizes=False,
        discriminator=_discriminator(weights),
    )


def _discriminator(weights: Mapping[str, Tensor]) -> DiscriminatorConfig | None:
    kernels = [v for k, v in weights.items() if k.startswith("discriminator.") and v.ndim == 4]
    if not kernels:
        return None
    width = len(weights["discriminator.main.0.weight"])
    return DiscriminatorConfig(width=width, layers=len(kernels) - 2)


def _announce(model: Tokenizer, origin: _Origin) -> None:
    network, (height, width) = model.spec.network, model.spec.image_size
    assert isinstance(network, ConvNetworkConfig)
    pixels = "0 to 1" if network.pixel_range == "unit" else "−1 to 1"
    log.info(
        f"A VQGAN from {origin.name}{', with its discriminator' * bool(model.discriminator)}: "
        f"{model.vocabulary:,} codes, stride {network.stride}. It takes data sets at "
        f"{height}×{width} (--size), and pixels from {pixels} (--pixel-range)."
    )
