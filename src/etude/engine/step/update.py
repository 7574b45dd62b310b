"""One step: each phase in turn runs its microbatches, synchronises, unscales, clips and updates."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from etude.engine import devices
from etude.engine.batches import Microbatch
from etude.engine.config import TrainConfig
from etude.engine.devices import Machine
from etude.engine.distributed.cluster import Cluster
from etude.engine.distributed.replica import Replica
from etude.engine.distributed.tensors import local
from etude.engine.randomness import reseed
from etude.engine.step.objective import check_values, loss_terms
from etude.engine.step.optimizer import Optimizer, matches, scaled_lr
from etude.errors import ConfigError


@dataclass
class PhaseResult:
    """What a phase did. Everything is still on the device."""

    prefix: str
    values: list[dict[str, Tensor]]
    """One for each of this process's microbatches. Padding comes last, and holds zeros."""
    gradient_norm: Tensor
    broken: Tensor
    """The loss or the gradient was not finite, and a lower loss scale would not help."""


@dataclass
class StepResult:
    step: int
    microbatches: list[Microbatch]
    """Without their batches."""
    counts: dict[str, Tensor]
    phases: list[PhaseResult]
    skipped: Tensor


class LossScale:
    """fp16's dynamic loss scale: halved on overflow, doubled after a long calm."""

    CALM_STEPS = 2000

    def __init__(self, device: torch.device) -> None:
        self.value = torch.full((), 2.0**16, device=device)
        self.calm = torch.zeros((), device=device)

    def update(self, overflowed: Tensor) -> None:
        self.calm.add_(1).mul_(~overflowed)
        grows = self.calm == self.CALM_STEPS
        self.calm.mul_(~grows)
        self.value.mul_(1 + grows - 0.5 * overflowed).clamp_(1, 2.0**24)


