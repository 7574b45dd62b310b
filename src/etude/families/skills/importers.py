"""QueST's autoencoder, alone or from the checkpoint of a whole policy."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import Tensor

from etude.engine.distributed.tensors import load_exactly
from etude.errors import RunError
from etude.families.model import Model
from etude.families.skills.config import ChunkSpec, NetworkConfig, QuantizerConfig, SkillsSpec
from etude.families.skills.model import Skills
from etude.storage.external import ExternalCheckpoint, count_of
from etude.storage.settings import Settings

M = TypeVar("M", bound=Model)

_LEVELS = {
    16: (5, 3),
    64: (8, 8),
    256: (8, 6, 5),
    512: (8, 8, 8),
    1000: (8, 8, 8),  # Its training code does take 1,000 for 512.
    1024: (8, 5, 5, 5),
    2048: (8, 8, 6, 5),
    4096: (7, 5, 5, 5, 5),
}
"""FSQ's levels, by the nominal `codebook_size`."""
LAYER_NAMES = {
    r"self_attn\.in_proj_(weight|bias)": r"attention.query_key_value.\1",
    r"self_attn\.out_proj": "attention.output",
    r"linear1": "feed_forward.0",
    r"linear2": "feed_forward.2",
    r"norm1": "attention_norm",
    r"norm2": "feed_forward_norm",
}
"""From the layers of torch.nn's transformer to ours."""
_NAMES = {
    r"action_proj": "embed",
    r"action_head": "to_actions",
    r"vq\.project_in": "to_latents",
    r"vq\.project_out": "from_codes",
    r"conv_block\.blocks\.(\d+)\.block\.0": r"convolutions.\1",
    r"conv_block\.blocks\.(\d+)\.block\.2": r"convolutions.\1.norm",
    r"(decoder\.layers\.\d+)\.norm2": r"\1.cross_attention_norm",
    r"norm3": "feed_forward_norm",
    r"multihead_attn\.out_proj": "cross_attention.output",
    r"(encoder|decoder)\.layers": r"\1",
    **LAYER_NAMES,
}


def recognises(checkpoint: ExternalCheckpoint) -> bool:
    return "action_proj.weight" in _autoencoder(checkpoint)


def convert(checkpoint: ExternalCheckpoint, options: Settings) -> Skills:
    theirs = _autoencoder(checkpoint)
    with explained(checkpoint):
        model = Skills(_spec(checkpoint, theirs))
    weights = {}
    for name, tensor in renamed(theirs, _NAMES).items():
        layer, packed, part = name.partition("multihead_attn.in_proj_")
        if packed:
            query, key_value = tensor.tensor_split([len(tensor) // 3])
            weights[f"network.{layer}cross_attention.query.{part}"] = query
            weights[f"network.{layer}cross_attention.key_value.{part}"] = key_value
        else:
            weights[f"network.{name}"] = tensor
    # Its actions come from −1 to 1 as they are, which an unfitted scale leaves alone.
    return filled(model, weights | model.scale.state_dict(prefix="scale."), checkpoint)


def setting(checkpoint: ExternalCheckpoint, name: str, default: Any) -> Any:
    """The least deep value of that name in the checkpoint's configuration."""
    level: list[Any] = [checkpoint.config, checkpoint.embedded.get("config")]
    for _ in range(6):
        level = [each for each in level if isinstance(each, Mapping)][:1000]
        for each in level:
            if each.get(name) is not None:
                return each[name]
        level = [value for each in level for value in each.values()]
    return default


def renamed(theirs: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in theirs.items():
        if not name.endswith(("inv_freq", "cached_penc")):
            for pattern, replacement in names.items():
                name = re.sub(rf"\b{pattern}\b", replacement, name)
            weights[name] = tensor
    return weights


def filled(model: M, weights: Mapping[str, Tensor], checkpoint: ExternalCheckpoint) -> M:
    load_exactly(model, weights, f"{checkpoint.path} is a variant of QueST that etude lacks")
    return model.eval().requires_grad_(False)


@contextmanager
def explained(checkpoint: ExternalCheckpoint) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise RunError(f"{checkpoint.path} is an incomplete QueST model: no {error}.") from None
    except (TypeError, ValueError) as error:
        raise RunError(f"{checkpoint.path} has a malformed shape or setting: {error}.") from None


def _autoencoder(checkpoint: ExternalCheckpoint) -> Mapping[str, Tensor]:
    return checkpoint.under("autoencoder.") or checkpoint.tensors


def _spec(checkpoint: ExternalCheckpoint, theirs: Mapping[str, Tensor]) -> SkillsSpec:
    heads = setting(checkpoint, "encoder_heads", 4)
    causal = {"use_causal_encoder": True, "use_causal_decoder": True}
    for name, value in {"vq_type": "fsq", "decoder_heads": heads, **causal}.items():
        if (found := setting(checkpoint, name, value)) != value:
            raise RunError(f"{checkpoint.path} has {name} {found}. etude imports only {value}.")
    width, actions = theirs["action_proj.weight"].shape
    length = setting(checkpoint, "skill_block_size", 32)
    is_halved = theirs["conv_block.blocks.0.block.0.conv.weight"].shape[2] == 5
    factor = 2 ** (count_of(theirs, "conv_block.blocks.") - 1) if is_halved else 1
    network = NetworkConfig(
        architecture="transformer",
        tokens=length // factor,
        width=width,
        encoder_layers=count_of(theirs, "encoder.layers."),
        decoder_layers=count_of(theirs, "decoder.layers."),
        dropout=setting(checkpoint, "attn_pdrop", 0.1),
        attention_heads=heads,
    )
    codes = setting(checkpoint, "codebook_size", 1024)
    levels = setting(checkpoint, "fsq_level", _LEVELS.get(codes))
    return SkillsSpec(
        chunk=ChunkSpec(length=length, width=actions, scaling="range"),
        network=network,
        quantizer=QuantizerConfig(levels=tuple(levels)),
    )
