"""The tuning set of elevation-small: models and a renderer that training never sees.

Sweet Home 3D's furniture (Debian's `sweethome3d-furniture`, CC0 and CC BY 3.0) also has toys,
plants, people and cars. Mitsuba ray-traces 128 of them, chosen by a hash of their names, from 0°
to 60°: twice cut out, and every other one on a floor too. It needs `pip install mitsuba`.

python benchmarks/elevation_ray_traced.py /usr/share/sweethome3d/furniture --out data/tuning
"""

import argparse
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from zipfile import ZipFile

import mitsuba as mi
import numpy as np
from PIL import Image

from etude.data.cached import id_hash
from etude.families.elevation.rendering.mesh_files import read_mesh
from etude.families.elevation.rendering.view import direction
from etude.storage.quoting import write_csv

mi.set_variant("scalar_rgb")
mi.set_log_level(mi.LogLevel.Error)

OBJECTS, SIZE, SAMPLES, MOST_BYTES = 128, 176, 4, 1_200_000


def catalogue(folder):
    """The models that stand on their own with y up, and are neither sheets nor sticks."""
    for path in sorted(folder.glob("*.sh3f")):
        archive, entries = ZipFile(path), defaultdict(dict)
        text = archive.read("PluginFurnitureCatalog.properties").decode("latin-1")
        for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*?)\r?$", text, re.M):
            entries[number][key] = value
        for entry in entries.values():
            sides = [float(entry[side]) for side in ("width", "depth", "height")]
            model = entry["model"].lstrip("/")
            stands = entry["doorOrWindow"] == "false" and "modelRotation" not in entry
            is_small = archive.getinfo(model).file_size < MOST_BYTES
            if stands and is_small and model.endswith(".obj") and min(sides) > max(sides) / 5:
                yield model, archive


def shapes_of(mesh):
    for part, start, stop in zip(mesh.parts, mesh.starts, mesh.starts[1:], strict=False):
        color = [0.6] * 3 if part.colors is None else (part.colors[0, 0] ** 2.2).clip(0, 0.9)
        paint = {"type": "rgb", "value": list(color)}
        if part.texture is not None:
            paint = {"type": "bitmap", "bitmap": mi.Bitmap(part.texture[::-1].copy())}
        settings, count = mi.Properties(), int(stop - start)
        surface = {"type": "principled", "base_color": paint, "roughness": 0.35}
        settings["bsdf"] = mi.load_dict({"type": "twosided", "material": surface})
        shape = mi.Mesh("", 3 * count, count, settings, True, part.uv is not None)
        values = mi.traverse(shape)
        values["vertex_positions"] = mesh.corners[start:stop].ravel()
        values["faces"] = np.arange(3 * count, dtype=np.uint32)
        if part.uv is not None:
            values["vertex_texcoords"] = part.uv.astype(np.float32).ravel()
        values.update()
        values["vertex_normals"] = mesh.normals[start:stop].ravel()
        values.update()
        yield shape


def trace(shapes, floor, elevation, rng):
    """RGBA, under a sky and a sun. `floor` is a height, or None."""
    distance = 1 / rng.uniform(0.08, 0.35)
    eye = distance * direction(elevation, rng.uniform(0, 360))
    sun, pose = direction(rng.uniform(15, 80), rng.uniform(0, 360)), mi.ScalarTransform4f()
    film = {"type": "hdrfilm", "width": SIZE, "height": SIZE, "pixel_format": "rgba"}
    scene = {
        "type": "scene",
        "integrator": {"type": "direct", "emitter_samples": 5, "hide_emitters": floor is None},
        "sensor": {
            "type": "perspective",
            "fov": 2 * np.degrees(np.arcsin(1 / distance)),
            "to_world": pose.look_at(list(eye), [0, 0, 0], [0, 0, 1]),
            "film": film | {"rfilter": {"type": "box"}},
            "sampler": {"type": "multijitter"},
        },
        "sky": {"type": "constant", "radiance": rng.uniform(0.4, 0.8)},
        "sun": {"type": "directional", "direction": list(-sun), "irradiance": rng.uniform(0.3, 2)},
    } | {f"part{n}": shape for n, shape in enumerate(shapes)}
    if floor is not None:
        color = {"type": "rgb", "value": list(rng.uniform(0.05, 0.7, 3))}
        scene["floor"] = {
            "type": "rectangle",
            "to_world": pose.translate([0, 0, floor]).scale(200),
            "bsdf": {"type": "diffuse", "reflectance": color},
        }
    image = np.array(mi.render(mi.load_dict(scene), spp=SAMPLES))
    if floor is not None:
        image[..., 3] = 1
    image[..., :3] = (image[..., :3] / image[..., 3:].clip(1e-3)).clip(0, 1) ** (1 / 2.2)
    return Image.fromarray(np.uint8(255 * image.clip(0, 1) + 0.5))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("furniture", type=Path, help="A folder of .sh3f files.")
    parser.add_argument("--out", type=Path, required=True)
    options, rows = parser.parse_args(), defaultdict(list)
    chosen = sorted(catalogue(options.furniture), key=lambda each: id_hash(each[0]))[:OBJECTS]
    for number, (model, archive) in enumerate(chosen):
        with tempfile.TemporaryDirectory() as folder:
            stem = model.removesuffix(".obj")
            own = stem.rpartition("/")[0] + "/" if stem.count("/") > 1 else stem
            archive.extractall(folder, [n for n in archive.namelist() if n.startswith(own)])
            mesh = read_mesh(Path(folder, model), "y")
        shapes, rng = list(shapes_of(mesh)), np.random.default_rng(id_hash(model))
        lowest = float(mesh.corners[..., 2].min())
        for view, floor in enumerate([None, None, lowest][: 2 + number % 2]):
            kind, name = "cut-out" if floor is None else "floor", f"{number:03d}-{view}.png"
            (options.out / kind).mkdir(parents=True, exist_ok=True)
            elevation = round(rng.uniform(0, 60), 2)
            trace(shapes, floor, elevation, rng).save(options.out / kind / name)
            rows[kind].append((name, elevation, stem))
    for kind, own in rows.items():
        write_csv(options.out / kind / "metadata.csv", [("file_name", "elevation", "object"), *own])
