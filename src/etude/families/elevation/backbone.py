"""DINOv2 (Oquab et al. 2023), as transformers builds it, cut off after the layer that is read."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.errors import ConfigError, EtudeError, RemoteError, import_extra
from etude.families.elevation.config import PATCH, BackboneSpec
from etude.storage.home import expanded

log = logging.getLogger(__name__)

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec = spec
        transformers = import_extra("transformers", "elevation")
        settings = {
            "hidden_size": spec.width,
            "num_hidden_layers": spec.layers,
            "num_attention_heads": spec.attention_heads,
            "mlp_ratio": spec.expansion,
            "use_swiglu_ffn": spec.gated,
            "image_size": spec.positions * PATCH,
            "patch_size": PATCH,
        }
        if spec.registers:
            settings["num_register_tokens"] = spec.registers
        name = "Dinov2WithRegisters" if spec.registers else "Dinov2"
        config = getattr(transformers, f"{name}Config")(**settings)
        self.dinov2 = getattr(transformers, f"{name}Model")(config)
        self.dinov2.embeddings.mask_token.requires_grad_(False)  # Only pretraining uses it.
        for name, values in {"mean": _MEAN, "deviation": _DEVIATION}.items():
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    @property
    def layers(self) -> list[nn.Module]:
        return list(self.dinov2.encoder.layer)

    def forward(self, pixels: Tensor) -> Tensor:
        """From (batch, 3, size, size), 0 to 1, to the class token and then the patches, row by row.

        The result is normalised, and has no registers: (batch, 1 + patches, width).
        """
        parts, count = self.dinov2.embeddings, len(pixels)
        patches = parts.patch_embeddings((pixels - self.mean) / self.deviation)
        first = parts.cls_token + parts.position_embeddings[:, :1]
        leading = torch.cat([first, parts.register_tokens], dim=1) if self.spec.registers else first
        patches = patches + self._positions(pixels.shape[-1] // PATCH)
        tokens = torch.cat([leading.expand(count, -1, -1), patches], dim=1)
        for layer in self.layers:
            tokens = layer(tokens)
        tokens = self.dinov2.layernorm(tokens)
        if not self.spec.registers:
            return tokens
        return torch.cat([tokens[:, :1], tokens[:, 1 + self.spec.registers :]], dim=1)

    def _positions(self, side: int) -> Tensor:
        """The patches' part of the position table, resized as transformers does: (side², width).

        A matrix does it, since the gradient of `interpolate` is not deterministic on CUDA.
        """
        table, learnt = self.dinov2.embeddings.position_embeddings[0, 1:], self.spec.positions
        units = torch.eye(learnt, device=table.device)[None, None]
        smooths = self.spec.registers > 0
        matrix = F.interpolate(units, (side, learnt), mode="bicubic", antialias=smooths)[0, 0]
        matrix = matrix.to(table.dtype)
        rows = matrix @ table.reshape(learnt, -1)
        return (matrix @ rows.view(side, learnt, -1)).flatten(0, 1)


def pretrained(name: str, layers: int | None) -> tuple[BackboneSpec, dict[str, Tensor]]:
    """The shape and the weights of a `Backbone`, from a hub id or a folder. No code is fetched."""
    transformers = import_extra("transformers", "elevation")
    with _fetching(name, transformers) as source:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        spec = _spec_of(name, config)
        spec = replace(spec, layers=checked_layers(layers, spec))
        config.num_hidden_layers = spec.layers
        model, report = transformers.AutoModel.from_pretrained(
            source,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise ConfigError(f"The backbone {name} has no weights for {missing[0]}. Fetch it again.")
    return spec, model.state_dict(prefix="dinov2.")


def checked_layers(asked: int | None, spec: BackboneSpec) -> int:
    if asked and asked > spec.layers:
        raise ConfigError(f"--backbone.layers is {asked}, but the backbone has only {spec.layers}.")
    return asked or spec.layers


def _spec_of(name: str, config: Any) -> BackboneSpec:
    if config.model_type not in ("dinov2", "dinov2_with_registers"):
        raise ConfigError(
            f"The backbone {name} is a {config.model_type} model. Name a DINOv2, such as "
            "facebook/dinov2-small."
        )
    usual = {"patch_size": PATCH, "hidden_act": "gelu", "layer_norm_eps": 1e-6, "qkv_bias": True}
    for key, value in usual.items():
        if getattr(config, key) != value:
            raise ConfigError(f"The backbone {name} must have {key} {value}, as DINOv2 has.")
    return BackboneSpec(
        name=name,
        width=config.hidden_size,
        layers=config.num_hidden_layers,
        attention_heads=config.num_attention_heads,
        registers=getattr(config, "num_register_tokens", 0),
        positions=config.image_size // PATCH,
        expansion=config.mlp_ratio,
        gated=config.use_swiglu_ffn,
    )


@contextmanager
def _fetching(name: str, transformers: Any) -> Iterator[str]:
    """Without the table of unused weights, which are the layers that we leave out on purpose."""
    folder, messages = expanded(name), transformers.logging
    verbosity, had_bars = messages.get_verbosity(), messages.is_progress_bar_enabled()
    messages.set_verbosity_error()
    messages.disable_progress_bar()
    log.info("Loading the backbone %s", name)
    try:
        yield str(folder) if folder.exists() else name.removeprefix("hf://")
    except EtudeError:
        raise
    except Exception as error:  # Those of transformers, the hub, its client and safetensors.
        cause = str(error).strip().partition("\n")[0]
        raise (ConfigError if folder.exists() else RemoteError)(
            f"Cannot load the backbone {name}: {cause}\nCheck the name and the connection, or name "
            "a folder that holds its config.json and model.safetensors."
        ) from None
    finally:
        messages.set_verbosity(verbosity)
        if had_bars:
            messages.enable_progress_bar()
