"""Named tensors in and out of modules, whether they are whole or sharded."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from etude.errors import ConfigError, RunError


def is_sharded(tensor: Tensor) -> bool:
    # Importing DTensor to ask would cost every unsharded run a second.
    return hasattr(tensor, "device_mesh")


def local(tensor: Tensor) -> Tensor:
    """This process's part, sharing its memory."""
    return getattr(tensor, "_local_tensor", tensor)


def whole(tensor: Tensor) -> Tensor:
    """All parts. Every process must ask."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]


def own_part(full: Tensor, like: Tensor) -> Tensor:
    """The rows of `full` that this process holds of `like`."""
    if not is_sharded(like):
        return full
    mesh = like.device_mesh  # type: ignore[attr-defined]
    rows = -(-len(full) // mesh.size())
    return full[mesh.get_local_rank() * rows :][:rows]


@torch.no_grad()
def fill(targets: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    for name, target in targets.items():
        local(target).copy_(own_part(values[name], target))


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """A module's parameters and persistent buffers themselves, not copies."""
    state = module.state_dict(keep_vars=True)
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise ConfigError(f"{name} is no tensor, so it cannot be saved. Keep it in a buffer.")
    return state


def mismatches(module: nn.Module, values: Mapping[str, Tensor]) -> dict[str, str]:
    """By name, why a weight of the module or of `values` has no partner."""
    state = state_of(module)
    faults = {name: "is not in the model being trained" for name in values if name not in state}
    for name, tensor in state.items():
        if name not in values:
            faults[name] = "is missing"
        elif tensor.shape != values[name].shape:
            faults[name] = f"has shape {list(values[name].shape)}, not {list(tensor.shape)}"
    return faults


def load_exactly(module: nn.Module, values: Mapping[str, Tensor], refusal: str) -> None:
    for name, fault in mismatches(module, values).items():
        raise RunError(f"{refusal}: {name} {fault}.")
    module.load_state_dict(values)


def adopt_buffers(module: nn.Module, values: Mapping[str, Tensor]) -> None:
    """Give buffers the shapes and types in `values`, since `fit` may have replaced them."""
    buffers = dict(module.named_buffers(remove_duplicate=False))
    owners = dict(module.named_modules(remove_duplicate=False))
    for name, value in values.items():
        path, _, leaf = name.rpartition(".")
        old = buffers.get(name)
        if path not in owners or leaf in owners[path]._parameters:
            continue
        if old is None or (old.shape, old.dtype) != (value.shape, value.dtype):
            owners[path].register_buffer(leaf, value.clone())
