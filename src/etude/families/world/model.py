"""A trained world model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from einops import rearrange
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from etude.data.frames import resize
from etude.errors import DataError
from etude.families.model import Model
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.pixels import as_array, checked_images, to_floats, to_uint8
from etude.families.world.actions import ActionFeatures
from etude.families.world.config import PROMPT, WorldSpec
from etude.families.world.one_pass import OnePassNetwork
from etude.storage.settings import from_plain

_NOTICEABLE_CHANGE = 0.06
"""Where the imagined picture has changed by this much, half of the prompt's detail is kept."""
_PIXELS_AT_ONCE = 2**20


class WorldModel(Model):
    """Imagines what a camera would see if the robot took some actions."""

    kind = "world"
    spec: WorldSpec

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        self.spec = spec
        self.tokenizer = Tokenizer(spec.tokenizer).requires_grad_(False)
        self.action_features = ActionFeatures(spec.actions)
        self.network = OnePassNetwork(
            spec.network, self.tokenizer.grid, self.tokenizer.channels, self.action_features.width
        )

    @property
    def fps(self) -> float | None:
        return self.spec.fps

    @torch.no_grad()
    def imagine(self, frames: ArrayLike, actions: ArrayLike) -> np.ndarray:
        """The t − p + 1 frames that follow p true ones, in the same size.

        Both arguments, and so the result, may have a leading batch axis.

        Args:
            frames: Uint8 (p, height, width, 3).
            actions: (t, width) in the data's units, or integers (t,), with t ≥ p. Action i is
                taken after frame i.
        """
        given = checked_images(frames, "frames", "([batch,] time, height, width, 3)", axes=(4, 5))
        prompt = given if given.ndim == 5 else given[None]
        steps = self._checked_actions(actions, given.shape[:-3])

        # A lone frame and its action stand in for the ones before them: a start from rest.
        recent = np.arange(prompt.shape[1] - PROMPT, steps.shape[1]).clip(0)
        prompt, steps = prompt[:, recent[:PROMPT]], steps[:, recent]
        small = to_floats(resize(prompt, self.spec.tokenizer.image_size), self.device)
        start = self.tokenizer.to_codes(small)
        codes = self.predict(start, torch.from_numpy(steps).to(self.device))

        last = to_floats(prompt[:, -1], self.device)
        parts = codes.split(max(1, _PIXELS_AT_ONCE // last[..., 0].numel()), dim=1)
        video = np.concatenate([to_uint8(self.render(p, start[:, -1], last)) for p in parts], 1)
        return video if given.ndim == 5 else video[0]

    def predict(self, prompt: Tensor, actions: Tensor) -> Tensor:
        """Codes of two frames, and t actions from the first frame on, to t − 1 further codes."""
        return self.network(prompt, self.action_features(actions))

    def render(self, codes: Tensor, last_codes: Tensor, last_frame: Tensor) -> Tensor:
        """Decode imagined codes, and put back the detail that tokens lose wherever nothing moved.

        Args:
            codes: (batch, time, rows, columns, channels).
            last_codes: Those of the last true frame, without the time axis.
            last_frame: That frame, floats from 0 to 1, (batch, height, width, 3) in any size.

        Returns:
            (batch, time, height, width, 3).
        """
        imagined = self.tokenizer.to_images(codes)
        before = self.tokenizer.to_images(last_codes[:, None])
        change = (imagined - before).square().mean(dim=-1)
        change = F.avg_pool2d(change, 3, stride=1, padding=1, count_include_pad=False)
        unchanged = 1 / (1 + change[..., None] / _NOTICEABLE_CHANGE**2)

        imagined, before, unchanged = (
            _enlarge(images, last_frame.shape[1:3]) for images in (imagined, before, unchanged)
        )
        return (imagined + unchanged * (last_frame[:, None] - before)).clamp(0, 1)

    def _checked_actions(self, actions: ArrayLike, frame_axes: tuple[int, ...]) -> np.ndarray:
        """As (batch, time, ...), given the frames' optional batch size and their number."""
        array, space = as_array(actions, "actions"), self.spec.actions
        *batch, prompted = frame_axes
        if 0 in frame_axes:
            raise DataError("frames is empty. Give at least one frame to start from.")
        single = () if space.discrete else (space.size,)
        if space.discrete and array.shape[len(frame_axes) :] == (1,):
            array = array[..., 0]
        time = array.shape[len(batch)] if array.ndim > len(batch) else -1
        if array.shape != (*batch, time, *single):
            wanted = ", ".join(map(str, (*batch, "time", *single)))
            raise DataError(f"actions must have shape ({wanted}), not {array.shape}.")
        if time < prompted:
            raise DataError(
                f"{prompted} frames need at least {prompted} actions, not {time}: "
                "action i is the one taken after frame i."
            )
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise DataError("actions must be finite numbers.")
        if space.discrete and not np.isin(array, range(space.size)).all():
            raise DataError(f"actions must be {space}, as in the training data.")
        return array.astype(np.int64 if space.discrete else np.float32).reshape(-1, time, *single)


def _enlarge(video: Tensor, size: tuple[int, ...]) -> Tensor:
    if video.shape[2:4] == size:
        return video
    planes = rearrange(video, "batch time height width rgb -> (batch time) rgb height width")
    return rearrange(
        F.interpolate(planes, size, mode="bilinear"),
        "(batch time) rgb height width -> batch time height width rgb",
        batch=len(video),
    )


def build(spec: Mapping[str, Any]) -> WorldModel:
    return WorldModel(from_plain(WorldSpec, spec))
