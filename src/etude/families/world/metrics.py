"""A world model's figures on held-out clips, each beside its baselines."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from etude.data.corpus import Corpus
from etude.data.mixture import Mixture
from etude.data.problems import counted
from etude.errors import BadSampleError, DataError
from etude.families.tokenizer import perceptual
from etude.families.tokenizer.config import ImageMetrics
from etude.families.world import shapes
from etude.families.world.clips import Clips, clips_of, horizon_of
from etude.families.world.config import PROMPT
from etude.families.world.horizon import horizon_figures
from etude.families.world.imagination import continued
from etude.families.world.model import WorldModel
from etude.families.world.outcome_metrics import classifier_figures, head_figures
from etude.nn.image_quality import psnr
from etude.report.evaluation import Evaluation, Figure

log = logging.getLogger(__name__)

_ENOUGH_CLIPS = 500
"""With more steps than this, clips start several steps apart. Close ones say much the same."""
_PIXELS_AT_ONCE = 2**17
_MOVED = 0.05
"""A pixel has moved once a colour is this far from the prompt's last frame: 13 shades of 255."""

_MEASURES = {
    "psnr": ("PSNR of imagined frames", "dB"),
    "psnr_moving": ("PSNR of the pixels that move", "dB"),
    "ssim": ("SSIM of imagined frames", ""),
    "lpips": ("LPIPS of imagined frames", ""),
    "resnet18": ("ResNet-18 distance of imagined frames", ""),
}
_BASELINES = {
    "_repeat_last": "Repeating the last frame",
    "_shuffled_actions": "Another clip's actions",
    "_tokenizer": "The true frames' tokens, decoded",
}


@torch.no_grad()
def evaluate(
    model: WorldModel, corpus: Corpus, options: ImageMetrics, enough: int = _ENOUGH_CLIPS
) -> Evaluation:
    """`enough` is about how many clips are scored."""
    spec = model.spec
    shapes.check_suits(corpus.datasets, spec)
    horizon = horizon_of(corpus, spec.stride)
    comparisons = perceptual.comparisons(options, model.device)

    def examples_every(hop: int) -> Mixture:
        length = PROMPT + horizon
        return clips_of(corpus, spec, length, real=range(length), sizes=spec.sizes, hop=hop)

    examples = examples_every(math.ceil(len(examples_every(1)) / enough))
    counts = np.concatenate([part.counts for part in examples.parts])
    chosen = _readable(examples, len(examples), corpus)
    episodes = np.arange(len(counts)).repeat(counts)[chosen]
    own = _batches(model, examples, chosen)
    others = _batches(model, examples, [chosen[donor] for donor in choose_donors(episodes)])
    scores = defaultdict(list)
    for clips, donors in zip(own, others, strict=True):
        for key, values in _scores(model, clips, donors.actions, comparisons).items():
            scores[key].append(values.cpu())

    figures = _figures({key: torch.cat(parts) for key, parts in scores.items()})
    figures += horizon_figures(model, corpus)
    figures += model.network.figures(_batches(model, examples, chosen))
    if spec.trained_heads:
        figures += head_figures(model, _batches(model, *_every_step_once(model, corpus, horizon)))
    if spec.judge:
        figures += classifier_figures(model, corpus)
    by_horizon = [
        {"horizon": ahead + 1} | {f.key: f.series[ahead] for f in figures if f.series}
        for ahead in range(horizon)
    ]
    sizes = " and ".join(dict.fromkeys(f"{height}×{width}" for height, width in spec.sizes))
    spaced = f", {spec.stride} steps apart," * (spec.stride > 1)
    sources = counted(len(np.unique(episodes)), "episode")
    if episodes[0] == episodes[-1]:
        sources = "one episode, which also lends the other actions"
    return Evaluation(
        f"{horizon} frames{spaced} imagined from {PROMPT} true ones at {sizes}, in "
        f"{len(chosen):,} clips of {sources}. Squared error is pooled over each clip.",
        figures,
        {"by_horizon": by_horizon} | ({} if model.tokenizer else {"psnr_tokenizer": None}),
        series="Frames ahead",
    )


def imagined_frames(model: WorldModel, clips: Clips, actions: Tensor) -> list[Tensor]:
    """Each camera's frames after the prompt, as `imagine` gives them, but from 0 to 1."""
    state = clips.robot_state[:, :PROMPT].cpu().numpy()
    videos = continued(model, clips.prompt(), actions[:, :-1].cpu().numpy(), state=state)
    return [torch.from_numpy(video).to(model.device) / 255 for video in videos]


def pixels_of(cameras: Sequence[Tensor]) -> Tensor:
    """(batch, time, the pixels of all, 3)."""
    return torch.cat([frames.flatten(2, 3) for frames in cameras], dim=2)