class Updater:
    def __init__(
        self, replica: Replica, config: TrainConfig, cluster: Cluster, machine: Machine
    ) -> None:
        self.replica, self.config, self.cluster, self.machine = replica, config, cluster, machine
        self.recipe, self.roles = replica.recipe, replica.roles
        self.optimizers: dict[str, Optimizer] = {}
        self.scales: dict[str, LossScale] = {}
        for name, phase in self.roles.phases.items():
            settings = phase.optimizer or config.optimizer
            lr = scaled_lr(config.lr if phase.lr is None else phase.lr, settings, config.batch_size)
            parameters = replica.parameters[name]
            self.optimizers[name] = Optimizer(self.recipe, parameters, settings, lr, cluster)
            if machine.precision == "fp16":
                self.scales[name] = LossScale(machine.device)
        trained = [name for names in self.roles.trained.values() for name in names]
        for pattern in config.optimizer.lr_multipliers:
            if not any(matches(name, pattern) for name in trained):
                raise ConfigError(
                    f"lr-multipliers: no trained parameter matches {pattern!r}. "
                    f"Their names look like {trained[0]}."
                )
        self.has_counts = self.recipe.overrides("counts")
        self.has_after_step = self.recipe.overrides("after_step")
        self.false = torch.zeros((), dtype=torch.bool, device=machine.device)
        self.one = torch.ones((), device=machine.device)
        self.shares = {n: self.one * (n / config.batch_size) for n in (0, cluster.world_size)}

    @property
    def state(self) -> dict[str, Tensor]:
        return {
            f"{phase}/{name}": tensor
            for phase, optimizer in self.optimizers.items()
            for name, tensor in optimizer.state.items()
        }

    def __call__(self, microbatches: list[Microbatch], step: int, lr_factor: float) -> StepResult:
        counts = self._count(microbatches) if self.has_counts else {}
        active = [name for name, phase in self.roles.phases.items() if step >= phase.first_step]
        before = {name: value.clone() for name, value in self._undoable(active).items()}
        skipped, results = self.false, []
        for name in active:
            values, loss = self._accumulate(name, microbatches, counts, step)
            norm, broken, skipped = self._apply(name, loss, skipped, lr_factor)
            results.append(PhaseResult(self.roles.prefix(name), values, norm, broken))

        if skipped is not self.false:
            for name, value in self._undoable(active).items():
                value.copy_(torch.where(skipped.to(value.device), before[name], value))
        # The one case in which the host waits for the device: it must know whether to call.
        if self.has_after_step and not skipped:
            reseed(self.config.seed, "after step", step, device=self.machine.device)
            with torch.no_grad():
                self.recipe.after_step(self._totals(results))
        self.replica.share_buffers()
        real = [part._replace(batch=None) for part in microbatches if not part.padding]
        return StepResult(step + 1, real, counts, results, skipped)

    def _undoable(self, phases: list[str]) -> dict[str, Tensor]:
        """What changes before it is known whether the last phase makes the step a skipped one."""
        changing = self.replica.buffers()
        for phase in phases[:-1]:
            owned = self.replica.parameters[phase] | self.optimizers[phase].state
            changing |= {f"{phase}/{name}": local(value).detach() for name, value in owned.items()}
        return changing

    def _count(self, microbatches: list[Microbatch]) -> dict[str, Tensor]:
        totals: dict[str, Tensor] = {}
        for part in microbatches:
            for name, count in self.recipe.counts(part.batch).items():
                count = torch.as_tensor(count, device=self.machine.device).sum().float()
                totals[name] = totals.get(name, 0) + count * (not part.padding)
        return {name: self.cluster.all_reduce_sum(total) for name, total in totals.items()}

    def _accumulate(
        self, phase: str, microbatches: list[Microbatch], counts: dict[str, Tensor], step: int
    ) -> tuple[list[dict[str, Tensor]], Tensor]:
        """Leave the gradient of the whole step's loss on the phase's parameters."""
        forward = self.replica.enable(phase)
        kept, losses = [], []
        for part in microbatches:
            reseed(self.config.seed, step, phase, part.number, device=self.machine.device)
            with self.replica.accumulating(phase, last=part is microbatches[-1]):
                with self.machine.autocast():
                    values = forward(part.batch, phase, step)
                check_values(values, counts, len(part.examples), "forward")
                # DDP and FSDP divide by the number of processes, which the weight undoes.
                weight = 0 if part.padding else self.cluster.world_size
                loss, factor = self._loss(values, counts, weight)
                loss.backward(factor * self.scales[phase].value if self.scales else factor)
            losses.append(loss.detach())
            kept.append({name: value.detach().clone() for name, value in values.items()})
        if microbatches[-1].padding:
            kept[-1] = {name: torch.zeros_like(value) for name, value in kept[-1].items()}
        return kept, self.cluster.all_reduce_sum(sum(losses[1:], losses[0]))

    def _loss(
        self, values: dict[str, Tensor], counts: dict[str, Tensor], weight: int
    ) -> tuple[Tensor, Tensor]:
        """A sum, and the factor that makes it this microbatch's part of the step's loss."""
        if "loss" in values and "loss" not in counts:
            return values["loss"].sum(dtype=torch.float32), self.shares[weight]
        terms = []
        for name in loss_terms(values, counts):
            items = counts[name] + (counts[name] == 0)
            terms.append(values[name].sum(dtype=torch.float32) * (weight / items))
        if not terms:
            raise ConfigError(f"forward must return a value named loss. It gave {list(values)}.")
        return sum(terms[1:], terms[0]), self.one

    def _apply(
        self, phase: str, loss: Tensor, skipped: Tensor, lr_factor: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the gradient's norm, whether the phase is broken, and whether it was skipped."""
        optimizer, scale = self.optimizers[phase], self.scales.get(phase)
        norm = optimizer.gradient_norm().to(loss.device)
        if not devices.runs_ahead(norm.device) and scale is None and skipped is self.false:
            # Looking costs nothing here, and most steps then need none of what follows.
            size = norm.item()
            if math.isfinite(size + loss.item()) and size < (optimizer.config.clip or math.inf):
                optimizer.step(lr_factor, None, skipped)
                return norm, skipped, skipped
        total = norm + loss
        broken = failed = (total - total).isnan()  # True exactly when it is not finite.
        divisor = self.one
        if scale is not None:
            divisor, norm = scale.value.clone(), norm / scale.value
            overflowed = failed & loss.isfinite() & (scale.value > 1)
            broken = failed & ~overflowed
            scale.update(overflowed)
        if optimizer.config.clip is not None:
            excess = (norm / optimizer.config.clip).clamp_(min=1)
            divisor = excess if scale is None else divisor * excess
        skipped = failed if skipped is self.false else skipped | failed
        optimizer.step(lr_factor, divisor, skipped)
        return norm, broken, skipped

    def _totals(self, results: list[PhaseResult]) -> dict[str, Tensor]:
        totals: dict[str, Tensor] = {}
        for result in results:
            for values in result.values:
                for name, value in values.items():
                    dtype = torch.float32 if value.dtype in (torch.half, torch.bfloat16) else None
                    key = result.prefix + name
                    totals[key] = totals.get(key, 0) + value.sum(0, dtype=dtype)
        return {name: self.cluster.all_reduce_sum(total) for name, total in totals.items()}
