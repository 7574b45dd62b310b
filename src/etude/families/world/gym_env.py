"""A world model as a Gymnasium environment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from etude.data.corpus import Corpus
from etude.data.episode import Dataset
from etude.data.formats import open_dataset
from etude.data.frames import resize
from etude.errors import ConfigError, DataError
from etude.families.inputs import as_array
from etude.families.world import shapes
from etude.families.world.actions import checked_actions
from etude.families.world.env import Arrays, ImaginedBatch, split_state
from etude.families.world.networks import WorldNetworks
from etude.families.world.starts import data_keys, read_step
from etude.nn.sampling import Sampler

_LARGEST = float(np.finfo(np.float32).max)


class ImaginedVectorEnv(VectorEnv):
    """`ImaginedEnv` in a batch. An episode that has ended starts anew at its next step."""

    def __init__(
        self,
        model: WorldNetworks,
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
        self.model, self.sampler = model, Sampler(temperature=temperature, top_k=top_k)
        self.num_envs, self.max_steps, self.render_mode = num_envs, max_steps, render_mode
        self.metadata = {
            "render_modes": ["rgb_array"],
            "render_fps": model.frame_rate,
            "autoreset_mode": AutoresetMode.NEXT_STEP,
        }

        first, self.keys = self.dataset[self.episodes[0]], data_keys(self.dataset, spec)
        self.shapes = {k: first[v].shape[1:] or (1,) for k, v in self.keys.items() if v in first}
        self.single_observation_space = spaces.Dict(
            {
                self.keys[key]: spaces.Box(0, 255, shape, np.uint8)
                if key in spec.cameras
                else spaces.Box(-_LARGEST, _LARGEST, shape)
                for key, shape in self.shapes.items()
            }
        )
        self.single_action_space = _action_space(model)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.imagined: ImaginedBatch | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        chosen = (options or {}).get("episode")
        episodes = self._draw(self.num_envs) if chosen is None else self._checked_episodes(chosen)
        self.imagined, observations = self._start(episodes)
        self.age, self.ended = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return self._shown(observations), {}

    def step(self, actions: Any) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, Arrays]:
        if self.imagined is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        predicted, spec = self.imagined.step(self._checked_actions(actions)), self.model.spec
        observations, going = self.imagined.observe(), ~self.ended
        if "state" in predicted:
            observations |= split_state(predicted["state"], spec.state)
        if len(rows := np.flatnonzero(self.ended)):
            fresh, first = self._start(self._draw(len(rows)))
            self.imagined.replace(rows, fresh)
            for key, values in first.items():
                observations[key][rows] = values

        probability, zeros = self.imagined.probability.copy(), np.zeros(self.num_envs, np.float32)
        terminated = (probability > 0.5) | (predicted.get("end", zeros) * going > 0.5)
        self.age = (self.age + 1) * going
        truncated = self.age >= self.max_steps
        self.ended = terminated | truncated
        info = {}
        if spec.judge or "success" in predicted:
            info = {"success": probability > 0.5, "success_probability": probability}
            info |= {f"_{key}": going for key in info}
        rewards = predicted.get("reward", zeros) * going
        return self._shown(observations), rewards, terminated, truncated, info

    def render(self) -> Any:
        return tuple(self.images) if self.render_mode else None

    def _draw(self, count: int) -> list[int]:
        return self.np_random.choice(self.episodes, count).tolist()

    def _start(self, numbers: Sequence[int]) -> tuple[ImaginedBatch, Arrays]:
        spec = self.model.spec
        steps = [read_step(self.dataset[number], self.keys, spec) for number in numbers]
        for step in steps:
            for key in spec.cameras:
                height, width, _ = self.shapes[key]
                step[key] = resize(step[key], (height, width))
        seeds = self.np_random.integers(2**63, size=len(steps)).tolist()
        first = {key: np.stack([step[key] for step in steps]) for key in steps[0]}
        return ImaginedBatch(self.model, steps, steps, seeds, self.sampler), first

    def _shown(self, arrays: Arrays) -> Arrays:
        """Under the data's keys, and in its shapes."""
        if self.render_mode:
            self.images = arrays[self.model.spec.cameras[0]].copy()
        return {self.keys[k]: arrays[k].reshape(-1, *shape) for k, shape in self.shapes.items()}

    def _checked_episodes(self, chosen: Any) -> list[int]:
        numbers = np.atleast_1d(chosen)
        fits = numbers.shape in ((1,), (self.num_envs,)) and numbers.dtype.kind in "iu"
        if not fits or not np.isin(numbers, self.episodes).all():
            raise DataError(
                f"options['episode'] must be an index in the data, from 0 to {self.episodes[-1]}, "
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

    Observations are dictionaries under the data's own keys: the cameras, and any state that the
    model follows. With a stride, an action holds that many of the data's. The reward is 0 without a
    reward head. Success or an end head terminates an episode, and `max_steps` truncates it.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, model: WorldNetworks, data: str | Path | Dataset, **options: Any) -> None:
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
        return self.batch.images[0] if self.render_mode else None


def _action_space(model: WorldNetworks) -> spaces.Space[Any]:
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
