"""Kill `etude train` at random moments, and check that the result keeps every bit.

python benchmarks/kills.py [--preset world-tiny] [--kills 50]
"""

import argparse
import json
import multiprocessing
import os
import random
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from stand_ins import data_for

from etude.cli.main import main as etude
from etude.report import page

_PRELOADED = [
    "etude.workflows.training",
    "etude.families.planner.recipe",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "tensorboard.summary.writer.record_writer",
    "torch._dynamo",  # The first optimiser imports it.
    "transformers.models.dinov2_with_registers.modeling_dinov2_with_registers",
]


@dataclass
class Tally:
    kills: int = 0
    during_a_save: int = 0
    runs_compared: int = 0


def train_quietly(arguments, log):
    # Charts store nothing, and would take a quarter of the time in which a kill can come.
    page.draw_charts = lambda rows: []
    # Afresh each time, as if the cache had been deleted too.
    with tempfile.TemporaryDirectory(dir=log.parent) as cache, log.open("a") as file:
        os.environ["ETUDE_CACHE"] = cache
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
        raise SystemExit(etude(arguments))


def start(preset, data, out, workers):
    # Forking from a server that has imported torch puts the kills in etude's code, not in imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    flags = f"--save-every 7 --log-every 3 --workers {workers} --device cpu".split()
    arguments = ["train", preset, "--data", str(data), "--out", str(out), *flags]
    process = context.Process(target=train_quietly, args=(arguments, out.with_suffix(".log")))
    process.start()
    return process


def outcome(out):
    """The bytes of every model of the run and its parent, and all metrics but the timings."""
    results = {}
    for run in (path.parent for path in out.rglob("metrics.jsonl")):
        rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        figures = json.loads((run / "evaluation.json").read_text())["figures"]
        results[run.relative_to(out)] = (
            [{k: v for k, v in row.items() if not k.startswith("time/")} for row in rows],
            [(run / name / "model.safetensors").read_bytes() for name in ("model", "best")],
            [figure for figure in figures if not figure["key"].startswith("seconds")],
            (run / "report.html").exists(),
        )
    return results


def drafts(out):
    patterns = ("checkpoints/.partial-*", "*/checkpoints/.partial-*")
    try:
        return {path for pattern in patterns for path in out.glob(pattern)}
    except FileNotFoundError:  # A folder was renamed while it was being listed.
        return set()


def kill_repeatedly(preset, data, scratch, kills, seed=0):
    """Every other kill waits, after its random delay, for a checkpoint to be half written."""
    generator, tally = random.Random(seed), Tally()
    process = start(preset, data, scratch / "straight", workers=0)
    began = time.monotonic()
    process.join()
    seconds = time.monotonic() - began
    assert process.exitcode == 0, (scratch / "straight.log").read_text()
    expected = outcome(scratch / "straight")

    while True:
        out = scratch / f"killed-{tally.runs_compared}"
        stale = drafts(out)
        process = start(preset, data, out, workers=generator.randrange(3))
        if tally.kills < kills:
            process.join(generator.uniform(0, seconds / 2))
            while tally.kills % 2 and process.is_alive() and not drafts(out) - stale:
                time.sleep(0.0002)
            process.kill()
        process.join()
        if process.exitcode == -9:
            tally.kills += 1
            tally.during_a_save += bool(drafts(out) - stale)
            continue
        assert process.exitcode == 0, out.with_suffix(".log").read_text()
        assert outcome(out) == expected, f"{out} differs from the undisturbed run"
        tally.runs_compared += 1
        if tally.kills >= kills:
            return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", default="world-tiny")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = data_for(options.preset, Path(folder))
        tally = kill_repeatedly(options.preset, data, Path(folder), options.kills, options.seed)
    print(
        f"{tally.kills} kills, {tally.during_a_save} of them during a save. "
        f"All {tally.runs_compared} runs ended with the bits of an undisturbed one."
    )
