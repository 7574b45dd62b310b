"""A world model as a Gymnasium environment."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from etude.data.cached import state_of
from etude.data.corpus import Corpus
from etude.data.episode import Dataset
from etude.data.formats import open_dataset
from etude.data.frames import resize
from etude.errors import ConfigError, DataError
from etude.families.tokenizer.pixels import as_array
from etude.families.world import shapes
from etude.families.world.actions import checked_actions
from etude.families.world.imagination import Imagination, Prompt
from etude.nn.sampling import Sampler

if TYPE_CHECKING:
    from etude.families.world.model import WorldModel

Arrays = dict[str, np.ndarray]

_DEFAULT_FPS = 10
_LARGEST = float(np.finfo(np.float32).max)


class ImaginedVectorEnv(VectorEnv):
    """`ImaginedEnv` in a batch. An episode that has ended starts anew at its next step."""

    def __init__(
        self,
        model: "WorldModel",
        data: str | Path | Dataset,
        num_envs: int,
        *,
        max_steps: int = 100,
        temperature: float = 0.0,
        top_k: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if num_envs < 1 or max_steps < 1:
            raise ConfigError(f"{num_envs=} and {max_steps=} must both be 1 or more.")
        if render_mode not in (None, "rgb_array"):
            raise ConfigError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        spec = model.spec
        dataset = data if isinstance(data, Dataset) else open_dataset(data, spec.read)
        [self.dataset] = Corpus([dataset]).at_rate(spec.fps).datasets
        self.episodes = [number for number, episode in enumerate(self.dataset) if len(episode)]
        shapes.check_suits([self.dataset], spec)
        self.cameras = shapes.cameras_in(self.dataset, spec.cameras)
        self.model, self.sampler = model, Sampler(temperature=temperature, top_k=top_k)
        self.num_envs, self.max_steps, self.render_mode = num_envs, max_steps, render_mode
        self.metadata = {
            "render_modes": ["rgb_array"],
            "render_fps": (spec.fps or _DEFAULT_FPS) / spec.stride,
            "autoreset_mode": AutoresetMode.NEXT_STEP,
        }

        first = self.dataset[self.episodes[0]]
        self.shapes = {key: first[key].shape[1:] for key in self.cameras}
        self.state_keys = self.dataset.state_keys if spec.state else []
        self.shapes |= {key: first[key].shape[1:] or (1,) for key in self.state_keys}
        self.single_observation_space = spaces.Dict(
            {key: spaces.Box(0, 255, self.shapes[key], np.uint8) for key in self.cameras}
            | {key: spaces.Box(-_LARGEST, _LARGEST, self.shapes[key]) for key in self.state_keys}
        )
        self.single_action_space = _action_space(model)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.imagination: Imagination | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        chosen = (options or {}).get("episode")
        episodes = self._draw(self.num_envs) if chosen is None else self._checked_episodes(chosen)
        self.imagination, observations = self._start(episodes)
        self.age, self.ended = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return self._shown(observations), {}

    def step(self, actions: Any) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, Arrays]:
        if self.imagination is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        outcome = self.imagination.step(self._checked_actions(actions))
        guesses, nothing = outcome.guesses, np.zeros(self.num_envs, np.float32)
        observations = self._observations(outcome.frames, guesses.get("state"))
        going = ~self.ended
        if len(rows := np.flatnonzero(self.ended)):
            fresh, first = self._start(self._draw(len(rows)))
            self.imagination.replace(rows, fresh)
            for key, values in first.items():
                observations[key][rows] = values

        chance = guesses.get("success", nothing) * going
        terminated = (chance > 0.5) | (guesses.get("end", nothing) * going > 0.5)
        self.age = (self.age + 1) * going
        truncated = self.age >= self.max_steps
        self.ended = terminated | truncated
        info = {}
        if "success" in guesses:
            info = {"success": chance > 0.5, "success_probability": chance}
            info |= {f"_{key}": going for key in info}
        rewards = guesses.get("reward", nothing) * going
        return self._shown(observations), rewards, terminated, truncated, info

    def render(self) -> Any:
        return tuple(self.pictures) if self.render_mode else None

    def _draw(self, count: int) -> list[int]:
        return self.np_random.choice(self.episodes, count).tolist()

    def _start(self, numbers: Sequence[int]) -> tuple[Imagination, Arrays]:
        episodes, spec = [self.dataset[number] for number in numbers], self.model.spec
        frames = []
        for camera in self.cameras:
            height, width, _ = self.shapes[camera]
            frames.append(np.stack([resize(e[camera][:1], (height, width)) for e in episodes]))
        state = np.zeros((len(episodes), 0), np.float32)
        if self.state_keys:
            state = np.stack([state_of(episode, self.state_keys)[0] for episode in episodes])
        batch = (len(episodes),)
        actions = checked_actions(np.zeros((*batch, 0, *spec.actions.shape)), spec, batch)
        prompt = Prompt(frames, actions, state, self.np_random.integers(2**63, size=batch).tolist())
        first = self._observations([part[:, 0] for part in frames], state)
        return Imagination(self.model, prompt, self.sampler), first

    def _observations(self, frames: Sequence[np.ndarray], state: np.ndarray | None) -> Arrays:
        observations = dict(zip(self.cameras, frames, strict=True))
        if self.state_keys and state is not None:
            parts = np.split(state, np.cumsum(list(self.model.spec.state.values()))[:-1], axis=1)
            for key, part in zip(self.state_keys, parts, strict=True):
                observations[key] = part.reshape(-1, *self.shapes[key])
        return observations

    def _shown(self, observations: Arrays) -> Arrays:
        if self.render_mode:
            self.pictures = observations[self.cameras[0]].copy()
        return observations

    def _checked_episodes(self, chosen: Any) -> list[int]:
        numbers = np.atleast_1d(chosen)
        fits = numbers.shape in ((1,), (self.num_envs,)) and numbers.dtype.kind in "iu"
        if not fits or not np.isin(numbers, self.episodes).all():
            raise DataError(
                f"options['episode'] must be a place in the data, from 0 to {self.episodes[-1]}, "
                f"or one for each environment, not {chosen!r}."
            )
        return np.broadcast_to(numbers, self.num_envs).tolist()

    def _checked_actions(self, actions: Any) -> np.ndarray:
        array, spec, shape = as_array(actions, "actions"), self.model.spec, self.action_space.shape
        if shape and array.shape != shape:
            raise DataError(f"Each action must have shape {shape[1:]}, not {array.shape[1:]}.")
        steps = array.reshape(self.num_envs, spec.stride, *spec.actions.shape)
        checked = checked_actions(steps, spec, (self.num_envs,))[:, 0]
        return (
            checked if spec.actions.discrete else checked.clip(*self.model.network.actions.bounds())
        )


class ImaginedEnv(gymnasium.Env[Arrays, Any]):
    """Starts from the first frame of a random episode, or of `options={"episode": n}`.

    Observations are dictionaries under the data's own keys: the cameras, and with a state head
    the state. With a stride, an action holds that many of the data's. The reward is 0 without a
    reward head. A success or end head terminates an episode, and `max_steps` truncates it.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, model: "WorldModel", data: str | Path | Dataset, **options: Any) -> None:
        self.batch = ImaginedVectorEnv(model, data, 1, **options)
        self.metadata = self.metadata | {"render_fps": self.batch.metadata["render_fps"]}
        self.render_mode = self.batch.render_mode
        self.observation_space = self.batch.single_observation_space
        self.action_space = self.batch.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        self.batch.np_random = self.np_random
        observations, _ = self.batch.reset(options=options)
        return {key: values[0] for key, values in observations.items()}, {}

    def step(self, action: Any) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        self.batch.ended = np.zeros(1, bool)  # Only the caller starts an episode.
        observations, rewards, terminated, truncated, info = self.batch.step([action])
        return (
            {key: values[0] for key, values in observations.items()},
            rewards.item(),
            terminated.item(),
            truncated.item(),
            {key: values.item() for key, values in info.items() if not key.startswith("_")},
        )

    def render(self) -> Any:
        return self.batch.pictures[0] if self.render_mode else None


def _action_space(model: "WorldModel") -> spaces.Space[Any]:
    """Continuous actions are bounded by the range of the training data."""
    space, stride = model.spec.actions, model.spec.stride
    if space.discrete:
        return (
            spaces.MultiDiscrete([space.size] * stride)
            if stride > 1
            else spaces.Discrete(space.size)
        )
    shape = (stride, space.size) if stride > 1 else (space.size,)
    low, high = (np.broadcast_to(bound, shape) for bound in model.network.actions.bounds())
    return spaces.Box(low, high)
