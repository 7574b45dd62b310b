"""Training a world model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from etude.data.order import order_of
from etude.data.split import Split
from etude.engine.recipe import Batch, Phase, Recipe
from etude.errors import BadSampleError, DataError
from etude.families.family import Job
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.pixels import to_uint8
from etude.families.world import clips
from etude.families.world.config import HORIZON, PROMPT, WorldConfig, WorldSpec
from etude.families.world.dream import comparison
from etude.families.world.model import WorldModel
from etude.nn.image_quality import psnr, squared_error
from etude.storage.media import Video

_CLIPS_IN_SCALES = 512
_CLIPS_SHOWN = 4
_EXTRA_FRAMES_SHOWN = 22
"""Videos run on past the scored frames, to show whether the model drifts."""
_SMOOTHING = 1e-3
"""Keeps the root's gradient finite on frames in which nothing moves."""


class WorldRecipe(Recipe):
    """Imagines a few frames from two, and minimises each one's root mean squared code error."""

    def __init__(self, model: WorldModel, config: WorldConfig, horizon: int) -> None:
        super().__init__()
        self.model, self.config, self.horizon = model, config, horizon

    def phases(self) -> Mapping[str, Phase]:
        return {"main": Phase([self.model.network])}

    def fit(self, dataset: Any) -> None:
        self.model.action_features.fit(lambda: clips.actions_of(p.dataset for p in dataset.parts))
        sample = []
        for index in order_of(dataset, 0).indices(0, min(len(dataset), _CLIPS_IN_SCALES)).tolist():
            # Training meets the same fault, and applies --bad-samples to it.
            with suppress(BadSampleError):
                sample.append(dataset[index]["tokens"])
        if sample:
            tokens = torch.from_numpy(np.stack(sample)).to(self.model.device)
            self.model.network.fit(self.model.tokenizer.quantizer.codes(tokens))

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        # Early on, a second imagined frame teaches less than a second example would.
        config = self.config
        ahead = 1 + step // config.unroll_every if config.unroll_every else config.unroll
        codes = self.model.tokenizer.quantizer.codes(batch["tokens"][:, : PROMPT + ahead])
        prompt = codes[:, :PROMPT]
        if config.code_noise:
            # The same in both frames, as drift is.
            prompt = prompt + config.code_noise * torch.randn_like(prompt[:, :1])
        imagined = self.model.predict(prompt, batch["actions"][:, : codes.shape[1] - 1])
        return {"loss": self._loss(imagined, codes[:, PROMPT:])}

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        frames = batch["frames"][:, : PROMPT + self.horizon] / 255
        last, future = frames[:, PROMPT - 1], frames[:, PROMPT:]
        codes = self.model.tokenizer.to_codes(frames)
        imagined = self.model.predict(codes[:, :PROMPT], batch["actions"][:, : frames.shape[1] - 1])
        video = self.model.render(imagined, codes[:, PROMPT - 1], last)
        return {
            "loss": self._loss(imagined, codes[:, PROMPT:]),
            "psnr": psnr(squared_error(video, future).mean(dim=1)),
            "psnr_repeat_last": psnr(squared_error(last[:, None], future).mean(dim=1)),
        }

    def report(self, batch: Batch) -> Mapping[str, Video]:
        actions = batch["actions"].cpu().numpy()
        if "frames" in batch:
            frames, lengths = batch["frames"].cpu().numpy(), batch["mask"].sum(dim=1).cpu().numpy()
        else:  # Nothing is held out, and training examples have only tokens.
            tokenizer = self.model.tokenizer
            frames = to_uint8(tokenizer.to_images(tokenizer.quantizer.codes(batch["tokens"])))
            lengths = np.full(len(frames), frames.shape[1])

        # The longest clip of each part of the batch, which is spread over the episodes.
        parts = np.array_split(np.arange(len(frames)), min(len(frames), _CLIPS_SHOWN))
        shown = [part[lengths[part].argmax()] for part in parts]
        video = comparison(
            self.model,
            [frames[clip, : lengths[clip]] for clip in shown],
            [actions[clip] for clip in shown],
        )
        return {"imagined": video}

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.model.network.layers)

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()

    def _loss(self, imagined: Tensor, true: Tensor) -> Tensor:
        error = ((imagined - true) / self.model.network.change).square().mean(dim=(2, 3, 4))
        return (error + _SMOOTHING).sqrt().mean(dim=1)


def check(config: WorldConfig, split: Split) -> None:
    split = _at_one_rate(split)
    clips.action_space([*split.train.datasets, *(split.val.datasets if split.val else ())])
    clips.horizon_of(split.val or split.train)
    for dataset in split.train.datasets:
        if (longest := max(map(len, dataset))) < PROMPT + config.unroll:
            raise DataError(
                f"An example takes {PROMPT} + {config.unroll} steps, but the longest training "
                f"episode of {dataset.source} has {longest}. Lower --unroll."
            )


def job(config: WorldConfig, split: Split, parent: Tokenizer) -> Job:
    split = _at_one_rate(split)
    train, val = split.train, split.val
    spec = WorldSpec(
        tokenizer=parent.spec,
        network=config.network,
        actions=clips.action_space([*train.datasets, *(val.datasets if val else ())]),
        camera=train.datasets[0].cameras[0],
        fps=train.fps,
    )
    model = WorldModel(spec)
    model.tokenizer.load_state_dict(parent.state_dict())
    return Job(
        WorldRecipe(model, config, clips.horizon_of(val) if val else HORIZON),
        clips.token_clips(train, spec, parent, PROMPT + config.unroll),
        clips.frame_clips(val, spec, extra=_EXTRA_FRAMES_SHOWN) if val else None,
    )


def _at_one_rate(split: Split) -> Split:
    fps = split.train.fps
    return Split(split.train.at_rate(fps), split.val.at_rate(fps) if split.val else None)
