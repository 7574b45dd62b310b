"""The engine's time per step beside a bare PyTorch loop, Lightning and Accelerate.

All train the same MLP with fused AdamW on one thread, and write the mean loss to a file and to
TensorBoard every 50 steps. The clock runs inside the model, from one step to a later one, so that
starting and finishing do not count. Only etude also takes the gradient's norm, clips, guards
against NaNs, follows a schedule and reseeds.

python benchmarks/engine.py [--steps 700] [--rounds 15]
"""

import argparse
import json
import logging
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter

import etude
from etude.storage.models import write_tensors

BATCH, LOG_EVERY, WARM_UP = 64, 50, 100


class Mlp(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(32, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 8)
        )
        self.times = []

    def forward(self, batch):
        self.times.append(time.perf_counter())
        inputs, targets = batch
        return (self.layers(inputs) - targets).square().mean(dim=1)

    def optimizer(self):
        return torch.optim.AdamW(self.parameters(), 1e-3, fused=True)

    def seconds_per_step(self):
        return (self.times[-1] - self.times[WARM_UP]) / (len(self.times) - 1 - WARM_UP)


class OneByOne(torch.utils.data.Dataset):
    """Hides the TensorDataset, from which etude would take a whole batch at once."""

    def __init__(self, data):
        self.inputs, self.targets = data.tensors

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return self.inputs[index], self.targets[index]


def loader(data):
    return DataLoader(data, BATCH, shuffle=True, drop_last=True)


def loop(model, optimizer, batches, backward, steps, out):
    step, total = 0, 0.0
    with SummaryWriter(out) as board, (out / "metrics.jsonl").open("a") as file:
        while True:
            for batch in batches:
                loss = model(batch).mean()
                backward(loss)
                optimizer.step()
                optimizer.zero_grad()
                step, total = step + 1, total + loss.detach()
                if step % LOG_EVERY == 0:
                    mean, total = float(total) / LOG_EVERY, 0.0
                    board.add_scalar("loss", mean, step)
                    print(json.dumps({"step": step, "loss": mean}), file=file, flush=True)
                if step == steps:
                    return


def bare(model, data, steps, out):
    loop(model, model.optimizer(), loader(data), torch.Tensor.backward, steps, out)


def with_accelerate(model, data, steps, out):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    prepared = accelerator.prepare(model, model.optimizer(), loader(data))
    loop(*prepared, accelerator.backward, steps, out)


def with_lightning(model, data, steps, out):
    import lightning
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            loss = self.model(batch).mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return self.model.optimizer()

    lightning.Trainer(
        accelerator="cpu",
        max_steps=steps,
        logger=[CSVLogger(out), TensorBoardLogger(out)],
        log_every_n_steps=LOG_EVERY,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Module(), loader(data))


class Recipe(etude.Recipe):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch, phase, step):
        return {"loss": self.model(batch)}


def with_etude(model, data, steps, out, save_every=0):
    config = etude.TrainConfig(
        out=out, steps=steps, batch_size=BATCH, save_every=save_every, eval_every=0, device="cpu"
    )
    etude.train(Recipe(model), data, config)


def compare(name, data, steps, rounds):
    loops = {"bare loop": bare, "etude": with_etude}
    loops |= {"Accelerate": with_accelerate, "Lightning": with_lightning}
    seconds = {label: [] for label in loops}
    for _ in range(rounds):
        for label, train in loops.items():
            with tempfile.TemporaryDirectory() as out:
                train(model := Mlp(), data, steps, Path(out))
            seconds[label].append(model.seconds_per_step())
    print(name)
    for label, times in seconds.items():
        ratios = [ours / theirs for ours, theirs in zip(times, seconds["bare loop"], strict=True)]
        print(
            f"  {label:<11}{statistics.median(times) * 1e6:6.0f} µs a step  "
            f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})  "
            f"fastest rounds {min(times) / min(seconds['bare loop']):.2f}×"
        )


def saving(data):
    """How much longer training takes for each save, beside copying and writing the same bytes."""
    model, every, saves = Mlp(width=4096), 25, 4
    with tempfile.TemporaryDirectory() as out:
        with_etude(model, data, every * (saves + 1), Path(out), save_every=every)
        gaps = [later - sooner for sooner, later in zip(model.times, model.times[1:], strict=False)]
        typical = statistics.median(gaps)
        stall = statistics.median(gaps[every - 1 :: every]) - typical
        # The weights and Adam's two moments.
        state = {f"{k}{i}": v.clone() for k, v in model.state_dict().items() for i in range(3)}
        began = time.perf_counter()
        copies = {name: tensor.clone() for name, tensor in state.items()}
        copied = time.perf_counter()
        write_tensors(Path(out) / "state.safetensors", copies)
        written = time.perf_counter()
    others = max(gap for step, gap in enumerate(gaps, 1) if step > 3 and step % every) - typical
    print(
        f"Saving {sum(t.nbytes for t in state.values()) / 1e6:.0f} MB of state: the step takes "
        f"{stall * 1e3:.0f} ms longer; a copy takes {(copied - began) * 1e3:.0f} ms, and writing "
        f"it {(written - copied) * 1e3:.0f} ms more. The slowest other step took "
        f"{others * 1e3:.0f} ms longer."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    tensors = TensorDataset(torch.randn(20_000, 32), torch.randn(20_000, 8))
    compare(
        "A Dataset read one example at a time", OneByOne(tensors), options.steps, options.rounds
    )
    compare("A TensorDataset", tensors, options.steps, options.rounds)
    saving(tensors)
