"""Imagined video, beside the true one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.corpus import Corpus
from etude.data.episode import Episode
from etude.data.formats.folders.sidecars import read_sidecar
from etude.data.frames import resize
from etude.data.keys import find_action
from etude.errors import DataError
from etude.families.tokenizer.panels import labelled_rows
from etude.families.world import shapes
from etude.families.world.actions import checked_actions
from etude.families.world.clips import horizon_of
from etude.families.world.config import PROMPT, WorldSpec
from etude.families.world.imagination import GREEDY, continued
from etude.families.world.labels import robot_states
from etude.families.world.model import WorldModel
from etude.nn.sampling import Sampler
from etude.storage.media import Video

ACTION_FILES = (".csv", ".tsv", ".json", ".jsonl", ".npy", ".npz", ".parquet")

_PAUSE_SECONDS = 0.6
_LARGEST_SIDE = 384
_NOT_ACTIONS = {"", "t", "time", "timestamp", "step", "frame", "frame_index", "index"}


def dream_of_episodes(
    model: WorldModel, corpus: Corpus, count: int, steps: int, sampler: Sampler, seed: int
) -> Video:
    """Compare the middle `steps` frames of `count` episodes, spread over a corpus."""
    stride = model.spec.stride
    horizon_of(corpus, stride)
    chosen = _spread(model, corpus, count, shortest=PROMPT * stride + 1)
    lengths = np.array([min(PROMPT + steps, -(-len(e) // stride)) for e, _ in chosen])
    clips, actions, states = [], [], []
    for (episode, cameras), length in zip(chosen, lengths, strict=True):
        # Recordings tend to begin and end with the robot at rest.
        start = max(0, len(episode) - length * stride) // 2
        span = slice(start, start + length * stride)
        frames = _sized(model, episode, cameras, span)
        states.append(robot_states(episode, model.spec)[span][::stride][:PROMPT])
        clips.append([_held(part, lengths.max()) for part in frames])
        actions.append(_held(episode.actions[span], lengths.max() * stride))
    grouped = checked_actions(actions, model.spec, (len(actions),))
    return comparison(model, _by_camera(clips), grouped, np.stack(states), lengths, sampler, seed)


def dream_of_actions(
    model: WorldModel, corpus: Corpus, count: int, actions: np.ndarray, sampler: Sampler, seed: int
) -> Video:
    """Take the same actions, (time, stride, ...), from the first frames of `count` episodes."""
    model.network.actions.check_scale(actions)
    chosen = _spread(model, corpus, count, shortest=1)
    starts = [_sized(model, episode, cameras, slice(1)) for episode, cameras in chosen]
    state = np.stack([robot_states(episode, model.spec)[:1] for episode, _ in chosen])
    steps = np.stack([actions] * len(chosen))
    videos = _continued(model, _by_camera(starts), steps, sampler, seed, state)
    caption = f"The model sees one frame, and then only actions, for {len(actions)} steps."
    if not model.spec.actions.discrete:
        low, high = model.network.actions.bounds()
        if outside := int(((actions < low) | (actions > high)).any(axis=-1).sum()):
            caption += f" Of those, {outside} lie outside the range of the training data."
    return _video(model, {"Imagined": videos}, np.full(len(chosen), 1 + len(actions)), caption)


def comparison(
    model: WorldModel,
    cameras: Sequence[np.ndarray],
    actions: np.ndarray,
    state: np.ndarray,
    lengths: np.ndarray,
    sampler: Sampler = GREEDY,
    seed: int = 0,
) -> Video:
    """A column for each clip: the truth, the prediction, and the prediction from other actions.

    Args:
        cameras: Each uint8 (clips, time, height, width, 3).
        actions: (clips, time, stride[, width]).
        state: The robot's, (clips, time, width), as far as the prompt goes at least.
        lengths: Each clip's frames without padding. It freezes after them.
    """
    length = max(PROMPT + 1, lengths.max())
    prompt, steps = [frames[:, :PROMPT] for frames in cameras], actions[:, : length - 1]
    rows = {"True": cameras, "Imagined": _continued(model, prompt, steps, sampler, seed, state)}
    if len(actions) > 1:
        others = np.roll(steps, -1, axis=0)
        rows["With the next clip's actions"] = _continued(
            model, prompt, others, sampler, seed, state
        )
    caption = f"The model sees {PROMPT} frames, and then only actions, for {length - PROMPT} steps."
    return _video(model, rows, lengths, caption)


def read_actions(path: Path, spec: WorldSpec) -> np.ndarray:
    """A file with one action a row, as (time, stride[, width])."""
    if not path.is_file() or path.suffix.lower() not in ACTION_FILES:
        raise DataError(f"{path} is no file of actions. Give one of {', '.join(ACTION_FILES)}.")
    columns = read_sidecar(path).rows
    # Unless one is called `action`, the columns are its parts, whatever their names.
    key = find_action(columns)
    names = [key] if key in columns else [k for k in columns if k.lower() not in _NOT_ACTIONS]
    parts = [columns[name] for name in names if name and columns[name].dtype.kind in "biuf"]
    if len({len(part) for part in parts}) != 1 or len(parts[0]) == 0:
        raise DataError(f"{path} must hold one action a row, as numbers.")
    try:
        return checked_actions(np.column_stack(parts), spec)
    except DataError as error:
        raise DataError(f"In {path}: {error}") from None


def _spread(
    model: WorldModel, corpus: Corpus, count: int, shortest: int
) -> list[tuple[Episode, list[str]]]:
    shapes.check_suits(corpus.datasets, model.spec)
    episodes = [
        (episode, shapes.cameras_in(dataset, model.spec.cameras))
        for dataset in corpus.datasets
        for episode in dataset
        if len(episode) >= shortest
    ]
    return episodes[:: max(1, len(episodes) // count)][:count]


def _sized(
    model: WorldModel, episode: Episode, cameras: list[str], span: slice
) -> list[np.ndarray]:
    sizes = zip(cameras, model.spec.source_sizes(_LARGEST_SIDE).values(), strict=True)
    return [resize(episode[key][span][:: model.spec.stride], size) for key, size in sizes]


def _by_camera(clips: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.stack(camera) for camera in zip(*clips, strict=True)]


def _continued(
    model: WorldModel, frames: list[np.ndarray], actions: np.ndarray, *how: Any
) -> list[np.ndarray]:
    """For each camera, the prompt and then what the model imagines, as `continued` does."""
    futures = continued(model, frames, actions, *how)
    return [np.concatenate(parts, axis=1) for parts in zip(frames, futures, strict=True)]


def _video(
    model: WorldModel, rows: dict[str, Sequence[np.ndarray]], lengths: np.ndarray, caption: str
) -> Video:
    total = lengths.max() + round(_PAUSE_SECONDS * model.frame_rate)
    strips, width = {}, next(iter(rows.values()))[0].shape[-2]
    short = [key.rpartition(".")[2] for key in model.spec.cameras]
    for number, camera in enumerate(short if len({*short}) == len(short) else model.spec.cameras):
        for label, cameras in rows.items():
            size = cameras[number].shape[-3:-1]
            alike = resize(cameras[number], (round(size[0] * width / size[1]), width))
            clips = [_held(clip[:n], total) for clip, n in zip(alike, lengths, strict=True)]
            strips[f"{label}: {camera}" if len(cameras) > 1 else label] = np.stack(clips)
    return Video(labelled_rows(strips), model.frame_rate, caption)


def _held(steps: np.ndarray, length: int) -> np.ndarray:
    """Cut to a length, or extended by repeating the last step."""
    return steps[np.minimum(np.arange(length), len(steps) - 1)]
