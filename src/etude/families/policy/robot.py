"""What the demonstrations say about the robot: its joints, and how it is commanded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from etude.data.cached import Actions
from etude.data.control import fit_control
from etude.data.episode import Dataset
from etude.families.inputs import state_keys_in
from etude.families.policy.config import PolicySpec, Ranges, RobotSpec
from etude.families.policy.interface import Interface, short_way
from etude.families.skills.shapes import states_for


def robot_spec(datasets: Sequence[Dataset], spec: PolicySpec) -> RobotSpec:
    """The limits that come with --init only widen."""
    state, before = spec.state, spec.robot
    actions = [each for dataset in datasets for each in Actions(dataset).episodes()]
    states = [np.zeros((len(each), 0)) for each in actions]
    if state:
        states = [each for dataset in datasets for each in states_for(dataset, state).episodes()]
    control, first = fit_control(actions, states, datasets[0].fps), datasets[0]
    steps = [
        np.abs(short_way(np.diff(each, axis=0), spec.chunk.wraps)).max(axis=0, initial=0)
        for each in actions
    ]
    starts = [each[0] for each in states]
    if before:
        steps.append(before.largest_step)
        starts += [*np.reshape(before.start_range, (-1, 2)).T]
    keys = zip(state, state_keys_in(first, state), strict=True)
    state_names = {key: tuple(first.names[own]) for key, own in keys if own in first.names}
    action_names = tuple(first.names.get(first.action_key or "", ()))
    joints = Interface(state=state, state_names=state_names).joints
    pairs = {link.action: link.state for link in control.links if link.kind == "position"}
    pairs |= {n: joints.index(name) for n, name in enumerate(action_names) if name in joints}
    commands, readings = np.concatenate(actions).T, np.concatenate(states).T
    # A leader's calibration or a sagging joint leaves a gap, which another unit would far exceed.
    measured = {
        n: joint
        for n, joint in pairs.items()
        if np.abs(commands[n] - readings[joint]).mean() <= 0.25 * np.ptp(commands[n])
    }
    kinds = [] if control.kind == "unknown" else control.kinds
    return RobotSpec(
        state_names=state_names,
        action_names=action_names,
        start_range=ranges(np.min(starts, axis=0), np.max(starts, axis=0)),
        is_position=tuple(kind == "position" for kind in kinds),
        follows=tuple(measured.get(n, -1) for n in range(actions[0].shape[1])),
        largest_step=tuple(np.max(steps, axis=0).tolist()),
    )


def ranges(low: Any, high: Any) -> Ranges:
    """Of arrays or tensors. Empty for an imported model, whose limits are those of float32."""
    ends = tuple(zip(low.tolist(), high.tolist(), strict=True))
    return ends if all(top - bottom < 1e30 for bottom, top in ends) else ()


def completed(interface: Interface, anchors: Sequence[int]) -> Interface:
    """Tell positions from velocities by their ranges, if the model does not say."""
    if interface.is_position or not (interface.action_range and interface.state_range):
        return interface
    low, high = np.array(interface.action_range).T[:, :, None]
    bottom, top = np.array(interface.state_range).T
    overlap = np.minimum(high, top) - np.maximum(low, bottom)
    is_measured = (overlap > 0.7 * (np.maximum(high, top) - np.minimum(low, bottom))).any(axis=1)
    are_targets = bool(anchors) or is_measured.mean() > 0.5
    # Zero is no way to stand still if the demonstrations never came near it.
    is_position = are_targets | ((low > 0) | (high < 0))[:, 0]
    return replace(interface, is_position=tuple(is_position.tolist()), follows=tuple(anchors))
