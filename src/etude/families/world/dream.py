"""True and imagined video, side by side."""

from collections.abc import Sequence

import numpy as np

from etude.data.corpus import Corpus
from etude.data.frames import resize
from etude.families.tokenizer.panels import labelled_rows
from etude.families.world import clips
from etude.families.world.config import PROMPT
from etude.families.world.model import WorldModel
from etude.storage.media import Video

_DEFAULT_FPS = 10
_PAUSE_SECONDS = 0.6
_LARGEST_SIDE = 384


def dream(model: WorldModel, corpus: Corpus, count: int, steps: int) -> Video:
    """Compare the middle `steps` frames of `count` episodes, spread over a corpus."""
    clips.check_suits(corpus, model.spec)
    clips.horizon_of(corpus)
    episodes = [
        (episode, clips.camera_of(dataset, model.spec))
        for dataset in corpus.datasets
        for episode in dataset
        if len(episode) > PROMPT
    ]
    source = np.array(model.spec.tokenizer.source_size)
    height, width = np.ceil(source * min(1, _LARGEST_SIDE / source.max())).astype(int).tolist()
    frames, actions = [], []
    for episode, camera in episodes[:: max(1, len(episodes) // count)][:count]:
        # Recordings tend to begin and end with the robot at rest.
        start = max(0, len(episode) - PROMPT - steps) // 2
        span = slice(start, start + PROMPT + steps)
        frames.append(resize(episode[camera][span], (height, width)))
        actions.append(episode.actions[span])
    return comparison(model, frames, actions)


def comparison(
    model: WorldModel, frames: Sequence[np.ndarray], actions: Sequence[np.ndarray]
) -> Video:
    """A column for each clip: the truth, the model's guess, and its guess from other actions.

    Args:
        frames: Each clip's uint8 (time, height, width, 3). A short clip freezes at its end.
        actions: Each clip's actions, at least as many.
    """
    length = max(map(len, frames))
    fps = model.fps or _DEFAULT_FPS
    pause = round(_PAUSE_SECONDS * fps)

    def row(videos: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([_held(video, length + pause) for video in videos])

    def imagined(clip: np.ndarray, steps: np.ndarray) -> np.ndarray:
        future = model.imagine(clip[:PROMPT], _held(steps, len(clip) - 1))
        return np.concatenate([clip[:PROMPT], future])

    rows = {"True": row(frames), "Imagined": row(list(map(imagined, frames, actions)))}
    if len(frames) > 1:
        others = [*actions[1:], actions[0]]
        rows["Imagined with the next clip's actions"] = row(list(map(imagined, frames, others)))
    caption = f"The model sees {PROMPT} frames, and then only actions, for {length - PROMPT} steps."
    return Video(labelled_rows(rows), fps, caption)


def _held(steps: np.ndarray, length: int) -> np.ndarray:
    """Cut to a length, or extended by repeating the last step."""
    return steps[np.minimum(np.arange(length), len(steps) - 1)]
