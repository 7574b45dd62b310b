"""Every family's speed on one device: training beside a plain loop, and the time to an answer.

python benchmarks/gpu.py [--size tiny --device cpu] [--kinds world policy] [--compile] [--json F]

It makes its own data and needs no network. Each loop runs for about --seconds.
"""

import argparse
import copy
import json
import logging
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from stand_ins import data_for, job_of, offline_config
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, RandomSampler
from torch.utils.flop_counter import FlopCounterMode

from etude.engine.config import TrainConfig
from etude.engine.devices import choose_machine
from etude.engine.distributed.cluster import join
from etude.engine.run import Run
from etude.families.table import FAMILIES
from etude.storage.settings import override

WARM_STEPS = 3
ROWS = 4
"""Logged by the engine's run. The first holds its warm-up, and does not count."""


def clock(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def peak_gigabytes(device):
    """Since the last call."""
    if device.type != "cuda":
        return None
    peak = torch.cuda.max_memory_allocated(device)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    return peak / 1e9


def median_seconds(call, device, budget):
    call()
    times = []
    while len(times) < 3 or sum(times) < budget:
        began = clock(device)
        call()
        times.append(clock(device) - began)
    return statistics.median(times)


def matmul_flops(device):
    side, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (256, torch.float32)
    matrix = torch.randn(side, side, dtype=dtype, device=device)
    return 2 * side**3 / median_seconds(lambda: matrix @ matrix, device, 0.2)


class PlainLoop:
    """What a paper's script does: eager fp16, torch's default AdamW, and each loss read back."""

    def __init__(self, job, config, machine):
        self.device, self.recipe = machine.device, copy.deepcopy(job.recipe)
        self.recipe.fit(job.train)
        self.recipe.to(self.device).requires_grad_(False)
        self.phases = {
            name: [p for part in phase.modules for p in part.parameters()]
            for name, phase in self.recipe.phases().items()
        }
        self.optimizers = {n: torch.optim.AdamW(p, config.lr) for n, p in self.phases.items()}
        self.scaler = torch.amp.GradScaler(self.device.type)
        self.passes = config.batch_size // config.pass_size
        loader = DataLoader(
            job.train,
            config.pass_size,
            sampler=RandomSampler(job.train, replacement=True, num_samples=2**30),
            num_workers=machine.workers,
            pin_memory=self.device.type == "cuda",
        )
        self.batches = iter(loader)

    def step(self):
        batches = [self._moved(next(self.batches)) for _ in range(self.passes)]
        for name, parameters in self.phases.items():
            for parameter in parameters:
                parameter.requires_grad_(True)
            for batch in batches:
                with torch.autocast(self.device.type, torch.float16):
                    loss = self._loss(batch, name) / self.passes
                self.scaler.scale(loss).backward()
                loss.item()
            self.scaler.step(self.optimizers[name])
            self.optimizers[name].zero_grad()
            self.recipe.requires_grad_(False)
        self.scaler.update()

    def _moved(self, batch):
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.device), batch)

    def _loss(self, batch, phase):
        values = self.recipe(batch, phase, 10**9)
        if "loss" in values:
            return values["loss"].mean()
        counts = self.recipe.counts(batch).items()
        return sum(values[name].sum() / count.sum().clamp(min=1) for name, count in counts)


def plain_figures(job, config, machine, seconds):
    """Seconds and floating-point operations for one step."""
    loop = PlainLoop(job, config, machine)
    with FlopCounterMode(display=False) as counter:
        loop.step()
    for _ in range(WARM_STEPS - 1):
        loop.step()
    began, steps = clock(machine.device), 0
    while steps < 2 or time.perf_counter() - began < seconds:
        loop.step()
        steps += 1
    return (clock(machine.device) - began) / steps, counter.get_total_flops()


def engine_figures(job, config, steps):
    """Examples a second, and the share of time spent waiting for them, as the run logs both."""
    every = max(WARM_STEPS, steps // (ROWS - 1))
    budget = {"steps": 10**6, "epochs": None, "stop_after": ROWS * every, "log_every": every}
    config = override(config, budget | {"eval_every": 10**6, "save_every": 10**6})
    folder = Run(job.recipe, job.train, job.val, config, {}).execute().folder
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()][1:]
    speed = statistics.harmonic_mean(row["time/examples_per_second"] for row in rows)
    return speed, statistics.mean(row["time/data_wait"] for row in rows)


def answer(model):
    """A description of one usual request to a model, and a function that makes it."""
    if model.kind == "world":
        frames = np.zeros((1, *model.spec.source_sizes()[model.spec.cameras[0]], 3), np.uint8)
        actions = np.zeros((8, model.spec.actions.size), np.float32)
        return "imagine 8 frames", lambda: model.imagine(frames, actions)
    if model.kind == "policy":
        seen = {key: np.zeros((*c.source, 3), np.uint8) for key, c in model.spec.cameras.items()}
        seen |= {key: np.zeros(width) for key, width in model.spec.state.items()}
        return "one chunk", lambda: model.chunk(seen)
    if model.kind == "planner":
        ends, alone = ([-0.9, -0.9], [0.9, 0.9]), {"repair": False, "fallback": False}
        return "100 checked samples", lambda: model.plan(*ends, **alone)
    return None, None


def measure(preset, options, root, ceiling):
    data = data_for(preset, root, 1 if options.size == "tiny" else 12)
    run = {"out": str(root / preset), "device": options.device, "compile": options.compile}
    config = offline_config(preset, data, root, **run, **{"tracking.tensorboard": False})
    machine = choose_machine(config, join())
    job = job_of(config, machine.device)
    job.train.prepare()

    peak_gigabytes(machine.device)
    plain_seconds, flops = plain_figures(job, config, machine, options.seconds)
    figures = {"preset": preset, "plain_examples_per_second": config.batch_size / plain_seconds}
    figures["plain_peak_gigabytes"] = peak_gigabytes(machine.device)
    speed, waiting = engine_figures(job, config, round(options.seconds / plain_seconds))
    figures |= {
        "examples_per_second": speed,
        "times_plain": speed / figures["plain_examples_per_second"],
        "peak_gigabytes": peak_gigabytes(machine.device),
        "data_wait": waiting,
        "flops_per_second": flops * speed / config.batch_size,
        "share_of_matmul": flops * speed / config.batch_size / ceiling,
    }
    request, call = answer(job.recipe.export()[0].eval().to(machine.device))
    if request:
        seconds = median_seconds(call, machine.device, options.seconds / 5)
        figures |= {"request": request, "request_milliseconds": 1000 * seconds}
    return figures


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=["base", "tiny"], default="base")
    parser.add_argument("--kinds", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--json", type=Path, help="Also write the figures to this file")
    options = parser.parse_args(argv)
    machine = choose_machine(TrainConfig(device=options.device), join())
    ceiling, results = matmul_flops(machine.device), []
    print(f"{machine.name}, torch {torch.__version__}: {ceiling / 1e12:.3g} TFLOP/s in a product")
    with tempfile.TemporaryDirectory() as root:
        for kind in options.kinds:
            results.append(measure(f"{kind}-{options.size}", options, Path(root), ceiling))
            for name, value in results[-1].items():
                print(f"  {name:27}", f"{value:.4g}" if isinstance(value, float) else value)
            print(flush=True)
            if options.json:
                options.json.write_text(json.dumps({"device": machine.name, "presets": results}))


if __name__ == "__main__":
    logging.disable(logging.INFO)
    main()
