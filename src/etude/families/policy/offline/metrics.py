"""Whether a policy is worth trying on the robot, from how it continues held-out demonstrations."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from etude.data.corpus import Corpus
from etude.data.problems import counted
from etude.engine.validation import spread
from etude.families.policy.config import PolicyEvaluation
from etude.families.policy.model import Policy
from etude.families.policy.offline.replay import AT_ONCE, Replay
from etude.families.policy.offline.starts import SECONDS, starts_from_rest
from etude.report.evaluation import Evaluation, Figure

_MOST_CHUNKS = 4096
_DAMPINGS = np.linspace(0, 1, 11)
"""The share of the velocity that each extrapolated step keeps. 0 repeats the previous action."""
_REPEATING = "Repeating the previous action"
_LEAST_BLIND_RATIO, _LEAST_STARTS = 1.1, 0.75


def evaluate(policy: Policy, corpus: Corpus, options: PolicyEvaluation) -> Evaluation:
    replay = Replay(policy, corpus, options.seed)
    steps = np.array(spread(len(replay.examples), _MOST_CHUNKS))
    swapped = _in_another_episode(replay, steps)
    batches = [slice(first, first + AT_ONCE) for first in range(0, len(steps), AT_ONCE)]
    noises = [replay.noise(len(steps[rows])) for rows in batches]
    parts = [_errors(replay, steps[b], swapped[b], n) for b, n in zip(batches, noises, strict=True)]
    rows = {key: torch.cat([part[key] for part in parts]).cpu().double() for key in parts[0]}
    mean: dict[str, Any] = {key: values.nanmean(dim=0).tolist() for key, values in rows.items()}
    by_task = {
        replay.tasks[int(number)]: rows["error"][rows["task"] == number].mean().item()
        for number in rows["task"].unique()
    }
    method = (
        f"Mean absolute error of {len(steps):,} chunks of {policy.spec.chunk.length} actions, in "
        "the data's units."
    )
    if len(by_task) > 1:
        worst = max(by_task, key=by_task.__getitem__)
        method += f" Of {len(by_task):,} tasks, “{worst}” has the largest, {by_task[worst]:#.4g}."
    if untaught := len({*replay.tasks} - {*replay.told}):
        method += f" For {counted(untaught, 'task')} not trained on, it is told a similar wording."
    if math.isnan(starts := starts_from_rest(replay)):
        method += " No state follows the actions, so whether it starts from rest is unknown."
    damping = _DAMPINGS[np.argmin(mean["extrapolated"])]
    simple = f"Extrapolating, damped by {damping:.1f}" if damping else _REPEATING
    executed = f"Error of the {counted(policy.execute, 'executed action')}"
    figures = [
        Figure("action_error", "Action error", mean["error"]),
        _baseline("action_error", _REPEATING, mean["repeated"]),
        _baseline("action_error", "With another episode's images", mean["blind"], "blind"),
        Figure("action_error_executed", executed, mean["executed"]),
        _baseline("action_error_executed", simple, min(mean["extrapolated"])),
        Figure("starts_from_rest", "Share of episodes that it starts", starts),
        Figure("boundary_jump", "Jump between chunks", mean["jump"]),
        _baseline("boundary_jump", "The demonstration's step there", mean["step"]),
    ]
    warnings = _warnings({figure.key: figure.value for figure in figures}, replay)
    return Evaluation(method, figures, {"action_error_by_task": by_task, "warnings": warnings})


def _baseline(key: str, label: str, value: float, suffix: str = "baseline") -> Figure:
    return Figure(f"{key}_{suffix}", label, value, baseline_for=key)


def _errors(
    replay: Replay, steps: np.ndarray, swapped: np.ndarray, noise: Tensor
) -> dict[str, Tensor]:
    """A row for each step. It is NaN where the episode ends before the next chunk."""
    examples, execute, scale = replay.read(steps), replay.policy.execute, replay.policy.chunk_scale
    inputs, true, real, past = examples.inputs, examples.actions, examples.real, examples.past

    def error(guess: Tensor, count: int | None = None) -> Tensor:
        return scale.error(guess[:, :count], true[:, :count], real[:, :count])

    chunks = blind = replay.predict(inputs, noise)
    if inputs.frames:
        blind = replay.predict(inputs._replace(frames=replay.read(swapped).inputs.frames), noise)
    ahead = torch.arange(1, execute + 1, device=true.device)[:, None]
    velocity = scale.angles.nearest(past, past[:, 1:]).diff(dim=1)
    extrapolated = (past[:, 1:] + velocity * (d**ahead).cumsum(dim=0) for d in _DAMPINGS)

    ends = (replay.firsts + replay.lengths)[replay.firsts.searchsorted(steps, "right") - 1]
    later = replay.read(np.minimum(steps + execute, ends - 1))
    goes_on = torch.tensor(steps + execute < ends, device=true.device)
    last = slice(execute - 1, execute)
    jump = scale.error(replay.predict(later.inputs)[:, :1], chunks[:, last])
    return {
        "task": inputs.task,
        "error": error(chunks),
        "repeated": error(past[:, 1:]),
        "blind": error(blind),
        "executed": error(chunks, execute),
        "extrapolated": torch.stack([error(guess, execute) for guess in extrapolated], dim=1),
        "jump": jump.where(goes_on, math.nan),
        "step": scale.error(later.actions[:, :1], true[:, last]).where(goes_on, math.nan),
    }


def _in_another_episode(replay: Replay, steps: np.ndarray) -> np.ndarray:
    """The step as far through the next episode, of the same task if there is one.

    So a policy gets no credit for images that only tell it the time or the task. A lone episode
    lends its own steps, half its length away.
    """
    count, alike = len(replay.lengths), defaultdict(list)
    for number, episode in enumerate(episode for data in replay.datasets for episode in data):
        alike[episode.task].append(number)
    following = np.roll(np.arange(count), -1)
    for numbers in (numbers for numbers in alike.values() if len(numbers) > 1):
        following[numbers] = np.roll(numbers, -1)
    own = replay.firsts.searchsorted(steps, "right") - 1
    share = ((steps - replay.firsts[own] + 0.5) / replay.lengths[own] + 0.5 * (count == 1)) % 1
    return replay.firsts[following[own]] + (share * replay.lengths[following[own]]).astype(int)


def _warnings(figures: dict[str, float], replay: Replay) -> list[str]:
    warnings = []
    error, blind = figures["action_error"], figures["action_error_blind"]
    if not replay.policy.spec.cameras and any(data.cameras for data in replay.datasets):
        warnings.append(
            "It uses no camera, so it cannot react to the scene unless its state locates the "
            "objects. Train without --cameras none."
        )
    elif replay.policy.spec.cameras and blind < _LEAST_BLIND_RATIO * error:
        warnings.append(
            f"It hardly uses its cameras: with another episode's images, its error is {blind:#.3g} "
            f"instead of {error:#.3g}. Expect it to miss objects that have moved. Record more "
            "varied demonstrations, or train for longer."
        )
    executed, baseline = figures["action_error_executed"], figures["action_error_executed_baseline"]
    if not executed <= baseline:
        warnings.append(
            f"The actions that it executes have a larger error, {executed:#.3g}, than "
            f"extrapolating the previous actions has, {baseline:#.3g}. Expect rough or drifting "
            "motion. Train for longer, or on more demonstrations."
        )
    if (starts := figures["starts_from_rest"]) < _LEAST_STARTS:
        warnings.append(
            f"It starts from rest within {SECONDS} seconds in only {starts:.0%} of the episodes, "
            "so the robot may stand still. Train for longer, or try a larger "
            "--acting.execute."
        )
    return warnings
