"""Training a world model."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from etude.data.corpus import Corpus
from etude.data.order import order_of
from etude.data.split import Split
from etude.engine.config import OptimizerConfig
from etude.engine.recipe import Batch, Phase, Recipe
from etude.engine.timeline import Timeline
from etude.errors import BadSampleError
from etude.families.family import Job, Origin
from etude.families.tokenizer.pixels import to_uint8
from etude.families.world.clips import Clips, clips_of, frame_counts, horizon_of
from etude.families.world.config import HORIZON, PROMPT, WorldConfig, WorldSpec
from etude.families.world.dream import comparison
from etude.families.world.dynamics.config import RegressionConfig
from etude.families.world.metrics import imagined_frames, pixels_of
from etude.families.world.model import WorldModel
from etude.families.world.shapes import fields_from
from etude.nn.image_quality import psnr
from etude.storage.media import Video

log = logging.getLogger(__name__)

_CLIPS_IN_SCALES = 512
_CLIPS_SHOWN = 4
_FRAMES_SHOWN = 32
"""Videos run on past the scored frames, to show whether the model drifts."""
_CLASSIFIER_OPTIMIZER = OptimizerConfig(name="muon", betas=(0.9, 0.99), weight_decay=0.1)
_CLASSIFIER_LR = 0.01
"""The success classifier is the same small network in every preset, so it has its own rate."""


class WorldRecipe(Recipe):
    def __init__(self, model: WorldModel, config: WorldConfig, steps: int, horizon: int) -> None:
        """`steps` is the budget, and `horizon` the frames that validation imagines."""
        super().__init__()
        self.model, self.config, self.steps, self.horizon = model, config, steps, horizon

    def clips(self, batch: Batch) -> Clips:
        return Clips.of(batch, self.config.stride)

    def phases(self) -> Mapping[str, Phase]:
        heads, judge = self.model.heads, self.model.judge
        main = Phase([self.model.network, *(heads.networks[n] for n in heads.trained)])
        if judge is None:
            return {"main": main}
        optimizer = replace(_CLASSIFIER_OPTIMIZER, eps=self.config.optimizer.eps)
        lr = _CLASSIFIER_LR if self.config.lr else 0.0  # --lr 0 changes no weight at all.
        return {"main": main, "judge": Phase([judge], optimizer, lr)}

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        model, config, clips = self.model, self.config, self.clips(batch)
        if model.judge and phase == "judge":
            return model.judge.losses(clips, model.network)
        unroll, pace = model.network.curriculum(config.unroll, step)
        # Early on, a second imagined frame teaches less than a second example would.
        if config.grow_unroll:
            unroll = min(1 + pace * unroll * step // self.steps, unroll)
        return model.network.losses(clips, model.heads, unroll, config.corruption)

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return self.model.network.counts(self.clips(batch), self.model.heads)

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        model, clips = self.model, self.clips(batch)
        scored = clips.during(0, PROMPT + self.horizon)
        with torch.autocast(model.device.type, enabled=False):
            imagined = pixels_of(imagined_frames(model, scored, scored.actions))
        true = pixels_of([frames / 255 for frames in scored.frames])
        last, future = true[:, PROMPT - 1 : PROMPT], true[:, PROMPT:]
        return model.network.losses(clips, model.heads, self.horizon, corruption=0) | {
            "psnr": psnr((imagined - future).square().mean(dim=(1, 2, 3))),
            "psnr_repeat_last": psnr((last - future).square().mean(dim=(1, 2, 3))),
        }

    def fit(self, dataset: Any) -> None:
        model, datasets, sample = self.model, [part.dataset for part in dataset.parts], []
        for actions in [part.actions for part in (model.network, model.judge) if part]:
            actions.fit(lambda: (episode.actions for data in datasets for episode in data))
        model.heads.fit(datasets)
        most = _CLIPS_IN_SCALES // (1 if model.tokenizer else 2 * len(model.spec.cameras))
        for index in order_of(dataset, 0).indices(0, min(len(dataset), most)).tolist():
            with suppress(BadSampleError):  # Training applies --bad-samples to the same fault.
                sample.append(dataset[index])
        codes = None
        if sample:
            clips = self.clips({k: v.to(model.device) for k, v in default_collate(sample).items()})
            model.network.fit(clips, datasets)
            # Long clips would fill the memory with codes.
            is_short = isinstance(model.spec.network, RegressionConfig)
            few = clips if is_short else clips.during(0, 1)
            codes = model.network.codes_of(few)[1] if model.judge else None
        if model.judge:
            model.judge.fit(datasets, codes)

    def inherit(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The tokenizer stays the one that was named, which may have a better decoder."""
        others = {k: v for k, v in weights.items() if not k.startswith(("tokenizer.", "judge."))}
        judge = self.model.judge.inherited(weights, "judge.") if self.model.judge else {}
        own = self.model.state_dict()
        # Sprites keep the robot, and fixed cameras, within the range of the data, which has grown.
        widening = {"state.low": torch.minimum, "state.high": torch.maximum}
        for name, wider in (widening | {"ego.moving": torch.maximum}).items():
            key = f"network.motion.{name}"
            if key in own and key in others and own[key].shape == others[key].shape:
                others[key] = wider(others[key], own[key].cpu())
        return others | judge | {k: v for k, v in own.items() if k.startswith("tokenizer.")}

    def report(self, batch: Batch) -> Mapping[str, Video]:
        clips, tokenizer = self.clips(batch), self.model.tokenizer
        # The longest clip of each part of the batch, which is spread over the episodes.
        lengths = (clips.real.flip(1).cumsum(dim=1) > 0).sum(dim=1).cpu().numpy()
        parts = np.array_split(np.arange(len(lengths)), min(len(lengths), _CLIPS_SHOWN))
        shown = [part[lengths[part].argmax()] for part in parts]

        cameras = [frames[shown].cpu().numpy() for frames in clips.frames]
        if not cameras:  # Nothing is held out, and training examples have only tokens.
            images = tokenizer.to_images(tokenizer.quantizer.codes(clips.tokens[shown]))
            cameras = list(np.moveaxis(to_uint8(images), 2, 0))
        actions, state = (each[shown].cpu().numpy() for each in (clips.actions, clips.robot_state))
        return {"imagined": comparison(self.model, cameras, actions, state, lengths[shown])}

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.model.network.layers)

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()


