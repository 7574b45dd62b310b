"""Embedding a task's text with a frozen encoder from the hub."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from etude.errors import import_extra
from etude.nn.pretrained import fetching


@torch.no_grad()
def embed_texts(encoder: str, texts: Sequence[str]) -> Tensor:
    """(texts, width). Each text goes alone, so that its vector does not depend on the others."""
    with fetching(import_extra("transformers", "text"), encoder, "text encoder") as source:
        return torch.stack([_embed(*_loaded(source), text) for text in texts]).float()


def _embed(tokenizer: Any, model: Any, text: str) -> Tensor:
    """CLIP's projection, SigLIP's pooled output, or another model's mean over the tokens."""
    kind = model.config.model_type
    if kind.startswith("siglip"):  # It reads the last position, and was trained on padded text.
        length = model.config.max_position_embeddings
        words = tokenizer(text, padding="max_length", max_length=length, truncation=True)
        return model(torch.tensor([words["input_ids"]])).pooler_output[0]
    words = tokenizer(text, truncation=True, return_tensors="pt")
    output = model(input_ids=words["input_ids"], attention_mask=words["attention_mask"])
    return output.text_embeds[0] if kind.startswith("clip") else output.last_hidden_state[0].mean(0)


@cache
def _loaded(source: str) -> tuple[Any, Any]:
    transformers = import_extra("transformers", "text")
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    kind, options = transformers.AutoModel, {}
    if config.model_type in ("clip", "clip_text_model"):
        kind = transformers.CLIPTextModelWithProjection
        options = {"projection_dim": config.projection_dim}
    elif config.model_type in ("siglip", "siglip2"):  # Without its image encoder.
        kind = getattr(transformers, f"{config.model_type.title()}TextModel")
    elif type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:  # Without any decoder.
        kind = transformers.AutoModelForTextEncoding
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    with torch.random.fork_rng(devices=[]):
        return tokenizer, kind.from_pretrained(source, dtype=torch.float32, **options).eval()
