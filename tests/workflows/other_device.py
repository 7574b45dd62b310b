"""A second device for machines that have none, with a GPU's rules and the CPU's arithmetic.

Its tensors are meta tensors, each with a hidden copy on the CPU that holds its values. Mixing one
with a CPU tensor fails, as does handing one to numpy.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

OTHER = "meta"
aten = torch.ops.aten
_TRANSFERS = (aten.copy_, aten._to_copy)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


def _over(storage, like):
    plain = torch.empty(0, dtype=like.dtype, device=storage.device)
    return plain.set_(storage, like.storage_offset(), like.shape, like.stride())


def _values(tensor):
    return _over(tensor.untyped_storage().values, tensor) if tensor.is_meta else tensor


def _placed(tensor):
    storage = torch.UntypedStorage(tensor.untyped_storage().nbytes(), device=OTHER)
    storage.values = tensor.untyped_storage()
    return _over(storage, tensor)


def _index(index):
    if isinstance(index, list | np.ndarray):
        return torch.tensor(index, dtype=None if len(index) else torch.int64)
    return index


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.is_view and func._can_decompose():  # Such as `flatten`, which may have to copy.
            with self:
                return func.decompose(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        is_there, target = any(t.is_meta for t in tensors), kwargs.get("device")
        ends_there = target.type == OTHER if target else is_there
        if func.is_view or func is aten._unsafe_view.default or not (is_there or ends_there):
            return func(*args, **kwargs)
        if func.overloadpacket in _INDEXING:  # The indices may be on the CPU.
            tensors = [leaf for leaf in args if isinstance(leaf, Tensor)]
        left_behind = any(t.is_cpu and t.ndim for t in tensors) or kwargs.get("generator")
        if left_behind and func.overloadpacket not in _TRANSFERS:
            raise RuntimeError(f"{func} was given something that is still on the CPU")
        if torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)

        plain_args, plain_kwargs = tree_map_only(Tensor, _values, (args, kwargs))
        result = func(*plain_args, **plain_kwargs | ({"device": "cpu"} if target else {}))
        if func._schema.is_mutable and isinstance(result, Tensor):
            return kwargs.get("out", args[0])
        return tree_map_only(Tensor, _placed, result) if ends_there else result


class _Literals(TorchFunctionMode):
    """torch drops the values of literals bound for the meta device, and prints none from it."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func in (Tensor.__getitem__, Tensor.__setitem__) and args[0].is_meta:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            args = (args[0], tuple(map(_index, indices)), *args[2:])
        if func is Tensor.__format__:
            args = (args[0].cpu(), *args[1:])
        if func is Tensor.new_tensor:
            like, *args = args
            func, kwargs = torch.tensor, {"dtype": like.dtype, "device": like.device} | kwargs
        if func in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)):
            return func(*args, **kwargs).to(device)
        return func(*args, **kwargs)


@contextmanager
def other_device():
    """Within it, `--device meta` works."""
    generators = SimpleNamespace(
        manual_seed=torch.manual_seed, get_rng_state=lambda _: None, set_rng_state=lambda *_: None
    )
    with pytest.MonkeyPatch.context() as patch, _Literals(), _Operators():
        for module in ("config", "devices"):
            patch.setattr(f"etude.engine.{module}.check_device", lambda name: None)
        patch.setattr(torch, "get_device_module", lambda device: generators)
        patch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
        yield OTHER
