"""Training a world model."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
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
from etude.families.world import shapes
from etude.families.world.clips import Clips, clips_of, frame_counts, horizon_of
from etude.families.world.config import HORIZON, PROMPT, WorldConfig, WorldSpec
from etude.families.world.dream import comparison
from etude.families.world.judging import success_and_judge
from etude.families.world.metrics import imagined_frames, true_frames
from etude.families.world.model import WorldModel, check_vocabulary
from etude.families.world.one_pass import OnePassNetwork
from etude.nn.image_quality import psnr, squared_error
from etude.storage.media import Video

log = logging.getLogger(__name__)

_CLIPS_IN_SCALES = 512
_CLIPS_SHOWN = 4
_FRAMES_SHOWN = 32
"""Videos run on past the scored frames, to show whether the model drifts."""
_SMOOTHING = 1e-3
"""Keeps the root's gradient finite on frames in which nothing moves."""
_HEAD_WEIGHT = 0.2
"""A small network has little to spare from its frames."""
_JUDGE_OPTIMIZER = OptimizerConfig(name="muon", betas=(0.9, 0.99), weight_decay=0.1)
_JUDGE_LR = 0.01
"""The judge is the same small network in every preset, so it has its own rate."""


class WorldRecipe(Recipe):
    def __init__(self, model: WorldModel, config: WorldConfig, steps: int, horizon: int) -> None:
        """`steps` is the budget, and `horizon` the frames that validation imagines."""
        super().__init__()
        self.model, self.config, self.steps, self.horizon = model, config, steps, horizon

    @staticmethod
    def window(config: WorldConfig, spec: WorldSpec, corpus: Corpus) -> tuple[int, range]:
        """The frames in a training example, and those of them that may not be padding."""
        raise NotImplementedError

    def clips(self, batch: Batch) -> Clips:
        return Clips.of(batch, self.config.stride)

    def phases(self) -> Mapping[str, Phase]:
        heads, judge = self.model.heads, self.model.judge
        main = Phase([self.model.network, *(heads.networks[n] for n in heads.trained)])
        if judge is None:
            return {"main": main}
        optimizer = replace(_JUDGE_OPTIMIZER, eps=self.config.optimizer.eps)
        lr = _JUDGE_LR if self.config.lr else 0.0  # --lr 0 changes no weight at all.
        return {"main": main, "judge": Phase([judge], optimizer, lr)}

    def forward(self, batch: Batch, phase: str, step: int) -> dict[str, Tensor]:
        if phase == "main":
            return self.learn_frames(batch, step)
        assert self.model.judge is not None
        clips, codes = self.clips(batch), self.model.tokenizer.quantizer.codes
        assert clips.first is not None
        return self.model.judge.losses(codes(clips.first), codes(clips.tokens), clips)

    def learn_frames(self, batch: Batch, step: int) -> dict[str, Tensor]:
        raise NotImplementedError

    def fit(self, dataset: Any) -> None:
        datasets = [part.dataset for part in dataset.parts]
        self.model.network.actions.fit(lambda: shapes.actions_of(datasets))
        self.model.heads.fit(datasets)
        network, judge = self.model.network, self.model.judge
        codes = self._some_codes(dataset) if judge or isinstance(network, OnePassNetwork) else None
        if isinstance(network, OnePassNetwork) and codes is not None:
            network.fit(codes)
        if judge:
            judge.actions.fit(lambda: shapes.actions_of(datasets))
            judge.fit(datasets, codes)

    def _some_codes(self, dataset: Any) -> Tensor | None:
        sample = []
        for index in order_of(dataset, 0).indices(0, min(len(dataset), _CLIPS_IN_SCALES)).tolist():
            # Training meets the same fault, and applies --bad-samples to it.
            with suppress(BadSampleError):
                sample.append(dataset[index])
        if not sample:
            return None
        tokens = self.clips(default_collate(sample)).tokens.to(self.model.device)
        # A token-by-token model's clips are long, and its codes can be wide.
        kept = tokens if self.config.network.is_one_pass else tokens[:, :1]
        return self.model.tokenizer.quantizer.codes(kept)

    def inherit(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The tokenizer stays the one that was named, which may have a better decoder."""
        others = {k: v for k, v in weights.items() if not k.startswith(("tokenizer.", "judge."))}
        judge = self.model.judge.inherited(weights, "judge.") if self.model.judge else {}
        return others | judge | self.model.tokenizer.state_dict(prefix="tokenizer.")

    def report(self, batch: Batch) -> Mapping[str, Video]:
        clips, tokenizer = self.clips(batch), self.model.tokenizer
        # The longest clip of each part of the batch, which is spread over the episodes.
        lengths = (clips.real.flip(1).cumsum(dim=1) > 0).sum(dim=1).cpu().numpy()
        parts = np.array_split(np.arange(len(lengths)), min(len(lengths), _CLIPS_SHOWN))
        shown = [part[lengths[part].argmax()] for part in parts]

        cameras = [frames[shown].cpu().numpy() for frames in clips.frames]
        if not cameras:  # Nothing is held out, and training examples have only tokens.
            views = clips.tokens[shown].chunk(len(self.model.spec.cameras), dim=2)
            cameras = [to_uint8(tokenizer.to_images(tokenizer.quantizer.codes(v))) for v in views]
        actions = clips.actions[shown].cpu().numpy()
        return {"imagined": comparison(self.model, cameras, actions, lengths[shown])}

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.model.network.layers)

    def export(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.model, self.model.describe()


class OnePassRecipe(WorldRecipe):
    """Imagines a few frames from two, and minimises each one's root mean squared code error."""

    @property
    def network(self) -> OnePassNetwork:
        assert isinstance(self.model.network, OnePassNetwork)
        return self.model.network

    @staticmethod
    def window(config: WorldConfig, spec: WorldSpec, corpus: Corpus) -> tuple[int, range]:
        # Every step of an episode, the first and the last too, is some example's first to predict.
        return PROMPT + config.unroll, range(PROMPT - 1, PROMPT)

    def learn_frames(self, batch: Batch, step: int) -> dict[str, Tensor]:
        # Early on, a second imagined frame teaches less than a second example would.
        config = self.config
        ahead = 1 + config.unroll * step // self.steps if config.grow_unroll else config.unroll
        return self._losses(self.clips(batch).during(0, PROMPT + ahead), config.corruption)

    def evaluate(self, batch: Batch) -> dict[str, Tensor]:
        clips = self.clips(batch).during(0, PROMPT + self.horizon)
        with torch.autocast(self.model.device.type, enabled=False):
            imagined, true = imagined_frames(self.model, clips, clips.actions), true_frames(clips)
        last, future = true[:, PROMPT - 1 : PROMPT], true[:, PROMPT:]
        return self._losses(clips, noise=0) | {
            "psnr": psnr(squared_error(imagined, future).mean(dim=(1, 2))),
            "psnr_repeat_last": psnr(squared_error(last, future).mean(dim=(1, 2))),
        }

    def _losses(self, clips: Clips, noise: float) -> dict[str, Tensor]:
        codes = self.model.tokenizer.quantizer.codes(clips.tokens)
        prompt = codes[:, :PROMPT]
        if noise:  # The same in both frames, as drift is.
            prompt = prompt + noise * torch.randn_like(prompt[:, :1])
        first = None
        if self.network.recalls:
            assert clips.first is not None
            first = self.model.tokenizer.quantizer.codes(clips.first)
        imagined, summary = self.network(prompt, clips.actions[:, :-1], first)

        error = ((imagined - codes[:, PROMPT:]) / self.network.change).square().mean(dim=(2, 3, 4))
        loss = ((error + _SMOOTHING).sqrt() * clips.real[:, PROMPT:]).mean(dim=1)
        heads = self.model.heads.losses(summary, clips.during(PROMPT - 1, -1))
        terms = {name: values.mean(dim=1) for name, values in heads.items()}
        return {"loss": loss + _HEAD_WEIGHT * sum(terms.values())} | terms


class TokenByTokenRecipe(WorldRecipe):
    """The sum of the tokens' and the heads' losses, each averaged over its own valid labels."""

    @staticmethod
    def window(config: WorldConfig, spec: WorldSpec, corpus: Corpus) -> tuple[int, range]:
        context = config.network.context
        if spec.trained_heads:
            # Without padding, ends and successes would only ever be seen in the last position.
            return context, range(1)
        return context, range(min(context, min(frame_counts(corpus, spec.stride))))

    def clips_in_context(self, batch: Batch) -> Clips:
        return self.clips(batch).during(0, self.config.network.context)

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        clips = self.clips_in_context(batch)
        known = {"tokens": _scored(clips)} | self.model.heads.known(clips)
        return {name: mask.sum() for name, mask in known.items()}

    def learn_frames(self, batch: Batch, step: int) -> dict[str, Tensor]:
        clips = self.clips_in_context(batch)
        seen = self._corrupt(clips.tokens) if self.training else clips.tokens
        logits, summary = self.model.network(seen, clips.actions)
        targets = clips.tokens.flatten(1)[:, 1:]
        surprise = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        losses = {"tokens": surprise.view_as(targets) * _scored(clips)}
        losses |= self.model.heads.losses(summary, clips)
        return {name: values.sum(dim=1) for name, values in losses.items()}

    def _corrupt(self, tokens: Tensor) -> Tensor:
        """Each clip at a rate of its own. The targets stay clean."""
        if not self.config.corruption:
            return tokens
        rate = self.config.corruption * torch.rand(len(tokens), 1, 1, 1, device=tokens.device)
        replaced = torch.rand(tokens.shape, device=tokens.device) < rate
        return torch.randint_like(tokens, self.model.tokenizer.vocabulary).where(replaced, tokens)


def _scored(clips: Clips) -> Tensor:
    """Which tokens after the very first are not padding, bool (batch, tokens − 1)."""
    return clips.real[..., None, None].expand_as(clips.tokens).flatten(1)[:, 1:]


def check(config: WorldConfig, split: Split, origin: Origin) -> None:
    split = split.at_rate(split.train.fps)
    _shapes(config, split, origin)
    for corpus in filter(None, (split.train, split.val)):
        horizon_of(corpus, config.stride)
    if not (config.network.is_one_pass or config.tokenizer or config.init or origin.checkpoint):
        check_vocabulary(config.parent.quantizer.vocabulary)


def job(config: WorldConfig, split: Split, origin: Origin) -> Job:
    split, parent = split.at_rate(split.train.fps), origin.parent
    spec = WorldSpec(
        tokenizer=parent.spec,
        network=config.network,
        stride=config.stride,
        heads=config.heads,
        keep_detail=config.keep_detail,
        read=config.settings_of(0)[0],
        **_shapes(config, split, origin),
    )
    _announce(spec, split.train)
    model = WorldModel(spec)
    model.tokenizer.load_state_dict(parent.state_dict())

    horizon = horizon_of(split.val, spec.stride) if split.val else HORIZON
    kind = OnePassRecipe if spec.network.is_one_pass else TokenByTokenRecipe
    length, real = kind.window(config, spec, split.train)
    train = clips_of(split.train, spec, length, real=real, tokenizer=parent)
    recipe = kind(model, config, Timeline(config, len(train)).steps, horizon)
    if not split.val:
        return Job(recipe, train, None)
    length, real = max(length, _FRAMES_SHOWN), range(PROMPT + horizon)
    val = clips_of(split.val, spec, length, real=real, tokenizer=parent, with_frames=True)
    return Job(recipe, train, val)


def _shapes(config: WorldConfig, split: Split, origin: Origin) -> dict[str, Any]:
    """The fields of the spec that come from the data."""
    train, datasets = split.train.datasets, split.datasets
    actions = shapes.action_space(datasets)
    cameras = shapes.chosen_cameras(config, train[0])
    success, judge = success_and_judge(config, split, origin.checkpoint)
    unlabelled = shapes.unlabelled_heads(config.heads, train, success)
    state = max(map(shapes.state_widths, train), key=len) if "state" in config.heads else {}
    for dataset in datasets:
        shapes.cameras_in(dataset, cameras)
        shapes.check_state(dataset, state)
    found = {"actions": actions, "cameras": cameras, "state": state, "success": success}
    return found | {"fps": split.train.fps, "unlabelled_heads": unlabelled, "judge": judge}


def _announce(spec: WorldSpec, corpus: Corpus) -> None:
    if others := [camera for camera in corpus.datasets[0].cameras if camera not in spec.cameras]:
        log.info(f"Imagining {', '.join(spec.cameras)}. --cameras all adds {', '.join(others)}.")
    if spec.success.reward is not None:
        log.info(f"A step with a reward of {spec.success.reward:g} or more counts as a success.")
    if spec.unlabelled_heads:
        names = " and ".join(spec.unlabelled_heads)
        log.info(f"The data has no labels for {names}, which stay untrained and unused.")
