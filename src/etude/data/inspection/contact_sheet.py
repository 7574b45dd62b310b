"""One picture of a whole data set: a row for each camera of a few episodes, time running right."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from etude.data.episode import Dataset, Episode, spread
from etude.errors import DataError

_ROWS, _COLUMNS = 8, 8
_WIDTH, _GAP, _CAPTION = 160, 4, 20
_PAPER, _INK, _ALARM = (32, 32, 36), (230, 230, 230), (255, 110, 100)


def contact_sheet(dataset: Dataset) -> np.ndarray:
    """uint8 (height, width, 3), showing the frames as a model would get them."""
    strips = []
    if dataset.stills:
        cells = _spread_stills(dataset)
        for camera in dataset.cameras[:_ROWS]:
            rows = range(0, len(cells), _COLUMNS)
            strips += [_strip("", camera, cells[first : first + _COLUMNS]) for first in rows]
    else:
        for index in spread(len(dataset), max(_ROWS // len(dataset.cameras), 2)):
            episode = dataset[index]
            cells = [(episode, step, f"step {step}") for step in spread(len(episode), _COLUMNS)]
            for camera in dataset.cameras:
                title = " | ".join(filter(None, [f"episode {episode.id}", camera, episode.task]))
                strips.append(_strip(title, camera, cells))
    return np.concatenate(strips)


def _spread_stills(dataset: Dataset) -> list[tuple[Episode, int, str]]:
    count = max(_ROWS // len(dataset.cameras), 1) * _COLUMNS
    episodes = [dataset[index] for index in spread(len(dataset), count)]
    return [
        (episode, step, episode.task or episode.id)
        for episode in episodes
        for step in spread(len(episode), count // len(episodes))
    ]


def _strip(title: str, camera: str, cells: list[tuple[Episode, int, str]]) -> np.ndarray:
    frames = [_frame(episode, camera, step) for episode, step, _ in cells]
    shapes = [frame.height / frame.width for frame in frames if frame]
    height, top = (
        round(_WIDTH * np.clip(max(shapes, default=0.5), 0.25, 1.5)),
        _CAPTION * bool(title),
    )
    strip = Image.new(
        "RGB", (_COLUMNS * (_WIDTH + _GAP) + _GAP, top + height + _CAPTION + _GAP), _PAPER
    )
    pen, font = ImageDraw.Draw(strip), ImageFont.load_default(13)
    pen.text((_GAP, 2), _one_line(title, 180), _INK, font)
    for place, (frame, (_, _, caption)) in enumerate(zip(frames, cells, strict=True)):
        left = _GAP + place * (_WIDTH + _GAP)
        if frame:
            strip.paste(ImageOps.contain(frame, (_WIDTH, height)), (left, top + 2))
        else:
            pen.text((left + 44, top + height // 2 - 6), "unreadable", _ALARM, font)
        pen.text((left, top + height + 3), _one_line(caption, 22), (160, 160, 165), font)
    return np.asarray(strip)


def _frame(episode: Episode, camera: str, step: int) -> Image.Image | None:
    try:
        return Image.fromarray(episode[camera][step])
    except DataError:
        return None


def _one_line(text: str, most: int) -> str:
    text = " ".join(text.encode(errors="replace").decode().split())
    return text if len(text) <= most else text[: most - 3] + "..."