def check(config: WorldConfig, split: Split, origin: Origin) -> None:
    split = split.at_rate(split.train.fps)
    fields_from(config, split, origin.checkpoint)
    for corpus in filter(None, (split.train, split.val)):
        horizon_of(corpus, config.stride)
    if config.uses_parent and not (config.tokenizer or config.init or origin.checkpoint):
        config.network.check_vocabulary(config.parent.quantizer.vocabulary)


def job(config: WorldConfig, split: Split, origin: Origin) -> Job:
    split, parent = split.at_rate(split.train.fps), origin.parent
    spec = WorldSpec(
        tokenizer=parent and parent.spec,
        network=config.network,
        stride=config.stride,
        heads=config.heads,
        keep_detail=config.keep_detail,
        read=config.settings_of(0)[0],
        **fields_from(config, split, origin.checkpoint),
    )
    _announce(spec, split.train)
    model = WorldModel(spec)
    if parent:
        model.tokenizer.load_state_dict(parent.state_dict())

    horizon = horizon_of(split.val, spec.stride) if split.val else HORIZON
    lengths = frame_counts(split.train, spec.stride)
    length, real = model.network.window(config.unroll, lengths)
    sizes = [] if parent else spec.training_sizes
    train = clips_of(split.train, spec, length, real=real, tokenizer=parent, sizes=sizes)
    recipe = WorldRecipe(model, config, Timeline(config, len(train)).steps, horizon)
    if not split.val:
        return Job(recipe, train, None)
    length = max(model.network.window(horizon, lengths)[0], _FRAMES_SHOWN)
    real = range(PROMPT + horizon)
    val = clips_of(split.val, spec, length, real=real, tokenizer=parent, sizes=spec.sizes)
    return Job(recipe, train, val)


def _announce(spec: WorldSpec, corpus: Corpus) -> None:
    if others := [camera for camera in corpus.datasets[0].cameras if camera not in spec.cameras]:
        log.info(f"Imagining {', '.join(spec.cameras)}. --cameras all adds {', '.join(others)}.")
    if spec.success.reward is not None:
        log.info(f"A step with a reward of {spec.success.reward:g} or more counts as a success.")
    if spec.unlabelled_heads:
        names = " and ".join(spec.unlabelled_heads)
        log.info(f"The data has no labels for {names}, which stay untrained and unused.")
