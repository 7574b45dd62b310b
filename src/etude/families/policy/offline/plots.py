"""The report's plots: predicted against demonstrated actions, and where the policy looks."""

import numpy as np
import torch
from einops import rearrange
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor

from etude.data.corpus import Corpus
from etude.data.frames import resize
from etude.families.policy.model import Policy
from etude.families.policy.observation_encoder import Inputs
from etude.families.policy.offline.replay import Replay
from etude.storage.media import Picture

_DIMENSIONS, _CHUNKS = 8, 48
_RED = np.array([255, 30, 0])
_MOMENTS, _CELLS, _HEIGHT = 5, 8, 160


def plots(policy: Policy, corpus: Corpus) -> dict[str, Picture]:
    """Of the first data set's episode of median length."""
    replay = Replay(policy, corpus)
    count = len(replay.datasets[0])
    index = np.argsort(replay.lengths[:count])[count // 2]
    found = {"actions": _actions(replay, index)}
    return found | ({"occlusion": _occlusion(replay, index)} if policy.spec.cameras else {})


def _actions(replay: Replay, index: int) -> Picture:
    dataset, execute = replay.datasets[0], replay.policy.execute
    true = dataset[index].actions
    starts = np.arange(0, len(true), max(execute, -(-len(true) // _CHUNKS)))
    chunks = replay.predict(replay.read(replay.firsts[index] + starts).inputs).cpu().numpy()
    times = starts + np.arange(chunks.shape[1])[:, None]
    shown = np.sort(np.argsort(-true.std(axis=0), kind="stable")[:_DIMENSIONS])
    names = dataset.names.get(dataset.action_key or "") or range(true.shape[1])

    rows = -(-len(shown) // 2)
    height = 0.4 + 1.6 * rows
    figure = Figure(figsize=(10, height), dpi=100)
    figure.subplots_adjust(0.07, 0.4 / height, 0.99, 1 - 0.25 / height, 0.16, 0.45)
    for cell, dimension in enumerate(shown, 1):
        axes, predicted = figure.add_subplot(rows, 2, cell), chunks[..., dimension].T
        axes.set_title(str(names[dimension]), fontsize=9, y=1, pad=3, parse_math=False)
        axes.plot(true[:, dimension], color="black", linewidth=1.5)
        axes.plot(times, predicted, color="tab:orange", linewidth=0.7, alpha=0.5)
        axes.plot(times[:execute], predicted[:execute], ".-", color="tab:red", markersize=2)
        axes.tick_params(labelsize=8)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    caption = (
        f"Held-out episode {dataset[index].id}, step by step: the demonstration in black, "
        "predicted chunks in orange, and their executed actions in red."
    )
    if len(shown) < true.shape[1]:
        caption += f" These are the {len(shown)} of {true.shape[1]} dimensions that vary most."
    return Picture(np.array(canvas.buffer_rgba())[..., :3], caption)


def _occlusion(replay: Replay, index: int) -> Picture:
    """Occlusion sensitivity (Zeiler and Fergus 2014), which needs no gradient through tokens."""
    steps = replay.firsts[index] + np.arange(_MOMENTS) * replay.lengths[index] // _MOMENTS
    moments = [replay.read(np.array([step])).inputs for step in steps]
    cameras = range(len(replay.policy.spec.cameras))
    effects = [np.stack([_effects(replay, each, camera) for each in moments]) for camera in cameras]
    largest, strips = np.max(effects, axis=(0, 2, 3)), []
    for camera, effect in enumerate(effects):
        frames = torch.cat([each.frames[camera][:, -1] for each in moments]).cpu().numpy()
        size = (_HEIGHT, _HEIGHT * frames.shape[2] // frames.shape[1])
        grey = resize(frames, size).mean(axis=3, keepdims=True)
        strength = effect / largest.clip(1e-12)[:, None, None]
        opacity = resize((200 * strength[..., None].repeat(3, 3)).astype(np.uint8), size) / 255
        blended = grey * (1 - opacity) + _RED * opacity
        strips.append(rearrange(blended, "n height width rgb -> height (n width) rgb"))
    sheet = np.full((len(strips), _HEIGHT + 4, max(s.shape[1] for s in strips), 3), 255, np.uint8)
    for row, strip in zip(sheet, strips, strict=True):
        row[:_HEIGHT, : strip.shape[1]] = strip
    caption = (
        "Where the policy looks through that episode, at the resolution that it sees, with a row "
        "for each camera. From the left, covering the reddest part changes its actions by "
        f"{', '.join(f'{change:.2g}' for change in largest)}."
    )
    return Picture(np.concatenate(sheet), caption)


def _effects(replay: Replay, one: Inputs, camera: int) -> np.ndarray:
    """The mean change in the chunk when each cell of a grid shows only the background."""

    def repeated(values: Tensor) -> Tensor:
        return values.expand(1 + _CELLS**2, *values.shape[1:])

    frames, seen = list(map(repeated, one.frames)), one.frames[camera]
    rows, columns = (
        torch.arange(side, device=seen.device) * _CELLS // side for side in seen.shape[2:4]
    )
    cells = torch.arange(-1, _CELLS**2, device=seen.device)[:, None, None]
    covered = (cells == rows[:, None] * _CELLS + columns)[:, None, ..., None]
    background = getattr(replay.policy.senses.cameras[camera], "background", None)
    cover = background.median.byte() if background else seen.reshape(-1, 3).median(dim=0).values
    frames[camera] = seen.where(~covered, cover)
    inputs = Inputs(frames, repeated(one.state), repeated(one.task))
    chunks = replay.predict(inputs, repeated(replay.noise(1)))
    return (chunks[1:] - chunks[0]).abs().mean(dim=(1, 2)).view(_CELLS, _CELLS).cpu().numpy()
