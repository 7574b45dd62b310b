"""Everything that decides how a recipe is trained."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from etude.errors import ConfigError
from etude.storage.settings import BelowOne, NotNegative, Positive, Settings, Share, free

Interval = int | str
"""A number of steps, or of epochs when written like `2ep` or `0.5 epochs`."""


def in_steps(interval: Interval, steps_per_epoch: float) -> int:
    text = str(interval).strip()
    if text.isdecimal():
        return int(text)
    if epochs := re.fullmatch(r"(\d*\.?\d+) ?(ep|epochs?)", text):
        return math.ceil(float(epochs[1]) * steps_per_epoch)
    raise ConfigError(f"{text!r} is no interval. Write steps like 500, or epochs like 2ep.")


def check_device(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise ConfigError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {name}.")


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig(Settings):
    """How gradients become updates."""

    name: Literal["adamw", "adam", "sgd", "muon"] = "adamw"
    """`muon` orthogonalises the updates of weight matrices and leaves the rest to AdamW."""
    betas: tuple[float, float] = (0.9, 0.999)
    """Decay of Adam's two moments."""
    eps: Positive[float] = 1e-8
    """Added to Adam's denominator."""
    momentum: BelowOne = 0.9
    """Momentum of SGD and Muon."""
    weight_decay: NotNegative[float] = 0.01
    """Never applied to biases, norms or embeddings."""
    clip: Positive[float] | None = 1.0
    """Largest norm of the whole gradient."""
    lr_multipliers: dict[str, float] = field(default_factory=dict)
    """Factors by parameter name or pattern, such as `backbone 0.1`. The first match counts."""
    lr_batch_size: Positive[int] | None = None
    """The batch size that --lr was tuned for. If set, the rate scales with --batch-size."""
    lr_scaling: Literal["linear", "sqrt"] = "linear"
    """How the rate follows the batch size."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("betas", all(0 <= beta < 1 for beta in self.betas), "from 0 to below 1")
        factors = self.lr_multipliers.values()
        self.require("lr_multipliers", all(factor >= 0 for factor in factors), "0 or more")


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig(Settings):
    """How the learning rate changes over the run."""

    name: Literal["constant", "linear", "cosine", "one-cycle", "cosine-restarts"] = "cosine"
    """The shape after warm-up. `one-cycle` also warms up along a cosine, from 1/25 of the peak."""
    warmup: Interval | None = None
    """Steps, or epochs like 1ep. By default 5% of the budget (30% for one-cycle)."""
    final: Share = 0.0
    """The last rate, as a share of the peak."""
    cycles: Positive[int] = 3
    """How many equal cycles `cosine-restarts` runs."""
    segments: tuple[int, ...] = ()
    """The steps at which earlier budgets ended. --extend fills this in."""

    def __post_init__(self) -> None:
        super().__post_init__()
        in_steps(self.warmup or 0, 1)


@dataclass(frozen=True, kw_only=True)
class EmaConfig(Settings):
    """A moving average of the weights, which is what gets validated and exported."""

    decay: BelowOne | None = None
    """Share of the average kept at each update, such as 0.999. None keeps no average."""
    warmup: bool = True
    """Hold the decay of update n below (1 + n) / (10 + n), to forget the initial weights."""
    start: Interval = 0
    """Until here the average is a copy of the weights."""
    every: Interval = 1
    """Interval between updates."""
    buffers: bool = True
    """Average floating-point buffers too, such as BatchNorm's statistics."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("every", in_steps(self.every, 1) > 0, "above 0")
        in_steps(self.start, 1)


@dataclass(frozen=True, kw_only=True)
class ValidationConfig(Settings):
    """What validation scores, and what follows from the score."""

    metric: str = "loss"
    """The value that chooses `best/` and stops early."""
    mode: Literal["min", "max"] = "min"
    """Whether lower or higher is better."""
    max_examples: Positive[int] | None = None
    """Score only this many held-out examples, the same ones each time."""
    first: Interval | None = None
    """Also validate here and at each doubling of it, until --eval-every takes over."""
    patience: Positive[int] | None = None
    """Stop after this many validations in a row without improvement."""
    min_delta: NotNegative[float] = 0.0
    """Smaller improvements do not renew the patience."""
    tolerance: NotNegative[float] = 0.0
    """For a noisy metric: `best/` is the latest whose score is less than this short of the best."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("first", self.first is None or in_steps(self.first, 1) > 0, "above 0")

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 5:
            values["tolerance"] = 0.0


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig(Settings):
    """Which checkpoints are kept, and where."""

    keep_last: Positive[int] | None = 3
    """How many of the newest to keep. None keeps all."""
    keep_every: Interval | None = None
    """Also keep, for good, one at every multiple of this interval."""
    mirror: str | None = None
    """An fsspec URL such as s3://bucket/run to copy the run to, and to resume from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        every = self.keep_every
        self.require("keep_every", every is None or in_steps(every, 1) > 0, "above 0")


