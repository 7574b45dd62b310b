"""From observations as a robot or a simulator gives them to what a policy's network takes."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from etude.data.frames import resize
from etude.data.keys import Selection
from etude.data.pixels import FLIPPED_AXES
from etude.errors import DataError
from etude.families.inputs import as_array, as_floats, checked_images
from etude.families.policy.config import PolicySpec
from etude.families.policy.interface import Interface, Observation
from etude.sim.keys import KeyMap


class Seen(NamedTuple):
    """One or more steps of one episode, the oldest first."""

    frames: list[np.ndarray]
    """For each camera, uint8 (steps, height, width, 3), at the network's size."""
    state: np.ndarray
    """Float32 (steps, width)."""

    @classmethod
    def of(cls, observation: Observation, spec: PolicySpec, is_whole: bool = False) -> "Seen":
        """Each value may have a leading axis of steps. Further keys are ignored.

        Args:
            is_whole: No earlier steps are kept for it, so it must bring any that are needed.
        """
        names, history = spec.robot.state_names if spec.robot else {}, spec.senses.history
        arrays = arrays_of(observation, KeyMap(spec.cameras, spec.state, spec.rename), names)
        axes = {key: 3 if key in spec.cameras else 1 for key in arrays}
        if is_whole and spec.needs_history and all(arrays[key].ndim == axes[key] for key in arrays):
            raise DataError(
                f"The policy reads {history} steps, and would take one alone for a robot at rest. "
                "Give each value a leading axis of the latest steps, the oldest first; or use "
                "etude.Controller; or train policy-small, which can do without."
            )
        parts = {
            key: value.reshape(-1, *value.shape[-axes[key] :]) for key, value in arrays.items()
        }
        steps = max(map(len, parts.values()))
        for key, part in parts.items():
            if len(part) != steps or not 0 < steps <= history:
                most = f"{history} steps at most, and as many of each key" if history > 1 else 1
                raise DataError(f"{key} has {len(part):,} steps. Give {most}.")
        frames = [
            np.array(
                resize(
                    np.ascontiguousarray(np.flip(parts[key], FLIPPED_AXES[spec.flip])), camera.size
                )
            )
            for key, camera in spec.cameras.items()
        ]
        states = [np.zeros((steps, 0), np.float32), *(parts[key] for key in spec.state)]
        return cls(frames, np.concatenate(states, axis=1))

    @classmethod
    def joined(cls, steps: Sequence["Seen"], history: int) -> "Seen":
        """The last `history` steps. If there are too few, the first repeats, as in training."""

        def recent(parts: Sequence[np.ndarray]) -> np.ndarray:
            whole = np.concatenate(parts)
            return whole[np.arange(len(whole) - history, len(whole)).clip(0)]

        cameras = zip(*(step.frames for step in steps), strict=True)
        return cls([recent(camera) for camera in cameras], recent([step.state for step in steps]))


def prompt_of(observation: Observation) -> str | None:
    """Under `prompt`, or under `task` as in LeRobot's data sets."""
    prompt = observation.get("prompt", observation.get("task"))
    if isinstance(prompt, np.ndarray) and prompt.size == 1:
        prompt = prompt.item()
    if isinstance(prompt, bytes):
        return prompt.decode(errors="replace")
    if prompt is not None and not isinstance(prompt, str):
        raise DataError(f"The `prompt` must be text, not {type(prompt).__name__}.")
    return prompt


def arrays_of(
    observation: Observation, keys: KeyMap, names: Mapping[str, Sequence[str]]
) -> dict[str, np.ndarray]:
    """Checked, under the policy's keys: uint8 (..., height, width, 3), and float32 (..., width).

    The joints in `names` may also come one by one, in any order, as from LeRobot's robots.
    """
    if not isinstance(observation, Mapping):
        wanted = ", ".join([*keys.cameras, *keys.state])
        raise DataError(f"An observation must be a dictionary, with the keys {wanted}.")
    values = {key: value for key, value in observation.items() if isinstance(key, str)}
    taken: set[str] = set()
    for key, joints in names.items():
        given = values.get(key, values)
        if isinstance(given, Mapping) and (key in values or any(name in given for name in joints)):
            if missing := [name for name in joints if name not in given]:
                has = ", ".join(map(str, given))
                raise DataError(f"The observation lacks {', '.join(missing)}. It has {has:.300}.")
            if given is values and taken & {*joints}:
                raise DataError(f"{key} names the same joints as another key. Give it under {key}.")
            taken |= {*joints} if given is values else set()
            values[key] = np.moveaxis(as_floats([given[name] for name in joints], key), 0, -1)
    arrays = {}
    for key in keys.cameras:
        [name] = _find(key, values, keys).keys
        arrays[key] = checked_images(values[name], name, "(height, width, 3)", axes=(3, 4))
    for key, width in keys.state.items():
        state = numbers_at(_find(key, values, keys), values)
        is_steps = state.ndim > 1 and state.size == len(state) * width > 0
        if state.size != width and not is_steps:
            raise DataError(f"{key} must be {width} numbers, not of shape {state.shape}.")
        arrays[key] = state.reshape(-1, width) if is_steps else state.reshape(width)
    return arrays


def numbers_at(selection: Selection, values: Observation) -> np.ndarray:
    """Only the last axis is cut, so a leading axis of steps stays."""
    if selection.is_whole_key:
        return as_floats(values[selection.keys[0]], selection.keys[0])
    pieces = [np.atleast_1d(as_floats(values[key], key))[..., cut] for key, cut in selection.parts]
    is_alike = len({piece.shape[:-1] for piece in pieces}) == 1
    return np.concatenate(pieces, axis=-1) if is_alike else np.zeros(0)


def checked_step(observation: Observation, interface: Interface) -> dict[str, Any]:
    """A copy of one tick, since cameras reuse their buffers. All of it, if no keys are known."""
    arrays: dict[str, Any] = arrays_of(observation, interface.keys, interface.state_names)
    for key, value in arrays.items():
        axes = 3 if key in interface.cameras else 1
        if value.ndim > axes and len(value) != 1:
            raise DataError(f"{key} has {len(value):,} steps. Give only the present one.")
        arrays[key] = value.reshape(value.shape[-axes:]).copy()
    if arrays:
        return arrays
    for key, value in observation.items():
        if as_array(value, key).dtype.kind == "f":
            as_floats(value, key)
    return deepcopy(dict(observation))


def _find(key: str, values: Observation, keys: KeyMap) -> Selection:
    if selection := keys.find(key, values):
        return selection
    has = ", ".join(list(values)[:8]) or "none"
    raise DataError(f"The observation has no key {key!r}. Its keys are {has:.300}.")
