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
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from etude.data.formats import trajectories as layout
from etude.data.problems import counted
from etude.engine.checkpoints.run_folder import locked
from etude.engine.signals import die_with
from etude.errors import DataError
from etude.families.planner.classical import draft_graze, rrt_connect, smooth
from etude.families.planner.config import PathConfig
from etude.families.planner.geometry.space import space_of
from etude.families.planner.problems import draw_ends, require_progress
from etude.families.planner.scenes.files import load_scene, write_scene
from etude.families.planner.scenes.spec import Scene
from etude.families.planner.splines import spline_of
from etude.storage import versions
from etude.storage.atomic import staged, write_json
from etude.storage.home import expanded

log = logging.getLogger(__name__)

_SEARCHES_IN_PART = 1024
_SPARE = 1.1
"""More pairs are drawn than needed, since a second round costs nearly as much as the first."""
_ENOUGH = 0.97
"""The share of searches to wait for. The last few, often hopeless, would take most of the time."""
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
    per_pair: int
    seed: int

    def write(self) -> int:
        space, config = space_of(self.scene), PathConfig()
        spline = spline_of(config.control_points, config.horizon)
        margin = self.scene.aimed_clearance
        search = partial(rrt_connect, margin=margin / 4, graze=draft_graze(space, margin / 4))
        rng = np.random.default_rng([self.seed, self.pairs.start])
        by_pair: list[torch.Tensor] = []
        vain = 0
        while (missing := len(self.pairs) - len(by_pair)) > 0:
            ends = draw_ends(space, int(_SPARE * missing) + 2, margin, rng)
            starts, goals = ends.repeat_interleave(self.per_pair, dim=0).unbind(1)
            found = search(space, starts, goals, rng, enough=int(_ENOUGH * len(starts)))
            vain += 1
            if found:
                paths = spline.waypoints(smooth(space, spline, list(found.values()), rng))
                free, owners = space.is_free(paths), torch.tensor(list(found)) // self.per_pair
                by_pair += [paths[free & (owners == owner)] for owner in owners[free].unique()]
                vain *= not free.any()
            require_progress(space, vain)
        del by_pair[len(self.pairs) :]
        with staged(self.out / layout.part_name(self.pairs)) as draft:
            numbers = np.repeat(self.pairs, [len(paths) for paths in by_pair])
            np.savez(draft, positions=torch.cat(by_pair).numpy(), pair=numbers)
        return len(self.pairs)


def collect_trajectories(
    scene: str | Path | Scene,
    out: Path,
    count: int,
    *,
    per_pair: int = 3,
    seed: int = 0,
    processes: int | None = None,
) -> Collected:
    """Plan for `count` starts and goals, or for those that `out` still lacks.

    Args:
        per_pair: Searches for each. Those whose smoothed path fails the check are left out.
        processes: By default one for each core. It changes no bit of the result.
    """
    scene, out = load_scene(scene), expanded(out)
    # A scene without room is refused before anything is written.
    draw_ends(space_of(scene), 1, scene.aimed_clearance, np.random.default_rng(0))
    with _claimed(out, scene, {"seed": seed, "per_pair": per_pair}, count):
        done = {pair for pairs in layout.parts_in(out).values() for pair in pairs}
        if done:
            log.info(f"Resuming with {counted(len(done), 'pair')} done")
        size = max(_SEARCHES_IN_PART // per_pair, 1)
        runs = groupby(range(count), key=lambda pair: (pair // size, pair in done))
        missing = [list(pairs) for (_, is_done), pairs in runs if not is_done]
        parts = [_Part(scene, out, range(p[0], p[-1] + 1), per_pair, seed) for p in missing]
        pairs, said = len(done), time.monotonic()
        for written in _write_all(parts, processes or _cores()):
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
            for name, value in settings.items()
            if stored.get(name) != value
        ]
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
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # As in a worker, so that sums round alike.
        try:
            yield from (part.write() for part in parts)
        finally:
            torch.set_num_threads(threads)
        return
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(min(processes, len(parts)), context, _start_worker, (os.getpid(),))
    try:
        yield from (job.result() for job in as_completed([pool.submit(p.write) for p in parts]))
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(parent: int) -> None:
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then ends it without a traceback.
    die_with(parent)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
