"""DINOv2 (Oquab et al. 2023), as transformers builds it, cut off after the layer that is read."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.errors import ConfigError, import_extra
from etude.nn.pretrained import fetching
from etude.nn.vision.encoder import ImageEncoder

log = logging.getLogger(__name__)

_PATCH = 14
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_THEIR_NAMES = {
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "attention_heads": "num_attention_heads",
    "registers": "num_register_tokens",
    "expansion": "mlp_ratio",
    "gated": "use_swiglu_ffn",
}


class Dinov2(ImageEncoder):
    """Gives the class token and then the patches, row by row: normalised, and no registers."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, size: tuple[int, int], shape: Mapping[str, Any]) -> None:
        """`shape` holds the fields of a `Dinov2Config`."""
        super().__init__()
        self.shape, self.width, self.registers = shape, shape["width"], shape["registers"]
        self.tokens = 1 + (size[0] // _PATCH) * (size[1] // _PATCH)
        transformers = import_extra("transformers", "elevation")
        settings = {theirs: shape[ours] for ours, theirs in _THEIR_NAMES.items()}
        settings |= {"image_size": shape["positions"] * _PATCH, "patch_size": _PATCH}
        name = "Dinov2WithRegisters" if self.registers else "Dinov2"
        config = getattr(transformers, f"{name}Config")(**settings)
        self.dinov2 = getattr(transformers, f"{name}Model")(config)
        self.dinov2.embeddings.mask_token.requires_grad_(False)  # Only pretraining uses it.
        for name, values in {"mean": _MEAN, "deviation": _DEVIATION}.items():
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def blocks(self) -> list[nn.Module]:
        return list(self.dinov2.encoder.layer)

    def load_pretrained(self) -> None:
        if name := self.shape["name"]:
            found, weights = fetch(name, self.shape["layers"])
            if other := [f"{k} {value}" for k, value in found.items() if value != self.shape[k]]:
                raise ConfigError(f"{name} has {', '.join(other)}. Give the encoder the same.")
            self.load_state_dict(weights)

    def forward(self, pixels: Tensor) -> Tensor:
        parts, count = self.dinov2.embeddings, len(pixels)
        patches = parts.patch_embeddings((pixels - self.mean) / self.deviation)
        first = parts.cls_token + parts.position_embeddings[:, :1]
        leading = torch.cat([first, parts.register_tokens], dim=1) if self.registers else first
        patches = patches + self._positions(*(side // _PATCH for side in pixels.shape[2:]))
        tokens = torch.cat([leading.expand(count, -1, -1), patches], dim=1)
        for layer in self.blocks():
            tokens = layer(tokens)
        tokens = self.dinov2.layernorm(tokens)
        return torch.cat([tokens[:, :1], tokens[:, 1 + self.registers :]], dim=1)

    def _positions(self, rows: int, columns: int) -> Tensor:
        """The patches' part of the position table, resized as transformers does: (patches, width).

        A matrix does it, since the gradient of `interpolate` is not deterministic on CUDA.
        """
        table, learnt = self.dinov2.embeddings.position_embeddings[0, 1:], self.shape["positions"]
        units = torch.eye(learnt, device=table.device)[None, None]
        down, across = (
            F.interpolate(units, (side, learnt), mode="bicubic", antialias=self.registers > 0)[0, 0]
            for side in (rows, columns)
        )
        tall = down.to(table.dtype) @ table.reshape(learnt, -1)
        return (across.to(table.dtype) @ tall.view(rows, learnt, -1)).flatten(0, 1)


def fetch(name: str, layers: int | None) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The shape and the weights of a `Dinov2`, from a hub id or a folder. No code is fetched."""
    transformers = import_extra("transformers", "elevation")
    log.info("Loading the backbone %s", name)
    with fetching(transformers, name, "backbone") as source:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        _check(name, config)
        config.num_hidden_layers = checked_layers(layers, config.num_hidden_layers)
        options = {"dtype": torch.float32, "trust_remote_code": False, "output_loading_info": True}
        model, report = transformers.AutoModel.from_pretrained(source, config=config, **options)
    if missing := sorted(report["missing_keys"]):
        raise ConfigError(f"The backbone {name} has no weights for {missing[0]}. Fetch it again.")
    shape = {ours: getattr(config, theirs, 0) for ours, theirs in _THEIR_NAMES.items()}
    shape |= {"name": name, "positions": config.image_size // _PATCH}
    return shape, model.state_dict(prefix="dinov2.")


def checked_layers(asked: int | None, present: int) -> int:
    if asked and asked > present:
        raise ConfigError(f"{asked} layers are asked for, but the backbone has only {present}.")
    return asked or present


def _check(name: str, config: Any) -> None:
    if config.model_type not in ("dinov2", "dinov2_with_registers"):
        raise ConfigError(
            f"The backbone {name} is a {config.model_type} model. Name a DINOv2, such as "
            "facebook/dinov2-small."
        )
    usual = {"patch_size": _PATCH, "hidden_act": "gelu", "layer_norm_eps": 1e-6, "qkv_bias": True}
    for key, value in usual.items():
        if getattr(config, key) != value:
            raise ConfigError(f"The backbone {name} must have {key} {value}, as DINOv2 has.")