def choose_donors(episodes: np.ndarray) -> np.ndarray:
    """For each clip a random one of another episode, or if there is none, the one half-way round.

    Args:
        episodes: The episode of each clip, in ascending order.
    """
    count = len(episodes)
    if episodes[0] == episodes[-1]:
        return (np.arange(count) + count // 2) % count
    first, after = (episodes.searchsorted(episodes, side) for side in ("left", "right"))
    outside = count - (after - first)
    return (after + np.random.default_rng(0).integers(outside)) % count


def _every_step_once(model: WorldModel, corpus: Corpus, horizon: int) -> tuple[Mixture, list[int]]:
    """Clips end to end, since what the heads predict is rare and comes at an episode's end."""
    spec, last = model.spec, range(PROMPT - 1, PROMPT)
    hop = horizon * spec.stride
    examples = clips_of(corpus, spec, PROMPT + horizon, real=last, sizes=spec.sizes, hop=hop)
    return examples, _readable(examples, min(len(examples), 4 * _ENOUGH_CLIPS), corpus)


def _readable(examples: Mixture, count: int, corpus: Corpus) -> list[int]:
    """The first so many indices, without the damaged ones if the run skips those."""
    if not corpus.skip_bad:
        return list(range(count))
    indices = []
    for index in range(count):
        with suppress(BadSampleError):
            examples[index]
            indices.append(index)
    if not indices:
        raise DataError("Every held-out clip is damaged. `etude inspect` says how.")
    if len(indices) < count:
        log.warning(f"Leaving out {count - len(indices)} damaged clips.")
    return indices


def _batches(model: WorldModel, examples: Mixture, indices: Sequence[int]) -> Iterator[Clips]:
    spec = model.spec
    size = max(1, _PIXELS_AT_ONCE // sum(map(math.prod, spec.sizes)))
    for start in range(0, len(indices), size):
        batch = default_collate([examples[index] for index in indices[start : start + size]])
        yield Clips.of({key: part.to(model.device) for key, part in batch.items()}, spec.stride)


def _scores(
    model: WorldModel,
    clips: Clips,
    other_actions: Tensor,
    comparisons: dict[str, perceptual.Comparison],
) -> dict[str, Tensor]:
    """For each way to predict each future frame, (batch, horizon)."""
    future = [frames[:, PROMPT:] / 255 for frames in clips.frames]
    last = [
        (frames[:, PROMPT - 1 : PROMPT] / 255).expand_as(frames[:, PROMPT:])
        for frames in clips.frames
    ]
    predictions = {
        "": imagined_frames(model, clips, clips.actions),
        "_repeat_last": last,
        "_shuffled_actions": imagined_frames(model, clips, other_actions),
    }
    if tokenizer := model.tokenizer:
        decoded = (tokenizer.to_images(tokenizer.to_codes(frames)) for frames in future)
        predictions["_tokenizer"] = [(255 * frames).round() / 255 for frames in decoded]
    true = pixels_of(future)
    moved = ((true - pixels_of(last)).abs().amax(dim=-1, keepdim=True) > _MOVED).expand_as(true)
    scores = {"moved": moved.flatten(2).float().mean(dim=2)}
    for name, predicted in predictions.items():
        error = (pixels_of(predicted) - true).square()
        scores[f"psnr{name}"] = error.flatten(2).mean(dim=2)
        scores[f"psnr_moving{name}"] = (error * moved).flatten(2).mean(dim=2)
        for measure, compare in comparisons.items():
            pairs = zip(predicted, future, strict=True)
            values = torch.stack([compare(a.flatten(0, 1), b.flatten(0, 1)) for a, b in pairs])
            scores[measure + name] = values.mean(dim=0).view(true.shape[:2])
    return scores


def _figures(scores: dict[str, Tensor]) -> list[Figure]:
    moved, figures = scores["moved"], []

    def average(measure: str, values: Tensor, ahead: slice) -> float:
        pooled = values[:, ahead].mean(dim=1)
        if measure == "psnr_moving":  # Clips in which nothing moves are left out, as NaN.
            pooled = pooled / moved[:, ahead].mean(dim=1)
        return (psnr(pooled) if measure.startswith("psnr") else pooled).nanmean().item()

    for measure in filter(scores.__contains__, _MEASURES):
        title, unit = _MEASURES[measure]
        for name, label in ({"": title} | _BASELINES).items():
            if (values := scores.get(measure + name)) is None:
                continue
            whole = average(measure, values, slice(None))
            series = [average(measure, values, slice(n, n + 1)) for n in range(moved.shape[1])]
            baseline_for = measure if name else None
            figures.append(Figure(measure + name, label, whole, unit, baseline_for, series))
    value = {figure.key: figure.value for figure in figures}
    sensitivity = value["psnr"] - value["psnr_shuffled_actions"]
    return [
        *figures,
        Figure("action_sensitivity", "Gain from the true actions", sensitivity, "dB"),
        Figure("moving_share", "Share of pixels that move", moved.mean().item()),
    ]
