"""A tokenizer's figures on held-out images."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

from etude.data.corpus import Corpus
from etude.data.windows import pictures_of
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.pixels import to_floats
from etude.nn.image_quality import psnr, squared_error, ssim
from etude.report.evaluation import Evaluation, Figure

_BATCH_SIZE = 64


@torch.no_grad()
def evaluate(model: Tokenizer, corpus: Corpus) -> Evaluation:
    totals: dict[str, float] = defaultdict(float)
    histograms, count = [], 0
    for batch in _batches(corpus, model.spec.image_size):
        images = to_floats(batch, model.device)
        codes = model.to_codes(images)
        guesses = {"": model.to_images(codes), "_mean_image": model.mean_image.expand_as(images)}
        for suffix, guess in guesses.items():
            totals[f"psnr{suffix}"] += psnr(squared_error(guess, images)).sum().item()
            totals[f"ssim{suffix}"] += ssim(guess, images).sum().item()
        tokens = model.quantizer.tokens(codes).cpu().numpy()
        histograms.append(np.unique(tokens, return_counts=True))
        count += len(images)

    seen, counts = map(np.concatenate, zip(*histograms, strict=True))
    shares = np.bincount(np.unique(seen, return_inverse=True)[1], counts) / counts.sum()
    means = {key: total / count for key, total in totals.items()}
    per_image = math.prod(model.grid)
    baseline = "The mean training image"
    height, width = model.spec.image_size
    return Evaluation(
        f"{count:,} images encoded and decoded at {height}×{width}, each scored alone.",
        [
            Figure("psnr", "PSNR", means["psnr"], "dB"),
            Figure("psnr_mean_image", baseline, means["psnr_mean_image"], "dB", "psnr"),
            Figure("ssim", "SSIM", means["ssim"]),
            Figure("ssim_mean_image", baseline, means["ssim_mean_image"], "", "ssim"),
            Figure("tokens_per_image", "Tokens per image", per_image),
            Figure("bits_per_image", "Bits per image", per_image * math.log2(model.vocabulary)),
            Figure("codes_used", "Distinct tokens seen", len(shares)),
            Figure("code_usage", "Share of all tokens seen", len(shares) / model.vocabulary),
            Figure("perplexity", "Perplexity of tokens", math.exp(-shares @ np.log(shares))),
        ],
    )


def _batches(corpus: Corpus, size: tuple[int, int]) -> Iterator[np.ndarray]:
    pictures = pictures_of(corpus, size)
    for start in range(0, len(pictures), _BATCH_SIZE):
        indices = range(start, min(start + _BATCH_SIZE, len(pictures)))
        yield np.stack([pictures[index]["image"] for index in indices])
