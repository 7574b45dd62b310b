"""Rendering objects into a folder of images with a CSV of their angles."""

import logging
import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from etude.data.cached import id_hash
from etude.data.formats.views.table import RENDERED_COLUMNS, RENDERED_TABLE
from etude.data.problems import a_few, counted
from etude.data.progress import with_progress
from etude.errors import ConfigError, DataError
from etude.families.elevation.config import ViewsConfig
from etude.families.elevation.rendering.mesh import Mesh
from etude.families.elevation.rendering.mesh_files import find_meshes, read_mesh, usual_up
from etude.families.elevation.rendering.photo.photograph import photograph
from etude.families.elevation.rendering.shapes.catalogue import generate_mesh, name_of
from etude.families.elevation.rendering.view import render
from etude.storage.atomic import staged
from etude.storage.home import expanded
from etude.storage.quoting import write_csv

log = logging.getLogger(__name__)

_VIEWS_OF_EACH = 4
"""Of a built-in object. New objects teach more than new views."""
_MOST_THREADS = 4

_View = tuple[str, float, float]
"""A file name, an elevation and an azimuth."""


@dataclass(frozen=True)
class _Object:
    name: str
    load: Callable[[], Mesh]


def write_views(config: ViewsConfig) -> int:
    """Write `config.count` views to a new folder, and return the number of objects."""
    out = expanded(config.out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} exists, and nothing is overwritten. Choose a new --out.")
    objects = _from_files(config.meshes, config) if config.meshes else _built_in(config)
    groups = _groups([model.name for model in objects], config.together)
    if len(objects) > config.count:
        left_out = counted(len(objects) - config.count, "mesh", "meshes")
        log.warning(f"--count {config.count} leaves out {left_out}.")
    counts = [len(range(first, config.count, len(objects))) for first in range(len(objects))]
    counts = counts[: config.count]

    threads = config.threads or min(os.cpu_count() or 1, _MOST_THREADS)
    with staged(out.resolve(), durable=False) as draft:
        draft.mkdir()
        pool, stop = ThreadPoolExecutor(threads), threading.Event()
        try:
            work = partial(_render_object, config, draft, stop)
            done = pool.map(work, range(len(counts)), objects, counts)
            done = with_progress(done, "Rendered", counted(len(counts), "object"))
            rows = ([*v, objects[n].name, groups[n]] for n, views in enumerate(done) for v in views)
            write_csv(draft / RENDERED_TABLE, [RENDERED_COLUMNS, *rows])
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return len(counts)


def _built_in(config: ViewsConfig) -> list[_Object]:
    # The seed is in the name, since objects of one name are taken for the same.
    seed, style = config.seed, config.style
    return [
        _Object(name_of(number, seed, style), partial(generate_mesh, number, seed, style))
        for number in range(-(-config.count // _VIEWS_OF_EACH))
    ]


def _from_files(source: Path, config: ViewsConfig) -> list[_Object]:
    """Each is read once beforehand, so that the readable ones share all the views."""
    files, faults = find_meshes(expanded(source)), {}
    lacking = []
    for name, path in files.items():
        missing: list[str] = []
        try:
            read_mesh(path, config.up, missing)
        except DataError as error:
            faults[name] = str(error)
        else:
            lacking += [f"{asset} for {path}" for asset in dict.fromkeys(missing)]
    if len(faults) == len(files):
        raise DataError("\n".join(list(faults.values())[:5]))
    for fault in faults.values():
        log.warning(f"Left out: {fault}")
    if lacking:
        log.warning(
            f"Rendering without {a_few(lacking)}. A material or texture must be whole, and in the "
            "mesh's folder or beneath it: copy it there."
        )
    if config.up is None:
        axes = sorted({f"{usual_up(path)} in {path.suffix.lower()}" for path in files.values()})
        log.info(f"Up is taken to be {', '.join(axes)} files. --up names another axis.")
    return [
        _Object(name, partial(read_mesh, path, config.up))
        for name, path in files.items()
        if name not in faults
    ]


def _groups(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Each object's group, which is called after its first member."""
    groups = {name: name for name in names}
    for pattern in patterns:
        joined = [groups[name] for name in names if fnmatchcase(name, pattern)]
        if not joined:
            raise ConfigError(f"--together {pattern} fits no object. They are {a_few(names)}.")
        groups = {name: joined[0] if group in joined else group for name, group in groups.items()}
    return list(groups.values())


def _render_object(
    config: ViewsConfig, root: Path, stop: threading.Event, number: int, model: _Object, count: int
) -> list[_View]:
    mesh, rng = model.load(), np.random.default_rng([config.seed, id_hash(model.name)])
    folder = f"{number:05d}-{re.sub(r'[^A-Za-z0-9_-]+', '-', model.name)[-60:]}"
    (root / folder).mkdir()
    rows = []
    for view in range(count):
        if stop.is_set():
            break
        elevation = round(rng.uniform(*config.elevations), 2)
        azimuth, name = round(rng.uniform(0, 360), 2), f"{folder}/{view:05d}.png"
        if config.style == "plain":
            image = Image.fromarray(render(mesh, elevation, azimuth, config.size, rng))
        else:
            image = photograph(mesh, elevation, azimuth, config.size, rng).image
        image.save(root / name, compress_level=1)
        rows.append((name, elevation, azimuth))
    return rows
