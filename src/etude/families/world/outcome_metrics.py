"""How well the heads do along imagined frames, and the success classifier along true ones."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import torch

from etude.data.corpus import Corpus
from etude.data.episode import Dataset, Episode, spread
from etude.errors import BadSampleError
from etude.families.inputs import cameras_in
from etude.families.world.actions import checked_actions
from etude.families.world.clips import Clips
from etude.families.world.config import PROMPT
from etude.families.world.imagination import Imagination, Prompt
from etude.families.world.labels import Labels
from etude.families.world.model import WorldModel
from etude.report.evaluation import Figure

_ENOUGH_FRAMES = 3000
"""Of each outcome."""
_MOST_EPISODES = 400
_FRAMES_AT_ONCE = 64


def head_figures(model: WorldModel, batches: Iterable[Clips]) -> list[Figure]:
    predictions, true, resting = defaultdict(list), defaultdict(list), []
    for clips in batches:
        actions = clips.actions.cpu().numpy()
        states = clips.states.get("state", torch.zeros(*actions.shape[:2], 0))
        state = states[:, PROMPT - 1].cpu().numpy()
        robot = clips.robot_state[:, :PROMPT].cpu().numpy()
        prompt = Prompt(clips.prompt(), actions[:, : PROMPT - 1], state, robot_state=robot)
        imagination = Imagination(model, prompt)
        for time in range(PROMPT - 1, actions.shape[1] - 1):
            resting.append(state)
            for label, predicted in imagination.advance(actions[:, time]).items():
                predictions[label].append(predicted)
                true[label].append(clips.labels[label][:, time].cpu().numpy())

    figures = []
    for label in predictions:
        predicted, truth = np.concatenate(predictions[label]), np.concatenate(true[label])
        known = np.isfinite(truth.reshape(len(truth), -1)).all(axis=1)
        predicted, truth = predicted[known], truth[known]
        if not known.any():
            continue
        if label == "state":
            scale, still = model.heads.state.scale.cpu().numpy(), np.concatenate(resting)[known]
            errors = (predicted - truth) / scale, (still - truth) / scale
            figures += _errors(label, "State error, in deviations", "Standing still", *errors)
        elif label == "reward":
            truth = truth if "reward" in model.heads.trained else np.sign(truth)
            errors = predicted - truth, truth - truth.mean()
            figures += _errors(label, "Reward error", "Always the mean", *errors)
        elif 0 < (truth > 0).mean() < 1:
            figures += _detection(label, predicted > 0.5, truth > 0)
    return figures


def _errors(label: str, title: str, baseline: str, *errors: np.ndarray) -> list[Figure]:
    own, other = (float(np.sqrt(np.mean(error**2))) for error in errors)
    key = f"{label}_error"
    return [Figure(key, title, own), Figure(f"{key}_baseline", baseline, other, "", key)]


def _detection(label: str, said: np.ndarray, happened: np.ndarray) -> list[Figure]:
    """The F1 score, since never saying so would be right at nearly every step."""

    def f1(predicted: np.ndarray) -> float:
        return float(2 * (predicted & happened).sum() / (predicted.sum() + happened.sum()))

    key = f"{label}_f1"
    return [
        Figure(key, f"F1 of {label}, to the exact step", f1(said)),
        Figure(f"{key}_baseline", "Always saying so", f1(np.ones_like(said)), "", key),
    ]


def classifier_figures(model: WorldModel, corpus: Corpus) -> list[Figure]:
    """Nothing unless some episodes are known to have succeeded, and some to have failed."""
    groups: list[list[tuple[Dataset, Episode]]] = [[], []]
    for dataset in corpus.datasets:
        labels = Labels(dataset, "success", model.spec.success, lenient=True)
        for index in spread(len(dataset), _MOST_EPISODES):
            known = labels.compute(index, 0, len(dataset[index]))
            if np.isfinite(known).any():
                groups[int((known > 0).any())].append((dataset, dataset[index]))
    failed, succeeded = scores = [list[float](), list[float]()]
    for episodes, probabilities in zip(groups, scores, strict=True) if all(groups) else ():
        usual = np.mean([len(episode) for _, episode in episodes]) / model.spec.stride
        for index in spread(len(episodes), max(round(_ENOUGH_FRAMES / usual), 4)):
            with suppress(BadSampleError):
                probabilities.append(_success_probability(model, *episodes[index]))
    if not all(scores):
        return []
    # A success ends its episode, so the order of the probabilities counts more than their size.
    auc = float(np.sign(np.subtract.outer(succeeded, failed)).mean() + 1) / 2
    return [
        Figure("judge_auc", "AUC of the success classifier", auc),
        Figure("judge_auc_baseline", "Guessing", 0.5, "", "judge_auc"),
    ]


def _success_probability(model: WorldModel, dataset: Dataset, episode: Episode) -> float:
    """That any step succeeded."""
    spec = model.spec
    assert model.judge is not None
    # The last action repeats to fill a stride, as in training.
    steps = np.arange(len(episode) + -len(episode) % spec.stride).clip(max=len(episode) - 1)
    actions = torch.tensor(checked_actions(episode.actions[steps], spec), device=model.device)
    failing, first = 1.0, None
    for start in range(0, len(actions), _FRAMES_AT_ONCE):
        span = slice(start * spec.stride, (start + _FRAMES_AT_ONCE) * spec.stride)
        views = (episode[key][span][:: spec.stride] for key in cameras_in(dataset, spec.cameras))
        codes = model.network.encode([torch.tensor(each, device=model.device) for each in views])
        state = codes.new_zeros(len(codes), sum(model.judge.widths.values()))
        first, taken = codes[0] if first is None else first, actions[start : start + len(codes)]
        probabilities, _ = model.judge.read(first.expand_as(codes), codes, taken, state)
        failing *= (1 - probabilities).prod().item()
    return 1 - failing
