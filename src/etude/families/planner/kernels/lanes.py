"""Eight floats that the CPU computes on at once. A lane is usually one configuration.

LLVM splits its vectors up where the registers are narrower, so this names no instruction set.
"""

import inspect
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_jitable, register_model

from etude.storage.checksums import digest

F = TypeVar("F", bound=Callable[..., Any])
Lanes = Any
Triple = tuple[Lanes, Lanes, Lanes]

WIDTH = 8

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
"""Without `_nrt`, arrays are not reference-counted at each call."""
_VECTOR, _INDEX = ir.VectorType(ir.FloatType(), WIDTH), ir.IntType(32)
_SHARED = [Path(__file__).with_name(f"{name}.py") for name in ("lanes", "tables", "collision")]


def kernel(function: F) -> F:
    """Compile a function that Python calls."""
    compiled = numba.njit(cache=True, **_OPTIONS)(function)
    # numba would keep its machine code after a change to another file that it calls into.
    sources = [Path(inspect.getfile(function)), *_SHARED]
    compiled._cache._cache_file._source_stamp = digest(
        [path.read_text("utf-8") for path in sources]
    )
    return compiled


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: F) -> F:
    return register_jitable(forceinline=True, **_OPTIONS)(function)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _define(function: Any, returns: Any, emit: Callable[..., Any], *forms: tuple[Any, ...]) -> None:
    """Teach numba a function of lanes. `emit` gets the builder and the arguments, as vectors."""

    class Template(AbstractTemplate):
        def generic(self, given: tuple[Any, ...], keywords: Any) -> Any:
            fits = any(len(f) == len(given) and all(map(isinstance, given, f)) for f in forms)
            return signature(returns, *given) if fits else None

    def lower(context: Any, builder: Any, called: Any, values: Any) -> Any:
        pairs = zip(values, called.args, strict=True)
        return emit(builder, *(_vector(context, builder, *pair) for pair in pairs))

    infer_global(function)(Template)
    for form in forms:
        lower_builtin(function, *form)(lower)


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))


def _intrinsic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        declared = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
        return builder.call(declared, [value])

    return emit


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _where_less(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


def _any_less(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _total(builder: Any, value: Any) -> Any:
    for step in (4, 2, 1):
        swap = ir.VectorType(_INDEX, WIDTH)([_INDEX(n ^ step) for n in range(WIDTH)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, swap))
    return builder.extract_element(value, _INDEX(0))


def splat(number: float) -> Lanes:
    """The same number in each lane."""


def sqrt(value: Lanes) -> Lanes: ...


def nearest_integer(value: Lanes) -> Lanes: ...


def where_less(a: Lanes, b: Lanes, yes: Lanes, no: Lanes) -> Lanes:
    """`yes` in the lanes where `a < b`, and `no` in the others."""


def any_less(a: Lanes, b: Lanes) -> Any: ...


def total(value: Lanes) -> Any:
    """The sum of the lanes."""


def load(array: Any, *index: int) -> Lanes:
    """The floats that follow an index of a C-ordered array. Indices left off at the end are 0."""


def store(value: Lanes, array: Any, *index: int) -> None:
    """The inverse of `load`."""


_ONE, _ANY = (_LanesType,), (_LanesType, types.Number)
_TWO = [(_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)]
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), _LANES, _arithmetic(_instruction), *_TWO)
_define(min, _LANES, lambda builder, a, b: _where_less(builder, a, b, a, b), *_TWO)
_define(max, _LANES, lambda builder, a, b: _where_less(builder, a, b, b, a), *_TWO)
_define(abs, _LANES, _intrinsic("fabs"), _ONE)
_define(sqrt, _LANES, _intrinsic("sqrt"), _ONE)
_define(nearest_integer, _LANES, _intrinsic("rint"), _ONE)
_define(splat, _LANES, lambda builder, value: value, (types.Number,))
_define(total, types.float32, _total, _ONE)
_define(any_less, types.boolean, _any_less, *_TWO)
_define(
    where_less, _LANES, _where_less, *((*two, a, b) for two in _TWO for a in _ANY for b in _ANY)
)


@infer_global(load)
class _Load(AbstractTemplate):
    def generic(self, given: tuple[Any, ...], keywords: Any) -> Any:
        return signature(_LANES, given[0], *[types.intp] * (len(given) - 1))


@infer_global(store)
class _Store(AbstractTemplate):
    def generic(self, given: tuple[Any, ...], keywords: Any) -> Any:
        return signature(types.none, _LANES, given[1], *[types.intp] * (len(given) - 2))


def _address(context: Any, builder: Any, kind: Any, array: Any, *index: Any) -> Any:
    assert (kind.dtype, kind.layout) == (types.float32, "C")
    whole = [*index, *[context.get_constant(types.intp, 0)] * (kind.ndim - len(index))]
    view = context.make_array(kind)(context, builder, array)
    first = cgutils.get_item_pointer(context, builder, kind, view, whole)
    return builder.bitcast(first, _VECTOR.as_pointer())


@lower_builtin(load, types.Array, types.VarArg(types.intp))
def _load(context: Any, builder: Any, called: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, called.args[0], *values), align=4)


@lower_builtin(store, _LanesType, types.Array, types.VarArg(types.intp))
def _store(context: Any, builder: Any, called: Any, values: Any) -> Any:
    builder.store(values[0], _address(context, builder, called.args[1], *values[1:]), align=4)
    return context.get_dummy_value()
