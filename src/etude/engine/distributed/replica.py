"""This process's copy of the recipe: placed, frozen, wrapped or sharded."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from etude.engine.config import TrainConfig
from etude.engine.distributed import tensors
from etude.engine.distributed.batchnorm import synchronised_forward
from etude.engine.distributed.cluster import Cluster, start_process_group
from etude.engine.recipe import Recipe
from etude.engine.step.phases import Roles
from etude.errors import ConfigError


class Replica:
    """Runs the recipe's `forward` so that gradients come out averaged over the processes.

    Sharding changes a module for good, so it is done to a copy. The user's recipe stays whole, and
    serves for validation and reports. Every other change to it is undone by `undo`.
    """

    def __init__(
        self,
        recipe: Recipe,
        config: TrainConfig,
        cluster: Cluster,
        device: torch.device,
        undo: ExitStack,
    ) -> None:
        self.original, self.cluster, self.device = recipe, cluster, device
        self.sharded = config.sharding != "ddp"
        self.recipe = copy.deepcopy(recipe.cpu()) if self.sharded else recipe.to(device)
        for parameter in self.recipe.parameters():
            undo.callback(parameter.requires_grad_, parameter.requires_grad)
        for module in recipe.modules():
            undo.callback(setattr, module, "training", module.training)

        self.roles = Roles(self.recipe)
        self._rewrite_forwards(config, undo)
        if self.sharded:
            start_process_group(cluster)
            _shard(self.recipe, config, device)
        self.parameters = self.roles.parameters(self.recipe)
        self.roles.set_modes(self.recipe)
        self.enabled: str | None = None
        self.wrappers: dict[str, DistributedDataParallel] = {}

    def enable(self, phase: str) -> Callable[..., dict[str, Tensor]]:
        """Let only this phase take gradients, and return what to call in place of the recipe."""
        if phase != self.enabled:
            self.enabled = phase
            for name, parameter in self.recipe.named_parameters():
                parameter.requires_grad_(name in self.parameters[phase])
        if self.sharded or self.cluster.world_size == 1:
            return self.recipe
        # A wrapper waits for the gradients of whatever was trainable when it was built, so each
        # phase needs its own.
        if phase not in self.wrappers:
            # torch 2.13 deprecates `broadcast_buffers`, but older releases must work too.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self.wrappers[phase] = DistributedDataParallel(
                    self.recipe,
                    find_unused_parameters=True,
                    broadcast_buffers=False,
                    init_sync=False,
                )
        return self.wrappers[phase]

    def accumulating(self, phase: str, last: bool) -> AbstractContextManager[Any]:
        """Hold back DDP's exchange of gradients until a step's last microbatch."""
        wrapper = self.wrappers.get(phase)
        return nullcontext() if last or wrapper is None else wrapper.no_sync()

    def trained(self) -> dict[str, Tensor]:
        """The parameters of every phase."""
        return {k: v for phase in self.parameters.values() for k, v in phase.items()}

    def buffers(self) -> dict[str, Tensor]:
        """The buffers that training can change. Looked up anew, since a recipe may replace them."""
        return {name: self.recipe.get_buffer(name) for name in self.roles.live_buffers}

    def share_buffers(self) -> None:
        """Give all processes rank 0's buffers, which are the ones that checkpoints hold."""
        if self.cluster.world_size == 1:
            return
        buffers = self.buffers().values()
        for dtype in dict.fromkeys(buffer.dtype for buffer in buffers):
            group = [buffer for buffer in buffers if buffer.dtype == dtype]
            flat = torch.cat([buffer.flatten() for buffer in group])
            dist.broadcast(flat, 0)
            for buffer, part in zip(group, flat.split([b.numel() for b in group]), strict=True):
                buffer.copy_(part.view(buffer.shape))

    @torch.no_grad()
    def set_buffers(self, values: Mapping[str, Tensor]) -> None:
        for recipe in (self.original, self.recipe):
            for name, value in values.items():
                recipe.get_buffer(name).copy_(value)

    @contextmanager
    def evaluating(self, average: Mapping[str, Tensor]) -> Iterator[Recipe]:
        """The whole recipe on the device, in eval mode, with averaged weights where given."""
        with torch.no_grad(), ExitStack() as undo:
            if self.sharded:
                self.update_original()
                undo.callback(self.original.cpu)
                self.original.to(self.device)
            state = tensors.state_of(self.original)
            borrowed = {name: state[name] for name in [*average, *self.roles.live_buffers]}
            undo.callback(tensors.fill, borrowed, {k: v.clone() for k, v in borrowed.items()})
            for name, tensor in average.items():
                state[name].copy_(tensors.whole(tensor))
            undo.callback(self.roles.set_modes, self.recipe)
            yield self.original.eval()

    @torch.no_grad()
    def update_original(self) -> None:
        """Bring the user's recipe up to date with the shards."""
        if self.sharded:
            state = tensors.state_of(self.original)
            for name, tensor in tensors.state_of(self.recipe).items():
                state[name].copy_(tensors.whole(tensor))

    def _rewrite_forwards(self, config: TrainConfig, undo: ExitStack) -> None:
        """Replace methods rather than wrap modules, so that no weight changes its name."""

        def rewrite(module: nn.Module, forward: Callable[..., Any]) -> None:
            if "forward" in vars(module):
                undo.callback(setattr, module, "forward", module.forward)
            else:
                undo.callback(delattr, module, "forward")
            module.forward = forward

        if config.sync_batchnorm and self.cluster.world_size > 1:
            for module in self.recipe.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    rewrite(module, partial(synchronised_forward, module))
        blocks = self.recipe.blocks()
        if config.activation_checkpointing and not blocks:
            raise ConfigError("--activation-checkpointing needs a recipe that defines blocks().")
        if config.compile:
            # Blocks of one class share a compiled function, which each new shape compiles again.
            limit = max(
                torch._dynamo.config.recompile_limit, 4 * len(blocks) * len(self.roles.phases)
            )
            undo.enter_context(torch._dynamo.config.patch(recompile_limit=limit))
        for block in blocks or [self.recipe]:
            if config.compile:
                rewrite(block, torch.compile(block.forward))
            if config.activation_checkpointing:
                rewrite(block, partial(checkpoint, block.forward, use_reentrant=False))


def _shard(recipe: Recipe, config: TrainConfig, device: torch.device) -> None:
    # Imported here because it takes a second.
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard

    for name, parameter in recipe.named_parameters():
        if parameter.ndim == 0:
            raise ConfigError(f"{name} is a scalar, which cannot be sharded. Give it shape (1,).")
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    offload = OffloadPolicy()
    if config.cpu_offload:
        offload = CPUOffloadPolicy(pin_memory=device.type == "cuda")
    for module in [*recipe.blocks(), recipe]:
        fully_shard(
            module,
            mesh=mesh,
            reshard_after_forward=config.sharding != "zero2" and module is not recipe,
            offload_policy=offload,
        )
