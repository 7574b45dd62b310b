"""Embedding a task's text with a frozen encoder from the hub."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from etude.errors import import_extra
from etude.nn.pretrained import fetching


def text_width(encoder: str) -> int:
    """Needs the encoder's configuration, but not its weights."""
    transformers = import_extra("transformers", "text")
    with fetching(transformers, encoder, "text encoder") as source:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    return config.projection_dim if _is_clip(config) else config.get_text_config().hidden_size


@torch.no_grad()
def embed_texts(encoder: str, texts: Sequence[str]) -> Tensor:
    """CLIP's projected features, or another model's mean over the words, (texts, width).

    Each text goes alone, so that its vector does not depend on the others.
    """
    tokenizer, model = _loaded(encoder)
    vectors = []
    for text in texts:
        words = tokenizer(text, truncation=True, return_tensors="pt")
        output = model(input_ids=words["input_ids"], attention_mask=words["attention_mask"])
        is_clip = _is_clip(model.config)
        vectors.append(output.text_embeds[0] if is_clip else output.last_hidden_state[0].mean(0))
    return torch.stack(vectors).float()


@cache
def _loaded(encoder: str) -> tuple[Any, Any]:
    transformers = import_extra("transformers", "text")
    with (
        fetching(transformers, encoder, "text encoder") as source,
        torch.random.fork_rng(devices=[]),
    ):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        kind, options = transformers.AutoModelForTextEncoding, {}
        if _is_clip(config):
            kind = transformers.CLIPTextModelWithProjection
            options = {"projection_dim": config.projection_dim}
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        return tokenizer, kind.from_pretrained(source, dtype=torch.float32, **options).eval()


def _is_clip(config: Any) -> bool:
    return config.model_type in ("clip", "clip_text_model")
