"""What lies behind an object, as float32 (3, size, size) in sRGB."""

from functools import lru_cache

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from scipy.ndimage import gaussian_filter

from etude.families.elevation.rendering.photo.camera import Camera
from etude.families.elevation.rendering.photo.materials import any_color, pattern
from etude.families.elevation.rendering.shapes.catalogue import generate_mesh

_SHADOW_SIDE = 48
_PROPS, _PROP_SIDE, _PROP_SEED = 164, 96, 0xC1077E2
_SCENES, _SCENE_SIDE = 164, 176


def backdrop(size: int, rng: Generator) -> np.ndarray:
    """Paper or cloth of one colour, unevenly lit."""
    color = any_color(rng) if rng.random() < 0.7 else np.full(3, rng.choice([0, 0.8, 0.9, 1]))
    return color.astype(np.float32)[:, None, None] * (
        1 + rng.uniform(0, 0.15) * clouds(size, 3, rng)
    )


def room(camera: Camera, size: int, rng: Generator) -> np.ndarray:
    """A table or a floor in perspective, with clutter beyond its edge."""
    points, is_floor = camera.floor(size)
    is_floor &= np.abs(points[:2]).max(axis=0) < np.exp(rng.uniform(0.2, 2.5))
    floor = pattern(points.clip(-20, 20) * rng.uniform(0.3, 1), rng).reshape(3, size, size)
    behind = clutter(size, rng) if rng.random() < 0.7 else backdrop(size, rng)
    return np.where(is_floor.reshape(size, size), floor, behind)


def shadow(camera: Camera, size: int, rng: Generator) -> np.ndarray:
    """What the object's shadow on the floor multiplies a background by, (size, size)."""
    points, is_floor = camera.floor(_SHADOW_SIDE)
    light = np.where(is_floor, camera.lights.floor(points), 1).reshape(_SHADOW_SIDE, -1)
    return _enlarged(gaussian_filter(light, rng.uniform(0.4, 2)) ** rng.uniform(0.3, 0.8), size)


def clutter(size: int, rng: Generator) -> np.ndarray:
    """Dead leaves (Lee et al. 2001), which have a photograph's statistics, among other objects."""
    canvas = Image.new("RGB", (size, size), _ink(rng))
    pen, is_upright = ImageDraw.Draw(canvas), rng.random() < 0.5
    palette = [_ink(rng) for _ in range(rng.integers(3, 14))]
    for radius in np.sort(size * np.exp(rng.uniform(-4, -0.7, rng.integers(4, 70))))[::-1]:
        centre, reach = rng.uniform(0, size, 2), radius * np.exp(rng.normal(0, 0.6, 2))
        bounds, ink = [*(centre - reach), *(centre + reach)], palette[rng.integers(len(palette))]
        if (kind := rng.random()) < 0.25:
            pen.ellipse(bounds, ink)
        elif kind < 0.4:
            pen.line(
                [*(centre + rng.normal(0, 4 * radius, 2)), *centre], ink, int(rng.integers(1, 4))
            )
        elif is_upright:
            pen.rectangle(bounds, ink)
        else:
            pen.polygon((centre + rng.normal(0, radius, (4, 2))).ravel().tolist(), ink)
    for _ in range(rng.choice([0, 0, 2, 5, 10])):
        side = max(1, round(size * rng.uniform(0.15, 0.6)))
        sprite = prop(rng).resize((side, side), Image.Resampling.BILINEAR)
        canvas.paste(sprite, tuple(rng.integers(-side // 2, size - side // 2, 2).tolist()), sprite)
    canvas = ImageEnhance.Color(canvas).enhance(rng.uniform(0.2, 1))
    canvas = canvas.filter(ImageFilter.BoxBlur(size * max(rng.uniform(-0.01, 0.015), 0)))
    grain = sum(rng.uniform(0, 0.22) * clouds(size, cells, rng) for cells in (4, 12, 35, 90))
    return np.asarray(canvas).transpose(2, 0, 1).astype(np.float32) / 255 * (1 + grain)


def scene(size: int, rng: Generator) -> np.ndarray:
    """Part of a view from some other elevation, which must not be taken for the object's."""
    side = _SCENE_SIDE * rng.uniform(0.7, 1)
    left, top = rng.uniform(0, _SCENE_SIDE - side, 2)
    image = _scene(int(rng.integers(_SCENES))).resize(
        (size, size), Image.Resampling.BILINEAR, (left, top, left + side, top + side)
    )
    colors = np.asarray(ImageEnhance.Color(image).enhance(rng.uniform(0.2, 1))).transpose(2, 0, 1)
    colors = colors[rng.permutation(3), :, :: rng.choice([-1, 1])].astype(np.float32) / 255
    return colors * (1 + rng.uniform(0, 0.2) * clouds(size, rng.integers(5, 90), rng))


def prop(rng: Generator) -> Image.Image:
    """A small RGBA picture of some object. A process draws each of them once."""
    return _prop(int(rng.integers(_PROPS)))


def clouds(size: int, cells: int | np.integer, rng: Generator) -> np.ndarray:
    """Smooth noise from about −1 to 1, (size, size)."""
    return _enlarged(rng.uniform(-1, 1, (cells, cells)), size)


@lru_cache(_PROPS)
def _prop(number: int) -> Image.Image:
    mesh, rng = generate_mesh(number, _PROP_SEED, "photo"), np.random.default_rng(number)
    layer = Camera(mesh, rng.uniform(0, 60), rng.uniform(0, 360), 1, rng).layer(_PROP_SIDE)
    pixels = np.concatenate([layer.colors, layer.mask]).transpose(1, 2, 0)
    return Image.fromarray(np.rint(255 * pixels).astype(np.uint8))


@lru_cache(_SCENES)
def _scene(number: int) -> Image.Image:
    mesh, rng = generate_mesh(number, _PROP_SEED + 1, "photo"), np.random.default_rng([number, 1])
    camera = Camera(mesh, rng.uniform(-15, 75), rng.uniform(0, 360), rng.uniform(1.3, 3), rng)
    layer, behind = camera.layer(_SCENE_SIDE), room(camera, _SCENE_SIDE, rng)
    colors = layer.colors + (1 - layer.mask) * behind * shadow(camera, _SCENE_SIDE, rng)
    return Image.fromarray((255 * colors.clip(0, 1)).astype(np.uint8).transpose(1, 2, 0))


def _enlarged(values: np.ndarray, size: int) -> np.ndarray:
    image = Image.fromarray(values.astype(np.float32))
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def _ink(rng: Generator) -> tuple[int, ...]:
    return tuple((255 * any_color(rng)).astype(int).tolist())
