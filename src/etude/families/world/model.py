"""A trained world model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from etude.data.episode import Dataset
from etude.errors import DataError
from etude.families.inputs import as_floats, checked_images
from etude.families.world.actions import checked_actions
from etude.families.world.gym_env import ImaginedEnv, ImaginedVectorEnv
from etude.families.world.imagination import continued
from etude.families.world.networks import WorldNetworks
from etude.nn.sampling import Sampler


class WorldModel(WorldNetworks):
    """Imagines what cameras would see if the robot took some actions."""

    def imagine(
        self,
        frames: ArrayLike | Mapping[str, ArrayLike],
        actions: ArrayLike,
        *,
        state: ArrayLike | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int = 0,
    ) -> Any:
        """The t − p + 1 frames that follow p true ones, in the same size.

        All arrays, and so the result, may have a leading batch axis.

        Args:
            frames: Uint8 (p, height, width, 3), or a dictionary of those by camera, in which case
                the result is one too.
            actions: (t, width) in the data's units, or integers (t,), with t ≥ p. Action i is
                taken after frame i. With a stride, give every action: t × stride of them.
            state: The robot's at each of those frames, (p, width), its keys end to end. Without
                it, sprites estimate it from the last frame. Other networks do not read it.
            temperature: Above 0, an autoregressive model samples from its `top_k` best tokens.
        """
        given = self._checked_frames(frames)
        *batch, prompted = given[0].shape[:-3]
        steps = checked_actions(actions, self.spec, tuple(batch))
        if not batch:
            given, steps = [part[None] for part in given], steps[None]
        if steps.shape[1] < prompted:
            stride = self.spec.stride
            raise DataError(
                f"{prompted} frames need at least {prompted * stride} actions, not "
                f"{steps.shape[1] * stride}: action i is the one taken after frame i."
            )

        self.network.actions.check_scale(steps)
        sampler = Sampler(temperature=temperature, top_k=top_k)
        states = self._checked_state(state, (*batch, prompted))
        videos = [
            v if batch else v[0] for v in continued(self, given, steps, sampler, seed, states)
        ]
        if isinstance(frames, Mapping):
            return dict(zip(self.spec.cameras, videos, strict=True))
        return videos[0]

    def as_env(self, data: str | Path | Dataset, **options: Any) -> ImaginedEnv:
        """A Gymnasium environment that starts from the data's frames. See `ImaginedEnv`."""
        return ImaginedEnv(self, data, **options)

    def as_vector_env(
        self, data: str | Path | Dataset, num_envs: int, **options: Any
    ) -> ImaginedVectorEnv:
        """As many of `as_env`, imagined in one batch."""
        return ImaginedVectorEnv(self, data, num_envs, **options)

    def _checked_state(self, state: ArrayLike | None, frames: tuple[int, ...]) -> np.ndarray | None:
        if state is None or not (width := sum(self.spec.robot_state.values())):
            return None
        values = as_floats(state, "state")
        if values.shape not in [(*frames, width), *[frames] * (width == 1)]:
            keys = " and ".join(self.spec.robot_state)
            raise DataError(
                f"state must have shape {(*frames, width)}, for {keys} at each frame, not "
                f"{values.shape}."
            )
        return values.reshape(-1, frames[-1], width)

    def _checked_frames(self, frames: ArrayLike | Mapping[str, ArrayLike]) -> list[np.ndarray]:
        cameras = self.spec.cameras
        by_camera = frames if isinstance(frames, Mapping) else {cameras[0]: frames}
        if not by_camera.keys() >= {*cameras}:
            raise DataError(f"frames must be a dictionary with the keys {', '.join(cameras)}.")
        layout = "([batch,] time, height, width, 3)"
        given = [checked_images(by_camera[key], "frames", layout, axes=(4, 5)) for key in cameras]
        if len(counts := {part.shape[:-3] for part in given}) > 1:
            raise DataError(f"Every camera needs the same number of frames, not {sorted(counts)}.")
        if given[0].size == 0:
            raise DataError("frames is empty. Give at least one frame to start from.")
        return given
