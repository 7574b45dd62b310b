"""How well the heads do along imagined frames."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from etude.families.world.clips import Clips
from etude.families.world.config import PROMPT
from etude.families.world.imagination import Imagination, Prompt
from etude.families.world.model import WorldModel
from etude.report.evaluation import Figure


def head_figures(model: WorldModel, batches: Iterable[Clips]) -> list[Figure]:
    guessed, true, resting = defaultdict(list), defaultdict(list), []
    for clips in batches:
        actions, labels = clips.actions.cpu().numpy(), clips.labels
        state = np.zeros((len(actions), 0), np.float32)
        if clips.state is not None:
            state = clips.state[:, PROMPT - 1].cpu().numpy()
        frames = [part[:, :PROMPT].cpu().numpy() for part in clips.frames]
        imagination = Imagination(model, Prompt(frames, actions[:, : PROMPT - 1], state))
        for time in range(PROMPT - 1, actions.shape[1] - 1):
            resting.append(state)
            for label, guess in imagination.step(actions[:, time]).guesses.items():
                guessed[label].append(guess)
                true[label].append(labels[label][:, time].cpu().numpy())

    figures = []
    for label in guessed:
        guess, truth = np.concatenate(guessed[label]), np.concatenate(true[label])
        known = np.isfinite(truth.reshape(len(truth), -1)).all(axis=1)
        guess, truth = guess[known], truth[known]
        if not known.any():
            continue
        if label == "state":
            scale, still = model.heads.state.scale.cpu().numpy(), np.concatenate(resting)[known]
            errors = (guess - truth) / scale, (still - truth) / scale
            figures += _errors(label, "State error, in deviations", "Standing still", *errors)
        elif label == "reward":
            truth = truth if "reward" in model.heads.trained else np.sign(truth)
            errors = guess - truth, truth - truth.mean()
            figures += _errors(label, "Reward error", "Always the mean", *errors)
        elif 0 < (truth > 0).mean() < 1:
            figures += _detection(label, guess > 0.5, truth > 0)
    return figures


def _errors(label: str, title: str, baseline: str, *errors: np.ndarray) -> list[Figure]:
    own, other = (float(np.sqrt(np.mean(error**2))) for error in errors)
    key = f"{label}_error"
    return [Figure(key, title, own), Figure(f"{key}_baseline", baseline, other, "", key)]


def _detection(label: str, said: np.ndarray, happened: np.ndarray) -> list[Figure]:
    """The F1 score, since never saying so would be right at nearly every step."""

    def f1(guess: np.ndarray) -> float:
        return float(2 * (guess & happened).sum() / (guess.sum() + happened.sum()))

    key = f"{label}_f1"
    return [
        Figure(key, f"F1 of {label}, to the exact step", f1(said)),
        Figure(f"{key}_baseline", "Always saying so", f1(np.ones_like(said)), "", key),
    ]
