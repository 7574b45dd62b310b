"""How well chunks of actions survive being tokens."""

from functools import partial

import numpy as np
import torch

from etude.data.corpus import Corpus
from etude.engine.validation import spread
from etude.families.skills.chunks import chunks_of
from etude.families.skills.model import Skills
from etude.families.skills.shapes import check_suits
from etude.report.evaluation import Evaluation, Figure

_MOST_CHUNKS = 16_384
_AT_ONCE = 256


def evaluate(model: Skills, corpus: Corpus) -> Evaluation:
    check_suits(corpus.datasets, model.spec.chunk)
    examples = chunks_of(corpus, model.spec.chunk)
    indices = np.array(spread(len(examples), _MOST_CHUNKS))
    errors, found = [], []
    for first in range(0, len(indices), _AT_ONCE):
        batch = examples.read_batch(indices[first : first + _AT_ONCE])
        true, state = batch["actions"], batch["state"][:, 0] if "state" in batch else None
        found.append(model.encode(true, state))
        guesses = np.stack([model.decode(found[-1], state), true[:, :1] + 0 * true])
        tensors = {name: torch.tensor(part, device=model.device) for name, part in batch.items()}
        error_of = partial(model.scale.error, true=tensors["actions"], mask=tensors.get("mask"))
        errors.append(
            torch.stack([*map(error_of, torch.tensor(guesses, device=model.device))]).cpu()
        )
    error, baseline = torch.cat(errors, dim=1).double().mean(dim=1).tolist()
    used, distinct = usage(np.concatenate(found), model.vocabulary)
    return Evaluation(
        f"Mean absolute error of {len(indices):,} chunks of {model.spec.chunk.length} actions, "
        "encoded and decoded, in the data's units.",
        [
            Figure("action_error", "Action error", error),
            Figure("action_error_baseline", "Repeating the first", baseline, "", "action_error"),
            Figure("code_usage", "Share of the vocabulary in use", used),
            Figure("distinct_in_chunk", "Share of a chunk's tokens that differ", distinct),
        ],
    )


def usage(tokens: np.ndarray, vocabulary: int) -> tuple[float, float]:
    """For (chunks, tokens), the share of all codes that occur, and of each row that is distinct."""
    distinct = 1 + (np.diff(np.sort(tokens, axis=1), axis=1) > 0).sum(axis=1)
    return len(np.unique(tokens)) / vocabulary, float(distinct.mean() / tokens.shape[1])
