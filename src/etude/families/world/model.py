"""A trained world model."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from etude.data.episode import Dataset
from etude.errors import ConfigError, DataError
from etude.families.model import Model
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.pixels import checked_images
from etude.families.world.actions import checked_actions
from etude.families.world.config import WorldSpec
from etude.families.world.gym_env import ImaginedEnv, ImaginedVectorEnv
from etude.families.world.heads import Heads
from etude.families.world.imagination import Imagination, Prompt
from etude.families.world.judge import Judge
from etude.families.world.one_pass import OnePassNetwork
from etude.families.world.token_by_token import TokenByTokenNetwork
from etude.nn.sampling import Sampler
from etude.nn.transformer import initialize_like_gpt

_LARGEST_VOCABULARY = 2**18


class WorldModel(Model):
    """Imagines what cameras would see if the robot took some actions."""

    kind = "world"
    spec: WorldSpec
    network: OnePassNetwork | TokenByTokenNetwork

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        self.spec = spec
        self.tokenizer = Tokenizer(spec.tokenizer).requires_grad_(False)
        rows, columns = self.tokenizer.grid
        grid = (len(spec.cameras) * rows, columns)
        if spec.network.is_one_pass:
            self.network = OnePassNetwork(spec, grid, self.tokenizer.channels)
            self.heads = Heads(spec, self.network.summary_width)
        else:
            check_vocabulary(self.tokenizer.vocabulary)
            self.network = TokenByTokenNetwork(spec, grid, self.tokenizer.vocabulary)
            self.heads = Heads(spec, self.network.summary_width)
            initialize_like_gpt(self.network)
            initialize_like_gpt(self.heads)
        self.judge = Judge(spec, grid, self.tokenizer.channels) if spec.judge else None

    @property
    def fps(self) -> float | None:
        return self.spec.fps

    def imagine(
        self,
        frames: ArrayLike | Mapping[str, ArrayLike],
        actions: ArrayLike,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int = 0,
    ) -> Any:
        """The t − p + 1 frames that follow p true ones, in the same size.

        Both arrays, and so the result, may have a leading batch axis.

        Args:
            frames: Uint8 (p, height, width, 3), or a dictionary of those by camera, in which case
                the result is one too.
            actions: (t, width) in the data's units, or integers (t,), with t ≥ p. Action i is
                taken after frame i. With a stride, give every action: t × stride of them.
            temperature: Above 0, a token-by-token model samples, from its `top_k` likeliest tokens.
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

        seeds = [(seed, row) for row in range(len(steps))]
        prompt = Prompt(given, steps[:, : prompted - 1], seeds=seeds)
        imagination = Imagination(self, prompt, Sampler(temperature=temperature, top_k=top_k))
        videos = [v if batch else v[0] for v in imagination.videos(steps[:, prompted - 1 :])]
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


def check_vocabulary(vocabulary: int) -> None:
    if vocabulary > _LARGEST_VOCABULARY:
        raise ConfigError(
            f"A token-by-token model chooses among all tokens, so it takes at most "
            f"{_LARGEST_VOCABULARY:,}, and this tokenizer has 2^{math.log2(vocabulary):.0f}. "
            "Use one of tokenizer-compact, as with --parent.preset tokenizer-compact."
        )
