"""How well the judge tells true episodes that succeeded from those that failed."""

import numpy as np
import torch

from etude.data.corpus import Corpus
from etude.data.episode import Dataset, spread
from etude.data.frames import resize
from etude.errors import BadSampleError
from etude.families.world import shapes
from etude.families.world.actions import checked_actions
from etude.families.world.labels import Labels
from etude.families.world.model import WorldModel
from etude.report.evaluation import Figure

_ENOUGH_FRAMES = 3000
"""Of each outcome."""
_MOST_EPISODES = 400
_FRAMES_AT_ONCE = 64


def judge_figures(model: WorldModel, corpus: Corpus) -> list[Figure]:
    """Nothing unless some episodes are known to have succeeded, and some to have failed."""
    groups: dict[bool, list[tuple[Dataset, int]]] = {False: [], True: []}
    for dataset in corpus.datasets:
        labels = Labels(dataset, "success", model.spec.success, lenient=True)
        for index in spread(len(dataset), _MOST_EPISODES):
            known = labels.compute(index, 0, len(dataset[index]))
            if np.isfinite(known).any():
                groups[bool((known > 0).any())].append((dataset, index))
    if not all(groups.values()):
        return []

    failed, succeeded = (_chances(model, episodes) for episodes in groups.values())
    if not (failed and succeeded):
        return []
    # A success ends its episode, so what counts is the order of the chances more than their size.
    share = (np.sign(np.subtract.outer(succeeded, failed)).mean() + 1) / 2
    key = "judge_auc"
    return [
        Figure(key, "How often a success is judged likelier than a failure", float(share)),
        Figure(f"{key}_baseline", "Guessing", 0.5, "", key),
    ]


def _chances(model: WorldModel, episodes: list[tuple[Dataset, int]]) -> list[float]:
    usual = np.mean([len(dataset[index]) for dataset, index in episodes]) / model.spec.stride
    chosen = spread(len(episodes), max(round(_ENOUGH_FRAMES / usual), 4))
    chances = (_chance(model, *episodes[place]) for place in chosen)
    return [chance for chance in chances if chance is not None]


def _chance(model: WorldModel, dataset: Dataset, index: int) -> float | None:
    """That any step succeeded. None if the episode is damaged."""
    spec, episode, tokenizer = model.spec, dataset[index], model.tokenizer
    assert model.judge is not None
    # The last action repeats to fill a stride, as in training.
    steps = np.arange(len(episode) + -len(episode) % spec.stride).clip(max=len(episode) - 1)
    actions = torch.tensor(checked_actions(episode.actions[steps], spec), device=model.device)
    failing, opening = 1.0, None
    for first in range(0, len(actions), _FRAMES_AT_ONCE):
        span = slice(first * spec.stride, (first + _FRAMES_AT_ONCE) * spec.stride)
        try:
            views = [
                episode[c][span][:: spec.stride] for c in shapes.cameras_in(dataset, spec.cameras)
            ]
        except BadSampleError:
            return None
        sized = (resize(frames, tokenizer.spec.image_size) for frames in views)
        tokens = np.concatenate([tokenizer.encode(frames) for frames in sized], axis=1)
        codes = tokenizer.quantizer.codes(torch.tensor(tokens, device=model.device))
        state = codes.new_zeros(len(codes), sum(spec.followed_state.values()))
        opening = codes[0] if opening is None else opening
        taken = actions[first : first + len(codes)]
        chances, _ = model.judge.read(opening.expand_as(codes), codes, taken, state)
        failing *= (1 - chances).prod().item()
    return 1 - failing
