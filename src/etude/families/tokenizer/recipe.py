"""Training a tokenizer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from etude.data.episode import Dataset
from etude.data.order import order_of
from etude.data.split import Split
from etude.data.windows import pictures_of
from etude.engine.recipe import Batch, Recipe
from etude.errors import BadSampleError, DataError
from etude.families.family import Job
from etude.families.tokenizer.config import TokenizerConfig, TokenizerSpec, TokenizerStage
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.panels import labelled_rows
from etude.families.tokenizer.patch_network import Layer
from etude.families.tokenizer.pixels import to_uint8
from etude.nn.image_quality import ERROR_FLOOR, psnr, squared_error
from etude.storage.media import Picture

_IMAGES_IN_MEAN = 1024
_IMAGES_SHOWN = 5
_BACKGROUND_WEIGHT = 0.003
"""Keeps patches that equal the mean image among those drawn."""


class TokenizerRecipe(Recipe):
    """Minimises each image's root mean squared error, which follows PSNR better than its square."""

    def __init__(self, model: Tokenizer, config: TokenizerStage) -> None:
        super().__init__()
        self.model, self.config = model, config

    def fit(self, dataset: Any) -> None:
        total, count = np.zeros(self.model.mean_image.shape), 0
        for index in order_of(dataset, 0).indices(0, min(len(dataset), _IMAGES_IN_MEAN)).tolist():
            # Training meets the same fault, and applies --bad-samples to it.
            with suppress(BadSampleError):
                total += dataset[index]["image"]
                count += 1
        self.model.mean_image.copy_(torch.from_numpy(total / (255 * max(count, 1))))

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        network = self.model.network
        images = self._augment(batch["image"] / 255)
        patches = network.cut(images - self.model.mean_image).flatten(1, 2)

        weights = patches.norm(dim=-1) / patches.shape[-1] ** 0.5 + _BACKGROUND_WEIGHT
        drawn = torch.multinomial(weights, min(self.config.patches, weights.shape[1]))
        patches = patches[torch.arange(len(drawn), device=drawn.device)[:, None], drawn]

        codes = self.model.quantizer(network.encode_patches(patches))
        codes = codes + self.config.code_noise * torch.randn_like(codes)
        error = network.decode_patches(codes, network.position(drawn)).float() - patches
        return {"loss": (error.square().mean(dim=(1, 2)) + ERROR_FLOOR).sqrt()}

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        images = batch["image"] / 255
        error = squared_error(self.model.to_images(self.model.to_codes(images)), images)
        return {
            "loss": (error + ERROR_FLOOR).sqrt(),
            "psnr": psnr(error),
            "psnr_mean_image": psnr(squared_error(self.model.mean_image, images)),
        }

    def report(self, batch: Batch) -> Mapping[str, Picture]:
        images = batch["image"][:: max(1, len(batch["image"]) // _IMAGES_SHOWN)] / 255
        images = images[:_IMAGES_SHOWN]
        decoded = self.model.to_images(self.model.to_codes(images))
        rows = {"Original": to_uint8(images), "Decoded from tokens": to_uint8(decoded)}
        caption = "Frames, and what their tokens decode to."
        return {"reconstructions": Picture(labelled_rows(rows), caption)}

    def blocks(self) -> Sequence[nn.Module]:
        return [module for module in self.modules() if isinstance(module, Layer)]

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()

    def _augment(self, images: Tensor) -> Tensor:
        if not self.config.colour_jitter:
            return images
        change = 2 * torch.rand(len(images), 1, 1, 3, device=images.device) - 1
        return (images * (1 + self.config.colour_jitter * change)).clamp(0, 1)


def check(config: TokenizerConfig, split: Split) -> None:
    for dataset in (*split.train.datasets, *(split.val.datasets if split.val else ())):
        if not dataset.cameras:
            raise DataError(
                f"{dataset.source} has no cameras, and this model learns from images. "
                "`etude inspect` lists what it holds."
            )


def job(config: TokenizerConfig, split: Split, parent: None) -> Job:
    source_size = _frame_size(split.train.datasets[0]) or (config.size, config.size)
    stride, scale = config.network.stride, config.size / max(source_size)
    height, width = (max(1, round(side * scale / stride)) * stride for side in source_size)
    spec = TokenizerSpec(
        network=config.network,
        quantizer=config.quantizer,
        image_size=(height, width),
        source_size=source_size,
    )
    return Job(
        TokenizerRecipe(Tokenizer(spec), config),
        pictures_of(split.train, spec.image_size),
        pictures_of(split.val, spec.image_size) if split.val else None,
    )


def _frame_size(dataset: Dataset) -> tuple[int, int] | None:
    """The size of the first camera. Unrelated pictures have none in common."""
    if dataset.stills:
        return None
    for episode in dataset:
        with suppress(BadSampleError):
            _, height, width, _ = episode[dataset.cameras[0]].shape
            return height, width
    return None
