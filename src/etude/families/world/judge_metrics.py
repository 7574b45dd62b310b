"""How well the judge tells true episodes that succeeded from those that failed."""

import numpy as np
import torch

from etude.data.corpus import Corpus
from etude.data.episode import Dataset, spread
from etude.data.frames import resize
from etude.errors import BadSampleError
from etude.families.world import shapes
from etude.families.world.actions import checked_actions
from etude.families.world.judge import LIKELY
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

    rates = []
    for succeeded, episodes in groups.items():
        usual = np.mean([len(dataset[index]) for dataset, index in episodes]) / model.spec.stride
        chosen = spread(len(episodes), max(round(_ENOUGH_FRAMES / usual), 4))
        verdicts = [_verdict(model, *episodes[place]) for place in chosen]
        if not (right := [verdict == succeeded for verdict in verdicts if verdict is not None]):
            return []
        rates.append(np.mean(right))
    key, label = "judge_accuracy", "Outcomes judged rightly, successes and failures counting alike"
    return [
        Figure(key, label, float(np.mean(rates))),
        Figure(f"{key}_baseline", "Always the same verdict", 0.5, "", key),
    ]


def _verdict(model: WorldModel, dataset: Dataset, index: int) -> bool | None:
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
    return 1 - failing > LIKELY
