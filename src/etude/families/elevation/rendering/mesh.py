"""An object as loose triangles, standing upright along z."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_CREASE = np.cos(np.radians(30))
"""A corner that leans further than this from its neighbours lies on a sharp edge."""


@dataclass(frozen=True)
class Part:
    """Triangles of one material. With neither colours nor a texture, each view paints it anew."""

    corners: np.ndarray
    """(triangles, 3, xyz)."""
    colors: np.ndarray | None = None
    """(triangles, 3, rgb), from 0 to 1."""
    texture: np.ndarray | None = None
    """Uint8 (height, width, rgb), which `colors` tint."""
    uv: np.ndarray | None = None
    """Where each corner lies in the texture, (triangles, 3, uv), with v upwards."""

    def color_at(self, triangles: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(points, rgb), given each point's triangle and the weights of its corners."""
        assert self.colors is not None
        colors = blend(self.colors, triangles, weights)
        if self.texture is None or self.uv is None:
            return colors
        height, width, _ = self.texture.shape
        u, v = blend(self.uv, triangles, weights).T
        rows, columns = np.floor((1 - v) * height).astype(int), np.floor(u * width).astype(int)
        return colors * self.texture[rows % height, columns % width] / 255


class Mesh:
    """Parts, centred on the origin and scaled to fit a ball of radius 1."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *(len(part.corners) for part in parts)])
        corners = np.concatenate([part.corners for part in parts])
        corners = corners - (corners.min(axis=(0, 1)) + corners.max(axis=(0, 1))) / 2
        self.corners = (corners / np.linalg.norm(corners, axis=-1).max()).astype(np.float32)
        self.normals = _corner_normals(self.corners)


def blend(values: np.ndarray, triangles: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate (triangles, 3, width) at some points, to give (points, width)."""
    return np.einsum("pc,pcw->pw", weights, values.take(triangles, axis=0))


def unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-20)[..., None]


def _corner_normals(corners: np.ndarray) -> np.ndarray:
    """Smooth over gentle bends, flat at sharp edges. Files' own normals are often absent."""
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    grid = np.rint((corners.reshape(-1, 3) + 1) * 2**19).astype(np.int64)
    _, vertices = np.unique(grid @ [1, 2**21, 2**42], return_inverse=True)
    sums = np.stack([np.bincount(vertices, axis.repeat(3)) for axis in areas.T], axis=1)
    smooth, flat = unit(sums)[vertices].reshape(corners.shape), unit(areas)[:, None]
    is_gentle = (smooth * flat).sum(axis=-1, keepdims=True) > _CREASE
    return np.where(is_gentle, smooth, flat).astype(np.float32)
