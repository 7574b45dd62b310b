"""The device and its arithmetic: precision, threads and determinism."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from etude.data.spare_cores import cores
from etude.engine.config import TrainConfig, check_device
from etude.engine.distributed.rendezvous import Ranks
from etude.errors import ConfigError
from etude.nn.precision import cuda_switches

log = logging.getLogger(__name__)

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Machine:
    """A config's machine settings, with every `auto` decided."""

    device: torch.device
    precision: str
    workers: int

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision in _HALF_TYPES:
            return torch.autocast(self.device.type, _HALF_TYPES[self.precision])
        return nullcontext()

    @property
    def name(self) -> str:
        is_gpu = self.device.type == "cuda"
        return torch.cuda.get_device_name(self.device) if is_gpu else self.device.type


def choose_machine(config: TrainConfig, ranks: Ranks) -> Machine:
    device = choose_device(config.device, ranks)
    precision: str = config.precision
    if precision == "auto":
        precision = "fp32"
        if device.type == "cuda":
            precision = "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    workers = config.workers
    if workers is None:
        # On a CPU, workers would only take cores from the model.
        workers = min(8, _share_of_cores(ranks) - 1) if device.type == "cuda" else 0
    return Machine(device, precision, workers)


def choose_device(name: str = "auto", ranks: Ranks = Ranks()) -> torch.device:  # noqa: B008
    check_device(name)
    has_mps = torch.backends.mps.is_available() and ranks.world_size == 1
    gpus = torch.cuda.device_count()
    if gpus and name not in ("cpu", "mps") and (fault := _cuda_fault()):
        if name != "auto":
            raise ConfigError(f"CUDA does not start: {fault}\nMend that, or use --device cpu.")
        log.warning(f"Using the CPU, since CUDA does not start: {fault}")
        gpus = 0
    if name == "auto":
        name = "cuda" if gpus else "mps" if has_mps else "cpu"
    device = torch.device(name)
    if device.type == "mps" and not has_mps:
        raise ConfigError("--device mps needs Apple silicon and one process. Try --device cpu.")
    if device.type != "cuda":
        return device
    index = (device.index or 0) + ranks.local_rank
    # Slurm can show each task only its own GPU.
    if gpus == 1 and "SLURM_LOCALID" in os.environ and "LOCAL_RANK" not in os.environ:
        index = 0
    if index >= gpus:
        raise ConfigError(
            f"--device {name} needs {index + 1} GPU(s) here, but torch sees {gpus}. "
            "Use fewer processes, or --device cpu."
        )
    return torch.device("cuda", index)


def runs_ahead(device: torch.device) -> bool:
    """Whether the host queues work for it and goes on, so that reading a value would stall both."""
    return device.type == "cuda"


def default_threads(ranks: Ranks) -> int:
    return min(torch.get_num_threads(), _share_of_cores(ranks))


@contextmanager
def numerics(config: TrainConfig, machine: Machine) -> Iterator[None]:
    """Set torch's global switches for a run, and put them back afterwards."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(config.threads or 1)
        if config.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            was = torch.are_deterministic_algorithms_enabled()
            undo.callback(torch.use_deterministic_algorithms, was)
            torch.use_deterministic_algorithms(True)
        if machine.device.type == "cuda":
            torch.cuda.set_device(machine.device)
            tf32, benchmark = machine.precision != "fp32", not config.deterministic
            undo.enter_context(cuda_switches(tf32=tf32, benchmark=benchmark))
        yield


def _cuda_fault() -> str:
    """torch also counts a card that its driver cannot start."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return str(error)
    return ""


def _share_of_cores(ranks: Ranks) -> int:
    share = os.environ.get("SLURM_CPUS_PER_TASK", cores() // ranks.local_world_size)
    return max(1, min(cores(), int(share)))
