"""One image of a whole data set: a row for each camera of a few episodes, time running right."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from etude.data.episode import Dataset, Episode, spread
from etude.errors import DataError
from etude.storage.media import Picture

_ROWS, _COLUMNS = 8, 8
_WIDTH, _GAP, _CAPTION = 160, 4, 20
_BACKGROUND, _TEXT, _ERROR = (32, 32, 36), (230, 230, 230), (255, 110, 100)


def save_contact_sheet(dataset: Dataset, path: Path) -> str:
    """Show the frames as a model would get them. Returns a note for the user."""
    if not dataset.cameras or not dataset.episodes:
        return "There are no frames, so no contact sheet was saved."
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
    Picture(np.concatenate(strips)).save(path)
    return f"The contact sheet is {path}"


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
        "RGB", (_COLUMNS * (_WIDTH + _GAP) + _GAP, top + height + _CAPTION + _GAP), _BACKGROUND
    )
    pen, font = ImageDraw.Draw(strip), ImageFont.load_default(13)
    pen.text((_GAP, 2), _one_line(title, 180), _TEXT, font)
    for index, (frame, (_, _, caption)) in enumerate(zip(frames, cells, strict=True)):
        left = _GAP + index * (_WIDTH + _GAP)
        if frame:
            strip.paste(ImageOps.contain(frame, (_WIDTH, height)), (left, top + 2))
        else:
            pen.text((left + 44, top + height // 2 - 6), "unreadable", _ERROR, font)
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
