"""Whether a policy sets off from rest. One that copies its own motion has a low error, and waits.

It keeps seeing an episode's first frames, and the state does what it commands.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from etude.data.cached import state_of
from etude.data.control import Link, fit_control
from etude.data.episode import Dataset, spread
from etude.data.idle import moving_spans
from etude.families.inputs import state_keys_in
from etude.families.policy.offline.replay import AT_ONCE, Replay

SECONDS = 2
_SHARE = 0.25
"""Of how far the demonstration gets in as long, once it moves."""
_USUAL_FPS = 10


def starts_from_rest(replay: Replay) -> float:
    """The share of episodes, or NaN if no part of the state follows the actions."""
    started, parts = [], zip(replay.datasets, replay.examples.offsets, strict=False)
    for dataset, offset in parts if replay.policy.spec.state else ():
        started += _started(replay, dataset, offset)
    return float(np.mean(started)) if started else math.nan


def _started(replay: Replay, dataset: Dataset, offset: int) -> list[bool]:
    keys, chosen = state_keys_in(dataset, replay.policy.spec.state), spread(len(dataset), AT_ONCE)
    firsts = offset + np.cumsum([0, *map(len, dataset)])[chosen]
    sample = replace(dataset, episodes=[dataset[index] for index in chosen], state_keys=keys)
    actions, states = [each.actions for each in sample], [state_of(each, keys) for each in sample]
    by_fit = sorted(fit_control(actions, states, dataset.fps).links, key=lambda link: link.fit)
    links = [*{link.state: _undistorted(link, actions, states) for link in by_fit}.values()]
    moved, steps = [link.state for link in links], round(SECONDS * (dataset.fps or _USUAL_FPS))

    def reach(path: Tensor) -> float:
        path = replay.policy.senses.angles.nearest(path, path[0])
        return (path - path[0])[:, moved].norm(dim=1).max().item()

    spans = moving_spans(replace(sample, action_key=None))
    paths = _paths(replay, firsts, links, steps)
    return [
        reach(path) >= _SHARE * shown
        for path, real, span in zip(paths, states, spans, strict=True)
        if span and (shown := reach(path.new_tensor(real[span.start :][: steps + 1])))
    ]


def _undistorted(link: Link, actions: list[np.ndarray], states: list[np.ndarray]) -> Link:
    """Lag lowers a target position's fitted gain. Fed back, that alone would move the robot."""
    if link.kind != "position" or not 0.5 < link.gain < 1.5:
        return link
    unit = replace(link, gain=1, offset=0)
    pairs = (unit.pairs(*episode) for episode in zip(actions, states, strict=True))
    return replace(unit, offset=np.median(np.concatenate([done - asked for asked, done in pairs])))


def _paths(replay: Replay, firsts: np.ndarray, links: list[Link], steps: int) -> Tensor:
    """The states that the policy commands, (episodes, 1 + steps, state width)."""
    inputs, execute = replay.read(firsts).inputs, replay.policy.execute
    history, path = inputs.state.shape[1], list(inputs.state.unbind(dim=1))
    for step in range(steps):
        if step % execute == 0:
            chunks = replay.predict(inputs._replace(state=torch.stack(path[-history:], dim=1)))
        path.append(state := path[-1].clone())
        for link in links:
            command = link.gain * chunks[:, step % execute, link.action] + link.offset
            state[:, link.state] = command + (link.kind != "position") * state[:, link.state]
    return torch.stack(path[history - 1 :], dim=1)
