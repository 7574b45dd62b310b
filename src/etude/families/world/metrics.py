"""A world model's figures on held-out clips."""

import math

import numpy as np
import torch
from torch import Tensor

from etude.data.corpus import Corpus
from etude.data.mixture import Mixture
from etude.families.tokenizer.pixels import to_floats
from etude.families.world import clips
from etude.families.world.config import PROMPT
from etude.families.world.model import WorldModel
from etude.nn.image_quality import psnr, squared_error
from etude.report.evaluation import Evaluation, Figure

_ENOUGH_CLIPS = 500
"""With more steps than this, clips start several steps apart. Close ones say much the same."""
_BATCH_SIZE = 16
_LABELS = {
    "psnr": "PSNR of imagined frames",
    "psnr_repeat_last": "Repeating the last frame",
    "psnr_shuffled_actions": "Another clip's actions",
    "psnr_tokenizer": "The true frames' tokens, decoded",
}


@torch.no_grad()
def evaluate(model: WorldModel, corpus: Corpus) -> Evaluation:
    clips.check_suits(corpus, model.spec)
    hop = math.ceil(len(clips.frame_clips(corpus, model.spec)) / _ENOUGH_CLIPS)
    examples = clips.frame_clips(corpus, model.spec, hop=hop)
    episodes = _episode_numbers(examples)
    donors = choose_donors(episodes)

    batches = []
    for start in range(0, len(examples), _BATCH_SIZE):
        indices = range(start, min(start + _BATCH_SIZE, len(examples)))
        own, others = [examples[i] for i in indices], [examples[donors.item(i)] for i in indices]
        frames = to_floats(np.stack([clip["frames"] for clip in own]), model.device)
        actions = np.array([[clip["actions"][:-1] for clip in side] for side in (own, others)])
        batches.append(_errors(model, frames, *torch.from_numpy(actions).to(model.device)))
    errors = {key: torch.cat([batch[key] for batch in batches]) for key in _LABELS}

    horizon = errors["psnr"].shape[1]
    height, width = model.spec.tokenizer.image_size
    pooled = {key: psnr(error.mean(dim=1)).mean().item() for key, error in errors.items()}
    by_horizon = [
        {"horizon": ahead + 1} | {key: psnr(e[:, ahead]).mean().item() for key, e in errors.items()}
        for ahead in range(horizon)
    ]
    return Evaluation(
        f"{horizon} frames imagined from {PROMPT} at {height}×{width}, in {len(examples):,} clips "
        f"of {len(np.unique(episodes)):,} episodes. Squared error is pooled over each clip.",
        [
            Figure(key, label, pooled[key], "dB", None if key == "psnr" else "psnr")
            for key, label in _LABELS.items()
        ],
        {"by_horizon": by_horizon},
    )


def choose_donors(episodes: np.ndarray) -> np.ndarray:
    """For each clip a random other one, from another episode if there is one.

    Args:
        episodes: The episode of each clip, in ascending order.
    """
    count = len(episodes)
    groups = episodes if episodes[0] != episodes[-1] else np.arange(count)
    first, after = (groups.searchsorted(groups, side) for side in ("left", "right"))
    outside = np.maximum(count - (after - first), 1)
    return (after + np.random.default_rng(0).integers(outside)) % count


def _episode_numbers(examples: Mixture) -> np.ndarray:
    counts = np.concatenate([part.counts for part in examples.parts])
    return np.arange(len(counts)).repeat(counts)


def _errors(
    model: WorldModel, frames: Tensor, actions: Tensor, other_actions: Tensor
) -> dict[str, Tensor]:
    """The squared error of each way to guess each future frame, (batch, horizon)."""
    codes = model.tokenizer.to_codes(frames)
    last = frames[:, PROMPT - 1]

    def imagined(steps: Tensor) -> Tensor:
        return model.render(model.predict(codes[:, :PROMPT], steps), codes[:, PROMPT - 1], last)

    guesses = {
        "psnr": imagined(actions),
        "psnr_repeat_last": last[:, None],
        "psnr_shuffled_actions": imagined(other_actions),
        "psnr_tokenizer": model.tokenizer.to_images(codes[:, PROMPT:]),
    }
    # Rounded to whole shades, as `imagine` returns them.
    return {
        key: squared_error((255 * guess).round() / 255, frames[:, PROMPT:]).cpu()
        for key, guess in guesses.items()
    }
