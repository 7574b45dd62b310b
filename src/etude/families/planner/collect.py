"""Planning the trajectories that a model learns from."""

import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.formats import trajectories as layout
from etude.data.problems import counted
from etude.data.spare_cores import cores
from etude.engine.checkpoints.run_folder import locked
from etude.engine.signals import die_with
from etude.errors import ConfigError, DataError
from etude.families.planner.bspline import bspline_of
from etude.families.planner.classical import rrt_connect, shorten
from etude.families.planner.clutter import draw_cluttered
from etude.families.planner.config import CollectConfig, PathConfig
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.problems import SEARCH_ITERATIONS, draw_ends, require_progress
from etude.families.planner.scenes.files import SceneLike, load_scene, require_storable, write_scene
from etude.families.planner.scenes.spec import Scene
from etude.storage import versions
from etude.storage.atomic import staged, write_json
from etude.storage.home import expanded
from etude.storage.settings import override

log = logging.getLogger(__name__)

_SEARCHES_IN_PART = 1024
_SECONDS_BETWEEN_LINES = 5


@dataclass(frozen=True)
class Collected:
    pairs: int
    trajectories: int


@dataclass(frozen=True)
class _Part:
    """One file, which depends on nothing but these fields."""

    scene: Scene
    out: Path
    pairs: range
    config: CollectConfig

    def write(self) -> int:
        by_pair = [_paths_of_pair(self.scene, self.config, pair) for pair in self.pairs]
        with staged(self.out / layout.part_name(self.pairs)) as draft:
            numbers = np.repeat(self.pairs, [len(paths) for paths in by_pair])
            np.savez(draft, positions=np.concatenate(by_pair), pair=numbers)
        return len(self.pairs)


def _paths_of_pair(scene: Scene, config: CollectConfig, pair: int) -> list[np.ndarray]:
    rng, plain = np.random.default_rng([config.seed, pair]), checker_of(scene)
    spline, vain = bspline_of(PathConfig.control_points, PathConfig.horizon), 0
    paths: list[np.ndarray] = []
    while not paths:
        require_progress(plain, vain)
        if config.clutter:
            checker, ends = draw_cluttered(plain, rng)
        else:
            checker, ends = plain, draw_ends(plain, scene.aimed_clearance, rng)
        for _ in range(config.per_pair):
            if (corners := rrt_connect(checker, ends, rng, SEARCH_ITERATIONS)) is None:
                break
            if (path := shorten(checker, spline, corners)) is not None:
                paths.append(path)
        vain += 1
    return paths


def collect_trajectories(
    scene: SceneLike, out: str | Path, count: int = CollectConfig.count, **options: Any
) -> Collected:
    """Plan for `count` starts and goals, or for those that `out` still lacks.

    Args:
        options: The other fields of `CollectConfig`, such as `per_pair=1` or `clutter=True`.
    """
    config = override(CollectConfig(), options | {"count": count})
    scene, out, count = load_scene(scene), expanded(out), config.count
    require_storable(scene)
    if config.clutter and not scene.robot.joints:
        raise ConfigError(f"--clutter is for arms, and {scene.name} has a point mass.")
    # A scene with no way through is refused before anything is written, and the workers find the
    # kernels compiled.
    _paths_of_pair(scene, config, 0)
    settings = {"seed": config.seed, "per_pair": config.per_pair, "clutter": config.clutter}
    with _claimed(out, scene, settings, count):
        done = {pair for pairs in layout.parts_in(out).values() for pair in pairs}
        if done:
            log.info(f"Resuming with {counted(len(done), 'pair')} done")
        size = max(_SEARCHES_IN_PART // config.per_pair, 1)
        runs = groupby(range(count), key=lambda pair: (pair // size, pair in done))
        missing = [list(pairs) for (_, is_done), pairs in runs if not is_done]
        parts = [_Part(scene, out, range(p[0], p[-1] + 1), config) for p in missing]
        pairs, said = len(done), time.monotonic()
        for written in _write_all(parts, config.processes or cores()):
            pairs += written
            if time.monotonic() > said + _SECONDS_BETWEEN_LINES:
                log.info(f"{pairs:,} of {counted(count, 'pair')}")
                said = time.monotonic()
        return Collected(pairs, layout.count_trajectories(out))


@contextmanager
def _claimed(out: Path, scene: Scene, settings: dict[str, int], count: int) -> Iterator[None]:
    """Hold a new folder, or one that the same command began."""
    index = out / layout.INDEX
    if out.exists() and not index.exists() and (not out.is_dir() or any(out.glob("[!.]*"))):
        raise DataError(f"{out} exists already, and is never overwritten. Choose a new --out.")
    with locked(out):
        stored = versions.read_json(index, layout.FORMAT_VERSION) if index.exists() else settings
        changed = [
            f"--{name.replace('_', '-')} {stored.get(name)}"
            for name in ("seed", "per_pair")
            if stored.get(name) != settings[name]
        ]
        if bool(stored.get("clutter")) != settings["clutter"]:
            changed.append("--clutter" if stored.get("clutter") else "--no-clutter")
        if (out / layout.SCENE).exists() and load_scene(out / layout.SCENE) != scene:
            changed.append(f"--scene {out / layout.SCENE}")
        if changed:
            raise DataError(
                f"{out} was collected with {' and '.join(changed)}. Give the same to go on, or "
                "choose a new --out."
            )
        write_json(index, {versions.KEY: layout.FORMAT_VERSION, **settings, "count": count})
        write_scene(out / layout.SCENE, scene)
        yield


def _write_all(parts: list[_Part], processes: int) -> Iterator[int]:
    if min(processes, len(parts)) <= 1:
        yield from (part.write() for part in parts)
        return
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(min(processes, len(parts)), context, _start_worker, (os.getpid(),))
    try:
        yield from (job.result() for job in as_completed([pool.submit(p.write) for p in parts]))
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then ends it without a traceback.
    die_with(parent)
