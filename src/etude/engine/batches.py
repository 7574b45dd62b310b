"""Microbatches as a pure function of (seed, step), whoever fetches them."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Subset, TensorDataset, default_collate, default_convert

from etude.data.in_memory import InMemoryDataset
from etude.data.order import Order, order_of
from etude.engine.config import TrainConfig
from etude.engine.devices import Machine
from etude.engine.distributed.rendezvous import Ranks
from etude.engine.randomness import reseed
from etude.engine.recipe import Batch
from etude.engine.signals import STOP_SIGNALS, die_with
from etude.errors import BadSampleError, DataError, EtudeError

MAX_REPLACEMENTS = 100
"""Tries at finding a readable example for one position."""
_BURST_SECONDS = 0.008


class Microbatch(NamedTuple):
    number: int
    """Its position within the step, across all processes."""
    examples: list[int]
    """Indices into the data set."""
    batch: Batch
    faults: list[str]
    """Why examples were replaced or left out."""
    padding: bool = False
    """Repeats another process's work at weight 0, so that all join the same collectives."""


@dataclass(frozen=True)
class TrainingSteps:
    """Item `step` is this process's microbatches of that step."""

    dataset: Any
    config: TrainConfig
    ranks: Ranks
    order: Order

    @classmethod
    def over(cls, dataset: Any, config: TrainConfig, ranks: Ranks) -> "TrainingSteps":
        ranks = Ranks(ranks.rank, ranks.world_size)  # A cluster cannot be sent to workers.
        return cls(dataset, config, ranks, order_of(dataset, config.seed))

    def __getitem__(self, step: int) -> list[Microbatch]:
        count = -(-self.config.batch_size // self.config.pass_size)
        padded = count + -count % self.ranks.world_size
        return [
            self._fetch(step, number) if number < count else self._pad(step)
            for number in range(self.ranks.rank, padded, self.ranks.world_size)
        ]

    def _pad(self, step: int) -> Microbatch:
        return self._fetch(step, 0)._replace(padding=True)

    def _fetch(self, step: int, number: int) -> Microbatch:
        config = self.config
        offset = number * config.pass_size
        position = step * config.batch_size + offset
        size = min(config.pass_size, config.batch_size - offset)
        indices = self.order.indices(position, size).tolist()
        reseed(config.seed, "data", position)
        try:
            return Microbatch(number, indices, _read_batch(self.dataset, indices), [])
        except BadSampleError as error:
            _stop_unless_skipping(error, config)

        reseed(config.seed, "data", position)
        faults: list[str] = []
        found = [self._read_or_replace(i, position + k, faults) for k, i in enumerate(indices)]
        indices, examples = map(list, zip(*found, strict=True))
        return Microbatch(number, indices, default_collate(examples), faults)

    def _read_or_replace(self, index: int, position: int, faults: list[str]) -> tuple[int, Any]:
        generator = np.random.default_rng([self.config.seed, position])
        for _ in range(MAX_REPLACEMENTS):
            try:
                return index, self.dataset[index]
            except BadSampleError as error:
                faults.append(str(error))
            # From a nearby position, so that a mixture's weights hold and no new shard is fetched.
            index = int(self.order.compute(position + int(generator.integers(1, 1024)), 1)[0])
        raise DataError(f"{MAX_REPLACEMENTS} examples in a row were bad. The last: {faults[-1]}")


@dataclass(frozen=True)
class ValidationChunks:
    """Item `number` holds one microbatch of `indices`, or none if all of it is bad."""

    dataset: Any
    config: TrainConfig
    indices: Sequence[int]

    def __len__(self) -> int:
        return -(-len(self.indices) // self.config.pass_size)

    def __getitem__(self, number: int) -> list[Microbatch]:
        start = number * self.config.pass_size
        reseed(self.config.seed, "validation data", start)
        found, faults = {}, []
        for index in self.indices[start : start + self.config.pass_size]:
            try:
                found[index] = self.dataset[index]
            except BadSampleError as error:
                # A replacement would be scored twice, so here a bad example is left out.
                _stop_unless_skipping(error, self.config)
                faults.append(str(error))
        if not found:
            return []
        return [Microbatch(number, list(found), default_collate(list(found.values())), faults)]


def stream(
    source: TrainingSteps | ValidationChunks, keys: range, machine: Machine
) -> Generator[list[Microbatch], None, None]:
    """`source[key]` for each key, fetched ahead by workers and moved to the device."""
    if machine.workers == 0 and machine.device.type == "cpu":
        yield from _in_bursts(source, keys)
        return
    is_gpu = machine.device.type == "cuda"
    if _is_on_device(source.dataset):  # Workers cannot touch it, and it cannot be pinned.
        machine, is_gpu = replace(machine, workers=0), False
    forks = machine.workers > 0 and sys.platform == "linux"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")
        loader = iter(
            DataLoader(
                _ErrorsAsValues(source),
                batch_size=None,
                sampler=keys,
                collate_fn=_unchanged,
                num_workers=machine.workers,
                pin_memory=is_gpu,
                multiprocessing_context="fork" if forks else None,
                worker_init_fn=partial(_start_worker, os.getpid()),
            )
        )
    move = partial(Tensor.to, device=machine.device, non_blocking=is_gpu)
    try:
        for item in loader:
            if isinstance(item, EtudeError):
                raise item
            yield [part._replace(batch=tree_map_only(Tensor, move, part.batch)) for part in item]
    finally:
        # A traceback would keep the loader alive, and these workers ignore Python's exit signal.
        if machine.workers:
            loader._shutdown_workers()  # type: ignore[attr-defined]


def _in_bursts(source: TrainingSteps | ValidationChunks, keys: range) -> Iterator[list[Microbatch]]:
    """Quick reads go several in a row, which halves their cost: the code stays in the CPU's cache.

    An error still waits for its own step.
    """
    ready: list[list[Microbatch]] = []
    began = time.perf_counter()
    for key in keys:
        try:
            ready.append(source[key])
        except Exception:
            yield from ready
            raise
        if time.perf_counter() - began > _BURST_SECONDS:
            yield from ready
            ready, began = [], time.perf_counter()
    yield from ready


@dataclass(frozen=True)
class _ErrorsAsValues(torch.utils.data.Dataset[Any]):
    """Carries the user's errors out of a worker without torch pasting a traceback into them."""

    source: TrainingSteps | ValidationChunks

    def __getitem__(self, key: int) -> list[Microbatch] | EtudeError:
        try:
            return self.source[key]
        except EtudeError as error:
            return error


def _is_on_device(dataset: Any) -> bool:
    if isinstance(dataset, Subset):
        return _is_on_device(dataset.dataset)
    return isinstance(dataset, TensorDataset) and not all(t.is_cpu for t in dataset.tensors)


def _read_batch(dataset: Any, indices: list[int]) -> Batch:
    if isinstance(dataset, InMemoryDataset):
        return default_convert(dataset.read_batch(np.array(indices)))
    if type(dataset) is TensorDataset:
        rows = torch.from_numpy(np.array(indices))
        return [tensor.index_select(0, rows.to(tensor.device)) for tensor in dataset.tensors]
    if getattr(dataset, "__getitems__", None):
        return default_collate(dataset.__getitems__(indices))
    return default_collate([dataset[index] for index in indices])


def _stop_unless_skipping(error: BadSampleError, config: TrainConfig) -> None:
    if config.bad_samples == "stop":
        raise BadSampleError(f"{error}\nTo train on without it, add --bad-samples skip.") from error


def _start_worker(parent: int, _: int) -> None:
    die_with(parent)
    # Terminals and Slurm signal every process. The trainer needs its workers to finish the step.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _unchanged(item: Any) -> Any:
    return item
