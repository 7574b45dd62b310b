"""Pictures that show no single upright object, so that a model learns to say so."""

import numpy as np
from numpy.random import Generator
from PIL import Image

from etude.families.elevation.rendering.photo import backgrounds
from etude.families.elevation.rendering.photo.flaws import developed
from etude.families.elevation.rendering.photo.materials import pattern


def nothing(size: int, rng: Generator) -> Image.Image:
    """A blank, a texture, noise or clutter."""
    kind = rng.random()
    if kind < 0.2:
        colors = backgrounds.backdrop(size, rng)
    elif kind < 0.45:
        points = np.indices((1, size, size), np.float32).reshape(3, -1) / size
        colors = pattern(points * rng.uniform(1, 6), rng).reshape(3, size, size)
    elif kind < 0.6:
        cells = round(np.exp(rng.uniform(1, np.log(size))))
        colors = 0.5 + np.stack([backgrounds.clouds(size, cells, rng) for _ in range(3)]) / 2
    else:
        colors = backgrounds.clutter(size, rng)
    return developed(colors, rng)


def several(size: int, rng: Generator) -> Image.Image:
    """Unrelated objects side by side, or in the corners."""
    across = rng.choice([2, 2, 2, 3])
    spots = [(column, 0) for column in range(across)]
    if rng.random() < 0.4:
        spots = rng.permutation([*np.ndindex(across, across)])[: rng.integers(2, 5)].tolist()
    cell = size // 2
    sheet = Image.new("RGBA", (across * cell,) * 2)
    for spot in spots:
        side = round(cell * rng.uniform(0.65, 1))
        sprite = backgrounds.prop(rng).resize((side, side), Image.Resampling.BILINEAR)
        left, top = (int(place * cell + (cell - side) // 2) for place in spot)
        sheet.paste(sprite, (left, top))
    is_cut = rng.random() < 0.6
    image = developed(np.ones((3, size, size)) if is_cut else backgrounds.backdrop(size, rng), rng)
    sheet = sheet.crop(sheet.getbbox())
    sheet.thumbnail((0.94 * size,) * 2)
    image.paste(sheet, ((size - sheet.width) // 2, (size - sheet.height) // 2), sheet)
    return image
