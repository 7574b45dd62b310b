"""IRIS's checkpoints: whole agents, and world models saved alone."""

import logging
import math
import re
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from etude.engine.distributed.tensors import load_exactly
from etude.errors import ConfigError, RunError
from etude.families.tokenizer import importers as tokenizers
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.spec import TokenizerSpec
from etude.families.world.config import ActionSpace, Head, WorldImport, WorldSpec
from etude.families.world.dynamics.config import AutoregressiveConfig
from etude.families.world.model import WorldModel
from etude.storage.external import ExternalCheckpoint, count_of
from etude.storage.models import StoredModel

log = logging.getLogger(__name__)

_ACTIONS, _TOKENS = (f"embedder.embedding_tables.{number}.weight" for number in (0, 1))
_HEADS: dict[Head, str] = {"reward_sign": "head_rewards", "end": "head_ends"}
_DEFAULT_ATTENTION_HEADS = 4
_TO_OURS = {
    r"pos_emb": "network.position",
    r"embedder\.embedding_tables\.0": "network.actions.embed",
    r"embedder\.embedding_tables\.1": "network.embed_token",
    r"transformer\.ln_f": "network.transformer.norm",
    r"transformer\.blocks": "network.transformer.layers",
    r"ln1": "attention_norm",
    r"ln2": "feed_forward_norm",
    r"mlp": "feed_forward",
    r"attn\.proj": "attention.output",
    r"attn\.query": "attention.query_key_value",
    r"head_observations\.head_module": "network.head",
    **{rf"{theirs}\.head_module": f"heads.networks.{ours}" for ours, theirs in _HEADS.items()},
}


def recognises(checkpoint: ExternalCheckpoint) -> bool:
    return _TOKENS in _world_model(checkpoint)


def convert(checkpoint: ExternalCheckpoint, options: WorldImport) -> WorldModel:
    theirs = _world_model(checkpoint)
    try:
        tokens, context = _layout(checkpoint, theirs)
        tokenizer = _tokenizer(checkpoint, options, tokens)
        _check_match(checkpoint, tokenizer, tokens, len(theirs[_TOKENS]))
        model = WorldModel(_spec(theirs, tokenizer, context, options.heads))
        weights = _renamed(theirs)
    except KeyError as error:
        raise RunError(f"{checkpoint.path} is an incomplete world model: no {error}.") from None
    weights |= {f"tokenizer.{name}": value for name, value in tokenizer.state_dict().items()}
    load_exactly(model, weights, f"{checkpoint.path} is a variant of IRIS that etude lacks")
    if options.heads is None:
        log.info(
            f"Weights do not show the number of attention heads. Taking {_DEFAULT_ATTENTION_HEADS},"
            " as IRIS has; --heads changes it."
        )
    return model.eval().requires_grad_(False)


def _world_model(checkpoint: ExternalCheckpoint) -> Mapping[str, Tensor]:
    return checkpoint.under("world_model.") or checkpoint.tensors


def _layout(checkpoint: ExternalCheckpoint, theirs: Mapping[str, Tensor]) -> tuple[int, int]:
    """Tokens in a frame, and frames in the context."""
    mask = theirs.get("transformer.blocks.0.attn.mask")
    if mask is not None and mask.triu(1).any():
        raise RunError(
            f"{checkpoint.path} was trained with block_causal attention, in which a token sees "
            "the ones that it is to predict. It cannot imagine; train it with causal attention."
        )
    # The head reads every position but one of each block.
    positions = len(theirs["pos_emb.weight"])
    context = positions - len(theirs["head_observations.indices"])
    if context < 2 or positions % context:
        raise RunError(f"{checkpoint.path} does not lay out frames and actions as IRIS does.")
    return positions // context - 1, context


def _imported(path: str) -> Tokenizer:
    """A world model's own will do."""
    stored = StoredModel.find(path)
    if stored.kind not in ("tokenizer", "world"):
        raise ConfigError(f"--tokenizer {path} is a {stored.kind} model, and holds no tokenizer.")
    is_world = stored.kind == "world"
    model = (
        WorldModel(stored.spec(WorldSpec)) if is_world else Tokenizer(stored.spec(TokenizerSpec))
    )
    model.load_state_dict(stored.weights())
    if (tokenizer := model.tokenizer if isinstance(model, WorldModel) else model) is None:
        raise ConfigError(f"--tokenizer {path} is a world model without a tokenizer.")
    return tokenizer


def _tokenizer(checkpoint: ExternalCheckpoint, options: WorldImport, tokens: int) -> Tokenizer:
    given = _imported(options.tokenizer) if options.tokenizer else None
    if not tokenizers.recognises(checkpoint):
        if given is None:
            raise ConfigError(
                f"{checkpoint.path} holds a world model without its tokenizer. Import that first, "
                "and name it with --tokenizer."
            )
        return given

    own = tokenizers.convert(checkpoint, options)
    if options.size is None and math.prod(own.grid) != tokens:
        # A convolutional network takes any size, so only the world model knows which it was.
        side = math.isqrt(tokens) * own.spec.network.stride
        own = tokenizers.convert(checkpoint, replace(options, size=(side, side)))
    if given is not None and given.fingerprint != own.fingerprint:
        raise ConfigError(
            f"--tokenizer is not the one in {checkpoint.path}, whose tokens mean other things. "
            "Leave it out."
        )
    return own if given is None else given


def _check_match(
    checkpoint: ExternalCheckpoint, tokenizer: Tokenizer, tokens: int, vocabulary: int
) -> None:
    if tokenizer.vocabulary != vocabulary:
        raise ConfigError(
            f"{checkpoint.path} predicts one of {vocabulary:,} codes, but the tokenizer has "
            f"{tokenizer.vocabulary:,}. Give the --tokenizer that it was trained with."
        )
    if math.prod(tokenizer.grid) != tokens:
        height, width = tokenizer.spec.image_size
        side = math.isqrt(tokens) * tokenizer.spec.network.stride
        raise ConfigError(
            f"{checkpoint.path} takes {tokens} tokens a frame, but the tokenizer makes "
            f"{math.prod(tokenizer.grid)} of its {height}×{width} images. If it is the right one, "
            f"import it at the size of the world model's frames, such as --size {side} {side}."
        )


def _spec(
    theirs: Mapping[str, Tensor], tokenizer: Tokenizer, context: int, heads: int | None
) -> WorldSpec:
    network = AutoregressiveConfig(
        width=theirs[_TOKENS].shape[1],
        layers=count_of(theirs, "transformer.blocks."),
        attention_heads=_DEFAULT_ATTENTION_HEADS if heads is None else heads,
        context=context,
    )
    return WorldSpec(
        tokenizer=tokenizer.spec,
        network=network,
        actions=ActionSpace(discrete=True, size=len(theirs[_ACTIONS])),
        cameras=("image",),
        heads=tuple(ours for ours, key in _HEADS.items() if f"{key}.head_module.0.bias" in theirs),
    )


def _renamed(theirs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in theirs.items():
        if re.search(r"\.(mask|indices)$|\.attn\.(key|value)\.", name):
            continue
        if ".attn.query." in name:
            parts = (name.replace("query", part) for part in ("query", "key", "value"))
            tensor = torch.cat([theirs[part] for part in parts])
        for pattern, replacement in _TO_OURS.items():
            name = re.sub(rf"\b{pattern}\b", replacement, name)
        weights[name] = tensor
    return weights