@dataclass(frozen=True, kw_only=True)
class TrackingConfig(Settings):
    """Where figures go besides metrics.jsonl."""

    tensorboard: bool = True
    """Write events to RUN/tensorboard."""
    wandb: Literal["off", "offline", "online"] = "off"
    """`offline` needs no account; `online` uploads."""
    project: str = "etude"
    """The wandb project."""


@dataclass(frozen=True, kw_only=True)
class StageConfig(Settings):
    """The budget and the optimiser: what a parent stage does not share with its child."""

    steps: Positive[int] | None = None
    """The budget, in optimiser updates."""
    epochs: Positive[float] | None = None
    """The budget, in passes over the training data."""
    batch_size: Positive[int] = 64
    """Examples per step, across all processes."""
    microbatch_size: Positive[int] | None = None
    """Examples per forward pass. Lower it to save memory. By default each process's share."""
    lr: NotNegative[float] = 1e-3
    """Peak learning rate."""
    eval_every: Interval = 1000
    """Steps, or epochs like 1ep, between validations. 0 validates only at the end."""
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    ema: EmaConfig = EmaConfig()
    validation: ValidationConfig = ValidationConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        in_steps(self.eval_every, 1)
        if self.steps is not None and self.epochs is not None:
            raise ConfigError("Give the budget as steps or as epochs, not both.")

    @property
    def pass_size(self) -> int:
        """The microbatch size in effect."""
        return min(self.microbatch_size or self.batch_size, self.batch_size)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(StageConfig):
    """One run. Fields declared `free` may change when it resumes."""

    out: str | Path = free("")
    """The run folder. If it holds this run already, training resumes."""
    seed: NotNegative[int] = 0
    """Decides initial weights, data order and noise, but not the split."""
    init: str | Path | None = None
    """A model to start from. Every weight must match, unless --init-partial is given."""
    init_partial: bool = False
    """Take from --init whatever matches in name and shape, and list the rest."""
    resume_from: str | Path | None = free(None)
    """A checkpoint folder of another run, to continue from in a new --out."""
    stop_after: Positive[int] | None = free(None)
    """Pause at this step. The schedule is unchanged."""
    extend: bool = free(False)
    """Give a finished run the larger budget, as a new schedule segment."""
    log_every: Interval = free(50)
    """Steps, or epochs like 1ep, between lines of metrics. 0 logs only when validating."""
    save_every: Interval = free(500)
    """Steps, or epochs like 1ep, between checkpoints. 0 saves only at the end."""
    bad_samples: Literal["stop", "skip"] = free("stop")
    """`skip` replaces each unreadable example with another, and counts them."""
    max_skipped_steps: Positive[int] = free(20)
    """Stop after this many steps in a row with a NaN or infinite loss or gradient."""

    device: str = free("auto")
    """cpu, cuda, cuda:N or mps. `auto` takes the fastest at hand."""
    precision: Literal["auto", "fp32", "tf32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 on GPUs that have it, fp16 on older ones, and otherwise fp32."""
    processes: Positive[int] = free(1)
    """Processes to launch on this machine. torchrun and Slurm override it."""
    sharding: Literal["ddp", "zero2", "zero3", "fsdp"] = free("ddp")
    """`zero2` shards gradients and optimiser state; `zero3`, or `fsdp`, the weights too."""
    cpu_offload: bool = free(False)
    """Keep the shards in host memory."""
    sync_batchnorm: bool = False
    """Take BatchNorm's statistics across all GPUs."""
    workers: NotNegative[int] | None = free(None)
    """Data-loading processes for each training process. By default none on a CPU, else up to 8."""
    threads: Positive[int] | None = free(None)
    """CPU threads for each process. By default its share of the cores, kept on resume."""
    compile: bool = False
    """Run the recipe's blocks through torch.compile."""
    activation_checkpointing: bool = free(False)
    """Recompute each block's activations in the backward pass, to save memory."""
    deterministic: bool = False
    """On GPUs, allow only kernels that repeat bit for bit."""
    profile: bool = free(False)
    """Trace a few steps into RUN/profile."""
    checkpoints: CheckpointConfig = free(CheckpointConfig())
    tracking: TrackingConfig = free(TrackingConfig())

    def __post_init__(self) -> None:
        super().__post_init__()
        in_steps(self.log_every, 1)
        in_steps(self.save_every, 1)
        check_device(self.device)
        if self.cpu_offload and self.sharding == "ddp":
            raise ConfigError("--cpu-offload moves shards, so it needs --sharding zero2 or zero3.")
