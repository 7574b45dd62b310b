"""The processes of a run, and the little that they say to each other. One process is a cluster."""

import atexit
import gc
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

# Imported after a process group has started, it would keep that for good, in default arguments.
import torch.distributed.nn.functional
from torch import Tensor

from etude.engine.distributed.rendezvous import TIMEOUT, Ranks, find_ranks, open_store
from etude.errors import EtudeError

T = TypeVar("T")

_groups: dict[str, Any] = {}
"""Process groups: "waiting" never times out, for waiting on another process's work, and "step" is
for what the hosts tell each other at every step. Nothing else keeps them, so they end at exit."""


@dataclass(frozen=True)
class Cluster(Ranks):
    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Do the work on rank 0, however long it takes. All get its result, or its error."""
        if self.world_size == 1:
            return work()
        outcome = [_attempt(work) if self.is_rank_zero else None]
        dist.broadcast_object_list(outcome, src=0, group=_groups["waiting"])
        return _unless_failed(outcome)[0]

    def once_per_host(self, work: Callable[[], Any]) -> None:
        """Rank 0 goes ahead, so that the other hosts find a shared cache already filled."""
        self.on_rank_zero(work)
        is_local_rank_zero = self.local_rank == 0 and not self.is_rank_zero
        _unless_failed(self.all_gather(_attempt(work) if is_local_rank_zero else None))

    def all_gather(self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value, group=_groups["waiting"])
        return values

    def all_reduce_max(self, number: int) -> int:
        """Agreed on the hosts, so that no GPU waits for it."""
        if self.world_size == 1:
            return number
        shared = torch.tensor(number)
        dist.all_reduce(shared, dist.ReduceOp.MAX, group=_groups["step"])
        return int(shared)

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        if self.world_size > 1:
            tensor = tensor.clone()
            dist.all_reduce(tensor)
        return tensor


def _attempt(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except EtudeError as error:
        return error


def _unless_failed(outcomes: list[Any]) -> list[Any]:
    for outcome in outcomes:
        if isinstance(outcome, EtudeError):
            raise outcome
    return outcomes


def is_launched() -> bool:
    """Whether a launcher has already started this process as one of a run's."""
    return find_ranks() is not None


@cache
def join() -> Cluster:
    """Meet the other processes, once. A script may then train any number of runs."""
    ranks = find_ranks() or Ranks()
    if ranks.world_size == 1:
        return Cluster()
    start_process_group(ranks)
    _groups["waiting"] = dist.new_group(backend="gloo", timeout=timedelta(days=365))
    _groups["step"] = dist.new_group(backend="gloo", timeout=TIMEOUT)
    atexit.register(_groups.clear)
    return Cluster(**asdict(ranks))


def start_process_group(ranks: Ranks) -> None:
    if not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        store = open_store(ranks)
        dist.init_process_group(
            backend, store=store, rank=ranks.rank, world_size=ranks.world_size, timeout=TIMEOUT
        )
        atexit.register(_leave)


def _leave() -> None:
    """Join gloo's threads, which only freeing a group does.

    One that drops its last tensor while Python shuts down aborts the process, finished or not.
    FSDP's caches keep the default group, but a run's last word is always in another.
    """
    if dist.is_initialized():
        dist.destroy_process_group()
    gc.collect()
