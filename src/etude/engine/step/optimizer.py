"""One phase's optimiser: unscale, clip and update, or skip, all without leaving the device.

It calls torch's functional optimisers on each process's own shards. That keeps the state a flat
dictionary named after the parameters, which loads at any process count or sharding.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from etude.engine import devices
from etude.engine.config import OptimizerConfig
from etude.engine.distributed.cluster import Cluster
from etude.engine.distributed.tensors import is_sharded, local
from etude.engine.step.muon import muon, suits_muon

_SLOTS = {"adam": ("mean", "square", "steps"), "sgd": ("velocity",), "muon": ("velocity",)}


@dataclass
class _Group:
    """Parameters that share a rule, a rate, a decay and a type."""

    rule: str
    lr: float
    weight_decay: float
    members: list[tuple[nn.Parameter, list[Tensor]]] = field(default_factory=list)
    """Each parameter with this process's part of its state, in the order of `_SLOTS`."""


class Optimizer:
    def __init__(
        self,
        recipe: nn.Module,
        parameters: Mapping[str, nn.Parameter],
        config: OptimizerConfig,
        lr: float,
        cluster: Cluster,
    ) -> None:
        self.config, self.lr, self.cluster = config, lr, cluster
        self.parameters = list(parameters.values())
        self.sharded = is_sharded(self.parameters[0])
        self.device = local(self.parameters[0]).device
        self.state: dict[str, Tensor] = {}
        groups: dict[tuple[str, float, float, torch.dtype], _Group] = {}
        for name, parameter in parameters.items():
            decays = _is_matrix(recipe, name, parameter)
            rule = "sgd" if config.name == "sgd" else "adam"
            if config.name == "muon" and decays and suits_muon(parameter):
                rule = "muon"
            factors = (f for key, f in config.lr_multipliers.items() if matches(name, key))
            key = (rule, lr * next(factors, 1.0), config.weight_decay * decays)
            state = [self._new_slot(name, slot, parameter) for slot in _SLOTS[rule]]
            group = groups.setdefault((*key, parameter.dtype), _Group(*key))
            group.members.append((parameter, state))
        self.groups = list(groups.values())

    def gradient_norm(self) -> Tensor:
        """The norm of the whole gradient, the same on every process."""
        gradients = [local(p.grad) for p in self.parameters if p.grad is not None]
        if not gradients:
            return torch.zeros((), device=self.device)
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))).float()
        return self.cluster.all_reduce_sum(norm.square()).sqrt() if self.sharded else norm

    @torch.no_grad()
    def step(self, lr_factor: float, divisor: Tensor | None, failed: Tensor) -> None:
        """Apply the gradients divided by any `divisor`, unless `failed`, and then drop them."""
        if divisor is not None:
            divisor, failed = divisor.to(self.device), failed.to(self.device)
        # Given this, the kernels skip by themselves, and the host need not know whether they do.
        found_inf = failed.float() if devices.runs_ahead(self.device) else None
        if found_inf is not None or not failed:
            for group in self.groups:
                self._update(group, group.lr * lr_factor, divisor, failed, found_inf)
        for parameter in self.parameters:
            parameter.grad = None

    def _update(
        self,
        group: _Group,
        lr: float,
        divisor: Tensor | None,
        failed: Tensor,
        found_inf: Tensor | None,
    ) -> None:
        config, fused = self.config, self.device.type in ("cpu", "cuda")
        members = [member for member in group.members if member[0].grad is not None]
        if not members:
            return
        if group.rule == "muon":
            muon(
                [weight for weight, _ in members],
                [velocity for _, (velocity,) in members],
                lr=lr,
                momentum=config.momentum,
                weight_decay=group.weight_decay,
                divisor=1.0 if divisor is None else divisor,
                failed=failed,
            )
            return

        weights = [local(weight) for weight, _ in members]
        gradients = [local(weight.grad) for weight, _ in members if weight.grad is not None]
        slots = list(map(list, zip(*(state for _, state in members), strict=True)))
        shared: dict = {"lr": lr, "weight_decay": group.weight_decay, "maximize": False}
        if fused:
            shared |= {"grad_scale": divisor, "found_inf": found_inf}
        elif divisor is not None:
            torch._foreach_div_(gradients, divisor)
        if group.rule == "sgd":
            velocities: list = slots[0] if config.momentum else [None] * len(weights)
            shared |= {"momentum": config.momentum, "dampening": 0, "nesterov": False}
            sgd(weights, gradients, velocities, fused=fused or None, **shared)
            return

        means, squares, steps = slots
        shared |= {"beta1": config.betas[0], "beta2": config.betas[1]}
        shared |= {"eps": config.eps, "amsgrad": False}
        decoupled = config.name != "adam"
        if fused:
            # The kernel itself, since on a small model torch's wrapper takes as long again.
            torch._foreach_add_(steps, 1)
            kernel = torch._fused_adamw_ if decoupled else torch._fused_adam_
            kernel(weights, gradients, means, squares, [], steps, **shared)
            if found_inf is not None:
                torch._foreach_sub_(steps, [found_inf] * len(steps))
        else:
            shared["decoupled_weight_decay"] = decoupled
            adam(weights, gradients, means, squares, [], steps, **shared)

    def _new_slot(self, name: str, slot: str, parameter: Tensor) -> Tensor:
        if slot == "steps":
            value = torch.zeros((), device=self.device if self.device.type == "cuda" else "cpu")
        else:
            value = torch.zeros_like(parameter)
        self.state[f"{name}/{slot}"] = value
        return local(value)


def scaled_lr(lr: float, config: OptimizerConfig, batch_size: int) -> float:
    ratio = batch_size / (config.lr_batch_size or batch_size)
    return lr * (math.sqrt(ratio) if config.lr_scaling == "sqrt" else ratio)


def matches(name: str, pattern: str) -> bool:
    """Whether a pattern fits whole dotted parts: `encoder` fits `model.encoder.0.weight`."""
    return fnmatchcase(f".{name}.", f"*.{pattern.strip('.')}.*")


def _is_matrix(recipe: nn.Module, name: str, parameter: Tensor) -> bool:
    """False for biases, norms and embeddings."""
    path, _, leaf = name.rpartition(".")
    owner = recipe.get_submodule(path)
    exempt = isinstance(owner, nn.Embedding | nn.EmbeddingBag | nn.LayerNorm | nn.RMSNorm)
    return parameter.ndim >= 2 and not exempt and not leaf.endswith("bias")
