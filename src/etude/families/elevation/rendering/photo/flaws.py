"""What a camera does to a picture, and a background remover to its mask."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter
from scipy.ndimage import gaussian_filter

from etude.families.elevation.rendering.photo.backgrounds import clouds


def developed(colors: np.ndarray, rng: Generator) -> Image.Image:
    """Float (3, size, size) as an RGB image, with a tone curve, noise, blur and JPEG."""
    u, size = rng.uniform, colors.shape[-1]
    colors = colors.clip(0, 1).astype(np.float32)
    colors += u(-0.3, 0.6) * colors * (1 - colors) * (2 * colors - 1)
    if rng.random() < 0.4:
        colors += u(0, 0.035) * rng.standard_normal((size, size), np.float32)
    pixels = (255 * colors.clip(0, 1) + 0.5).astype(np.uint8)
    image = Image.merge("RGB", list(map(Image.fromarray, pixels)))
    if rng.random() < 0.4:
        image = image.filter(ImageFilter.BoxBlur(size * u(0, 0.006)))
    if rng.random() < 0.3:
        image.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(35, 95)))
        image = Image.open(file).convert("RGB")
    return image


def rough_mask(mask: np.ndarray, rng: Generator) -> np.ndarray:
    """With rounded corners, a fringe of background, bites, and thin parts lost."""
    size = len(mask)
    soft = gaussian_filter(mask, size * rng.uniform(0.003, 0.014))
    level = rng.uniform(0.2, 0.55) + rng.uniform(0, 0.35) * clouds(size, rng.integers(4, 20), rng)
    rough = (rng.uniform(3, 12) * (soft - level.clip(0.17)) + 0.5).clip(0, 1)
    return rough if rough.sum() > 0.7 * mask.sum() else mask
