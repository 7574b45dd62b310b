"""The user's meshes, read with trimesh."""

import io
import logging
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from etude.data.files.paths import file_fault, walk
from etude.errors import DataError
from etude.families.elevation.config import Axis
from etude.families.elevation.rendering.mesh import Mesh, Part
from etude.families.elevation.rendering.mesh_text import plain_obj, plain_stl
from etude.storage.text import decode_text

SUFFIXES = (".obj", ".glb", ".gltf", ".stl", ".ply")
MAX_BYTES = 500_000_000
"""About ten million triangles, each of which takes a kilobyte to prepare."""


def find_meshes(source: Path) -> dict[str, Path]:
    """The files under a folder, by the name of their object: the path without its suffix."""
    if not source.exists():
        raise DataError(f"There is no file or folder {source}. Check --meshes.")
    root = source if source.is_dir() else source.parent
    files = [file for file in walk(source) if file.suffix.lower() in SUFFIXES]
    if not files:
        raise DataError(f"{source} holds no file ending in {', '.join(SUFFIXES)}. Check --meshes.")
    # An object that is there in several formats counts once, in the one likeliest to have colours.
    preferred = sorted(files, key=lambda file: SUFFIXES.index(file.suffix.lower()), reverse=True)
    chosen = {file.with_suffix(""): file for file in preferred}
    stems = dict.fromkeys(file.with_suffix("") for file in files)
    return {stem.relative_to(root).as_posix(): chosen[stem] for stem in stems}


def usual_up(path: Path) -> Axis:
    """glTF prescribes y. The other formats leave it open, and robotics takes z."""
    return "y" if path.suffix.lower() in (".glb", ".gltf") else "z"


def read_mesh(path: Path, up: Axis | None = None, missing: list[str] | None = None) -> Mesh:
    """The materials and textures that an OBJ names in vain are added to `missing`."""
    import trimesh

    logging.getLogger("trimesh").setLevel(logging.ERROR)  # Its warnings come with tracebacks.
    if fault := file_fault(path):
        raise DataError(fault)
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Simplify the mesh.")
    turn = _standing_up(up or usual_up(path))
    try:
        content, resolver = _content(path, trimesh, [] if missing is None else missing)
        scene = trimesh.load_scene(
            io.BytesIO(content), file_type=path.suffix.lower()[1:], resolver=resolver, process=False
        )
        pieces: list[Any] = [piece for piece in scene.dump() if len(getattr(piece, "faces", ()))]
        parts = [Part(piece.triangles @ turn.T, *_surface(piece)) for piece in pieces]
    except DataError:
        raise
    except Exception as error:  # Its parsers fail in any way.
        raise DataError(
            f"{path} cannot be read as a mesh ({error!r:.80}). Export it again."
        ) from None
    if not any(np.ptp(part.corners, axis=1).any() for part in parts):
        raise DataError(f"{path} holds no triangles. Export its surfaces, not only points.")
    if not all(np.isfinite(part.corners).all() for part in parts):
        raise DataError(f"{path} has corners at NaN or infinity. Export it again.")
    return Mesh(parts)


def _content(path: Path, trimesh: Any, missing: list[str]) -> tuple[bytes, Any]:
    """The file as trimesh reads it reliably, and what gives it the files that this one names."""
    suffix = path.suffix.lower()
    if suffix == ".stl":
        return plain_stl(path), None
    if suffix == ".obj":
        text, assets = plain_obj(path, missing)
        missing += [name for name, raw in assets.items() if name != "all" and not _opens(raw)]
        return text, assets
    raw = path.read_bytes()
    content = decode_text(raw).encode() if suffix == ".gltf" else raw
    return content, trimesh.resolvers.FilePathResolver(path)


def _opens(texture: bytes) -> bool:
    """trimesh passes over one that is damaged or vast without a word."""
    try:
        return bool(Image.open(io.BytesIO(texture)))
    except (OSError, Image.DecompressionBombError):
        return False


def _standing_up(up: Axis) -> np.ndarray:
    """The rotation that takes an axis to z."""
    turn = np.roll(np.eye(3), 2 - "xyz".index(up[-1]), axis=0)
    return turn * [[1], [-1], [-1]] if up.startswith("-") else turn


def _surface(piece: Any) -> tuple[np.ndarray | None, ...]:
    """The colours, the texture and its UV coordinates, as far as the file gives them."""
    visual, shape = piece.visual, (len(piece.faces), 3, 3)
    if visual.kind == "vertex":
        return (visual.vertex_colors[piece.faces, :3] / 255,)
    if visual.kind == "face":
        return (np.broadcast_to(visual.face_colors[:, None, :3] / 255, shape),)
    if visual.kind != "texture":
        return ()
    material = visual.material
    is_gltf = hasattr(material, "baseColorTexture")
    image = material.baseColorTexture if is_gltf else material.image
    tint = material.baseColorFactor if is_gltf else material.diffuse
    if image is None or visual.uv is None:
        return () if tint is None else (np.broadcast_to(tint[:3] / 255, shape),)
    if image.size == (2, 2):  # What trimesh puts in place of a missing material.
        return ()
    colors = np.broadcast_to(tint[:3] / 255 if is_gltf and tint is not None else 1.0, shape)
    return colors, np.asarray(image.convert("RGB")), np.nan_to_num(visual.uv[piece.faces])
