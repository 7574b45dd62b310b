"""The processes of a run, and the little that they say to each other. One process is a cluster."""

import atexit
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from etude.engine.rendezvous import TIMEOUT, Seat, find_seat, open_store
from etude.errors import EtudeError

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster(Seat):
    patient: Any = None
    """A process group that never times out, for waiting on another process's work."""
    prompt: Any = None
    """One that does, for what the hosts tell each other at every step."""

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def first(self, work: Callable[[], T]) -> T:
        """Do the work on rank 0, however long it takes. All get its result, or its error."""
        if self.size == 1:
            return work()
        outcome = [_attempt(work) if self.is_first else None]
        dist.broadcast_object_list(outcome, src=0, group=self.patient)
        return _unless_failed(outcome)[0]

    def once_per_host(self, work: Callable[[], Any]) -> None:
        """Rank 0 goes ahead, so that the other hosts find a shared cache already filled."""
        self.first(work)
        is_first_here = self.local_rank == 0 and not self.is_first
        _unless_failed(self.gather(_attempt(work) if is_first_here else None))

    def gather(self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self.patient)
        return values

    def largest(self, number: int) -> int:
        """Agreed on the hosts, so that no GPU waits for it."""
        if self.size == 1:
            return number
        shared = torch.tensor(number)
        dist.all_reduce(shared, dist.ReduceOp.MAX, group=self.prompt)
        return int(shared)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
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
    return find_seat() is not None


@cache
def join() -> Cluster:
    """Meet the other processes, once. A script may then train any number of runs."""
    seat = find_seat() or Seat()
    if seat.size == 1:
        return Cluster()
    start_process_group(seat)
    patient = dist.new_group(backend="gloo", timeout=timedelta(days=365))
    return Cluster(
        **asdict(seat), patient=patient, prompt=dist.new_group(backend="gloo", timeout=TIMEOUT)
    )


def start_process_group(seat: Seat) -> None:
    if not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        store = open_store(seat)
        dist.init_process_group(
            backend, store=store, rank=seat.rank, world_size=seat.size, timeout=TIMEOUT
        )
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
