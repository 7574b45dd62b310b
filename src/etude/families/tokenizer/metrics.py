"""A tokenizer's figures on held-out images."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from etude.data.corpus import Corpus
from etude.data.windows import images_of
from etude.errors import BadSampleError, DataError
from etude.families.tokenizer.config import ImageMetrics
from etude.families.tokenizer.model import Tokenizer, passes
from etude.families.tokenizer.perceptual import LABELS, comparisons
from etude.families.tokenizer.pixels import to_floats
from etude.nn.image_quality import psnr, squared_error
from etude.report.evaluation import Evaluation, Figure


@torch.no_grad()
def evaluate(model: Tokenizer, corpus: Corpus, options: ImageMetrics) -> Evaluation:
    compared = comparisons(options, model.device)
    baseline, mean_image = "The mean training image", model.mean_image
    if not model.knows_its_data:
        baseline, mean_image = "The mean of these images", _mean_of(_batches(corpus, model))

    totals: dict[str, float] = defaultdict(float)
    histograms, count = [], 0
    for images in _batches(corpus, model):
        count += len(images)
        tokens = model.to_tokens(images)
        decoded = model.to_images(model.quantizer.codes(tokens))
        guesses = {"": decoded, "_mean_image": mean_image.expand_as(images)}
        for suffix, guess in guesses.items():
            totals[f"psnr{suffix}"] += psnr(squared_error(guess, images)).sum().item()
            for name, compare in compared.items():
                totals[name + suffix] += compare(guess, images).sum().item()
        histograms.append(np.unique(tokens.cpu().numpy(), return_counts=True))

    seen, counts = map(np.concatenate, zip(*histograms, strict=True))
    shares = np.bincount(np.unique(seen, return_inverse=True)[1], counts) / counts.sum()
    means = {key: total / count for key, total in totals.items()}
    figures = []
    for name, label in ({"psnr": "PSNR"} | {name: LABELS[name] for name in compared}).items():
        unit, trivial = "dB" * (name == "psnr"), f"{name}_mean_image"
        figures.append(Figure(name, label, means[name], unit))
        figures.append(Figure(trivial, baseline, means[trivial], unit, name))
    per_image = math.prod(model.grid)
    height, width = model.spec.image_size
    return Evaluation(
        f"{count:,} images encoded and decoded at {height}×{width}, each scored alone.",
        [
            *figures,
            Figure("tokens_per_image", "Tokens per image", per_image),
            Figure("bits_per_image", "Bits per image", per_image * math.log2(model.vocabulary)),
            Figure("codes_used", "Distinct tokens seen", len(shares)),
            Figure("code_usage", "Share of all tokens seen", len(shares) / model.vocabulary),
            Figure("perplexity", "Perplexity of tokens", math.exp(-shares @ np.log(shares))),
        ],
    )


def _batches(corpus: Corpus, model: Tokenizer) -> Iterator[Tensor]:
    """Every image, but for damaged ones if the run skips those."""
    examples, any_read = images_of(corpus, model.spec.image_size), False
    skipped = (BadSampleError,) if corpus.skip_bad else ()
    for part in passes(len(examples), math.prod(model.spec.image_size)):
        images = []
        for index in range(part.start, part.stop):
            with suppress(*skipped):
                images.append(examples[index]["image"])
        if images:
            any_read = True
            yield to_floats(np.stack(images), model.device)
    if not any_read:
        raise DataError("Every image to score is damaged. `etude inspect` says how.")


def _mean_of(batches: Iterator[Tensor]) -> Tensor:
    total, count = torch.zeros(()), 0
    for images in batches:
        total, count = total + images.sum(dim=0), count + len(images)
    return total / count
