"""What a tokenizer minimises."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.order import order_of
from etude.engine.config import OptimizerConfig
from etude.engine.recipe import Batch, Phase, Recipe
from etude.errors import BadSampleError
from etude.families.tokenizer import adversarial, perceptual
from etude.families.tokenizer.augment import augment, moved_alike
from etude.families.tokenizer.config import TokenizerConfig
from etude.families.tokenizer.model import Tokenizer, passes
from etude.families.tokenizer.panels import labelled_rows
from etude.families.tokenizer.patch_network import PatchNetwork
from etude.families.tokenizer.pixels import to_floats, to_uint8
from etude.families.tokenizer.usage import Usage
from etude.nn.image_quality import ERROR_FLOOR, psnr, squared_error
from etude.nn.quantizer import Assignment
from etude.nn.vq import VQ, MovingCodebook
from etude.storage.media import Picture

log = logging.getLogger(__name__)

_IMAGES_FITTED = 1024
_LATENTS_PER_CODE = 16
"""How many the k-means of a codebook gets."""
_IMAGES_SHOWN = 5
_BACKGROUND_WEIGHT = 0.003
"""Keeps patches that equal the backdrop among those drawn."""
_DISCRIMINATOR_ADAM = OptimizerConfig(name="adam", betas=(0.5, 0.9), weight_decay=0, clip=None)


class TokenizerRecipe(Recipe):
    """The losses of VQGAN (Esser et al. 2021), of which all but the pixel loss are optional."""

    def __init__(self, model: Tokenizer, config: TokenizerConfig, budget: int) -> None:
        super().__init__()
        self.model, self.config = model, config
        self.usage = Usage(model.quantizer)
        self.timetable = adversarial.Timetable(config.adversarial, budget)
        distance = perceptual.DISTANCES.get(config.perceptual.kind)
        self.distance = distance() if distance else None
        self.moving_codebook = None
        if (vq := self.trained_vq) and (decay := config.codebook.decay):
            self.moving_codebook = MovingCodebook(vq, decay, config.codebook.revive_below)

    @property
    def trained_vq(self) -> VQ | None:
        quantizer = self.model.quantizer
        return quantizer if isinstance(quantizer, VQ) and not self.config.decoder_only else None

    def phases(self) -> Mapping[str, Phase]:
        model = self.model
        parts = [model.network, model.quantizer, self.moving_codebook]
        trained = model.network.decoding() if self.config.decoder_only else filter(None, parts)
        phases = {"main": Phase([*trained, self.usage])}
        if model.discriminator:
            lr, first_step = self.config.adversarial.lr, self.timetable.first_step
            phases["discriminator"] = Phase(
                [model.discriminator], _DISCRIMINATOR_ADAM, lr, first_step
            )
        return phases

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        images = augment(batch["image"].float().div_(255), self.config)
        if phase == "discriminator":
            return self._discriminate(images)
        values, assignment = self._reconstruct(images, step)
        values["usage"] = self.usage.count(self.model.quantizer, assignment)[None]
        values["codes_in_use"] = self.usage.alive()
        if self.trained_vq:
            values["quantizer"] = self._quantizer_loss(assignment)
            values["loss"] = values["loss"] + values["quantizer"]
        if self.moving_codebook:
            values["code_sums"] = self.moving_codebook.sums(assignment)[None]
        return values

    def after_step(self, totals: dict[str, Tensor]) -> None:
        self.usage.update(totals["usage"])
        if self.moving_codebook and self.trained_vq:
            self.moving_codebook.update(self.trained_vq, totals["code_sums"])

    def _reconstruct(self, images: Tensor, step: int) -> tuple[dict[str, Tensor], Assignment]:
        network, settings = self.model.network, self.config.adversarial
        assignment = self.model.quantizer.assign(network.encode(images))
        features = network.features(self._noisy(assignment.codes))
        decoded = network.paint(features)
        values = self._reconstruction_losses(decoded, images)
        if self.model.discriminator and (strength := self.timetable.strength(step)):
            fooling = -self.model.discriminator(network.planes(decoded)).flatten(1).mean(dim=1)
            weight = images.new_full((), strength * settings.weight)
            if settings.adaptive:
                weight *= adversarial.balance(network, features, decoded, values["loss"], fooling)
            values |= {"adversarial": fooling, "adversarial_weight": weight}
            values["loss"] = values["loss"] + weight * fooling
        return values, assignment

    def _discriminate(self, images: Tensor) -> dict[str, Tensor]:
        model = self.model
        assert model.discriminator
        decoded = model.network.decode(self._noisy(model.to_codes(images)))
        real, fake = (model.discriminator(model.network.planes(x)) for x in (images, decoded))
        loss = adversarial.discriminator_loss(real, fake, self.config.adversarial)
        return {"loss": loss, "real": real.mean(), "fake": fake.mean()}

    def _reconstruction_losses(self, decoded: Tensor, images: Tensor) -> dict[str, Tensor]:
        planes, settings = self.model.network.planes, self.config.perceptual
        pixels = self._pixel_loss(planes(decoded) - planes(images))
        if not self.distance:
            return {"loss": pixels, "pixels": pixels}
        distance = self.distance(decoded, images)
        loss = pixels + settings.weight * distance
        return {"loss": loss, "pixels": pixels, settings.kind: distance}

    def _pixel_loss(self, error: Tensor) -> Tensor:
        axes = tuple(range(1, error.ndim))
        if self.config.pixel_loss == "l1":
            return error.abs().mean(dim=axes)
        squares = error.square().mean(dim=axes)
        return squares if self.config.pixel_loss == "l2" else (squares + ERROR_FLOOR).sqrt()

    def _quantizer_loss(self, assignment: Assignment) -> Tensor:
        """One number for the microbatch (van den Oord et al. 2017, eq. 3)."""
        latents, nearest, _ = assignment
        settings = self.config.codebook
        loss = settings.commitment * (latents - nearest.detach()).square().mean()
        if self.moving_codebook:
            return loss
        return loss + settings.weight * (latents.detach() - nearest).square().mean()

    def _noisy(self, codes: Tensor) -> Tensor:
        noise = self.config.code_noise
        return codes + noise * torch.randn_like(codes) if noise else codes

    @torch.no_grad()
    def fit(self, dataset: Any) -> None:
        model, config = self.model, self.config
        if self.distance:
            source = perceptual.load_weights(self.distance, config.perceptual, config.init)
            log.info("The %s loss has its network from %s", config.perceptual.kind, source)
        if not (sample := list(_first_images(dataset))):
            return
        images = np.stack(sample)
        model.mean_image.copy_(torch.from_numpy(images.sum(axis=0) / (255 * len(images))))
        if isinstance(model.network, PatchNetwork):
            model.network.backdrop.copy_(model.mean_image)
            if model.network.config.backdrop == "median":
                model.network.backdrop.copy_(torch.from_numpy(images).median(dim=0).values / 255)
        if self.trained_vq and config.codebook.from_data and config.init is None:
            images = images[: -(-_LATENTS_PER_CODE * model.vocabulary // math.prod(model.grid))]
            latents = [
                model.network.encode(to_floats(images[part], model.device)).flatten(0, 2)
                for part in passes(len(images), math.prod(model.spec.image_size))
            ]
            self.trained_vq.fit(torch.cat(latents))

    def inherit(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The mean image and backdrop are the new data's. A discriminator may come, stay or go."""
        own, theirs = self.model.state_dict(), "discriminator."
        kept = {name: value for name, value in own.items() if name.startswith(theirs)}
        if kept and kept.keys() & weights.keys():
            log.info("Continuing with the discriminator of --init")
        else:
            weights = {k: v for k, v in weights.items() if not k.startswith(theirs)} | kept
        # The backdrop is subtracted before encoding, so kept tokens need the old one.
        fitted = ["mean_image", *["network.backdrop"] * (not self.config.decoder_only)]
        return weights | {name: own[name] for name in fitted if name in own}

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        images = batch["image"] / 255
        decoded = self.model.to_images(self.model.to_codes(images))
        return self._reconstruction_losses(decoded, images) | {
            "psnr": psnr(squared_error(decoded, images)),
            "psnr_mean_image": psnr(squared_error(self.model.mean_image, images)),
        }

    def report(self, batch: Batch) -> Mapping[str, Picture]:
        images = batch["image"][:: max(1, len(batch["image"]) // _IMAGES_SHOWN)] / 255
        images = images[:_IMAGES_SHOWN]
        decoded = self.model.to_images(self.model.to_codes(images))
        rows = {"Original": to_uint8(images), "Decoded from tokens": to_uint8(decoded)}
        caption = "Frames, and what their tokens decode to."
        return {
            "reconstructions": Picture(labelled_rows(rows), caption),
            "code_usage": self.usage.image(),
        }

    def blocks(self) -> Sequence[nn.Module]:
        return self.model.network.blocks()

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()


class PatchRecipe(TokenizerRecipe):
    """Reconstructs a few patches of each image, and so spends no time on the background."""

    def _reconstruct(self, images: Tensor, step: int) -> tuple[dict[str, Tensor], Assignment]:
        network, assign = self.model.network, self.model.quantizer.assign
        assert isinstance(network, PatchNetwork)
        assert self.config.patches
        scene, backdrop = images - network.backdrop, network.backdrop
        if self.config.move_scene and torch.rand(()) < self.config.move_scene:
            scene, backdrop = moved_alike(scene, backdrop, reach=network.stride)
        grid = network.cut(scene)
        patches = grid.flatten(1, 2)
        weights = patches.norm(dim=-1) / patches.shape[-1] ** 0.5 + _BACKGROUND_WEIGHT
        positions = torch.multinomial(weights, min(self.config.patches, weights.shape[1]))
        drawn = patches[torch.arange(len(positions), device=positions.device)[:, None], positions]

        if network.config.context or network.config.encoder_context:
            latents, numbers = network.encode_distinct(grid)
            assignment = assign(latents)
            codes = network.codes_around(self._noisy(assignment.codes), numbers, positions)
        else:
            assignment = assign(network.encode_patches(drawn))
            codes = self._noisy(assignment.codes)
        decoded = network.decode_patches(codes, F.embedding(positions, network.settings(backdrop)))
        return {"loss": self._pixel_loss(decoded.float() - drawn)}, assignment


def _first_images(dataset: Any) -> Iterator[np.ndarray]:
    for index in order_of(dataset, 0).indices(0, min(len(dataset), _IMAGES_FITTED)).tolist():
        # Training meets the same fault, and applies --bad-samples to it.
        with suppress(BadSampleError):
            yield dataset[index]["image"]
