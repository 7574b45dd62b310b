"""From observations as a robot or a simulator gives them to what a policy's network takes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from etude.data.frames import resize
from etude.data.keys import Selection
from etude.data.pixels import FLIPPED_AXES
from etude.errors import DataError
from etude.families.inputs import as_floats, checked_images
from etude.families.policy.config import PolicySpec
from etude.sim.keys import KeyMap


class Seen(NamedTuple):
    """One or more steps of one episode, the oldest first."""

    frames: list[np.ndarray]
    """For each camera, uint8 (steps, height, width, 3), at the network's size."""
    state: np.ndarray
    """Float32 (steps, width)."""

    @classmethod
    def of(cls, observation: Mapping[str, Any], spec: PolicySpec) -> "Seen":
        """Each value may have a leading axis of steps. Further keys are ignored."""
        if not isinstance(observation, Mapping):
            keys = ", ".join([*spec.cameras, *spec.state])
            raise DataError(f"An observation must be a dictionary, with the keys {keys}.")
        values = {key: value for key, value in observation.items() if isinstance(key, str)}
        history = spec.senses.history
        frames = [_frames(values, key, spec) for key in spec.cameras]
        states = [_state(values, key, width, spec) for key, width in spec.state.items()]
        steps = max(len(part) for part in (*frames, *states))
        for key, part in zip([*spec.cameras, *spec.state], [*frames, *states], strict=True):
            if len(part) != steps or steps > history:
                most = f"{history} steps at most, and as many of each key"
                raise DataError(f"{key} has {len(part)} steps. Give {most if history > 1 else 1}.")
        return cls(frames, np.concatenate([np.zeros((steps, 0), np.float32), *states], axis=1))

    @classmethod
    def joined(cls, steps: Sequence["Seen"], history: int) -> "Seen":
        """The last `history` steps. If there are too few, the first repeats, as in training."""

        def recent(parts: Sequence[np.ndarray]) -> np.ndarray:
            whole = np.concatenate(parts)
            return whole[np.arange(len(whole) - history, len(whole)).clip(0)]

        cameras = zip(*(step.frames for step in steps), strict=True)
        return cls([recent(camera) for camera in cameras], recent([step.state for step in steps]))


def prompt_of(observation: Mapping[str, Any]) -> str | None:
    """Under `prompt`, or under `task` as in LeRobot's data sets."""
    prompt = observation.get("prompt", observation.get("task"))
    if isinstance(prompt, np.ndarray) and prompt.size == 1:
        prompt = prompt.item()
    if isinstance(prompt, bytes):
        return prompt.decode(errors="replace")
    if prompt is not None and not isinstance(prompt, str):
        raise DataError(f"The `prompt` must be text, not {type(prompt).__name__}.")
    return prompt


def keys_of(spec: PolicySpec) -> KeyMap:
    return KeyMap(spec.cameras, spec.state, spec.rename)


def _frames(values: Mapping[str, Any], key: str, spec: PolicySpec) -> np.ndarray:
    [name] = _find(key, values, spec).keys
    frames = checked_images(values[name], name, "(height, width, 3)", axes=(3, 4))
    if len(frames) == 0:
        raise DataError(f"{name} is empty.")
    frames = np.flip(frames.reshape(-1, *frames.shape[-3:]), FLIPPED_AXES[spec.flip])
    return np.array(resize(np.ascontiguousarray(frames), spec.cameras[key].size))


def _state(values: Mapping[str, Any], key: str, width: int, spec: PolicySpec) -> np.ndarray:
    selection = _find(key, values, spec)
    parts = [as_floats(values[part], part) for part in selection.keys]
    if selection.is_whole_key:
        state = parts[0]
    else:  # Only the last axis is cut, so a leading axis of steps stays.
        cuts = zip(parts, selection.parts, strict=True)
        pieces = [np.atleast_1d(part)[..., chosen] for part, (_, chosen) in cuts]
        alike = len({piece.shape[:-1] for piece in pieces}) == 1
        state = np.concatenate(pieces, axis=-1) if alike else np.zeros(0)
    if state.size == width or (state.ndim > 1 and state.size == len(state) * width > 0):
        return state.reshape(-1, width)
    raise DataError(f"{key} must be {width} numbers, not of shape {state.shape}.")


def _find(key: str, values: Mapping[str, Any], spec: PolicySpec) -> Selection:
    if selection := keys_of(spec).find(key, values):
        return selection
    has = ", ".join(list(values)[:8]) or "none"
    raise DataError(f"The observation has no key {key!r}. Its keys are {has:.300}.")
