"""Hands nested named tuples of arrays to compiled code as one flat table of addresses and lengths.

Every compiled entry then has a short, fixed signature whatever the model holds: a sampler is compiled once for all
targets, and a call from Python costs a microsecond. Fields are annotated with the array types below, with `int` or
`float`, with another such tuple, or with `Many` for a list of such tuples, whose items a kernel unpacks in turn.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import count
from typing import Annotated, Any, TypeVar, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from mach3py.arrays import Array as Array

Reals = Annotated[NDArray[np.float64], np.dtype("f8")]
Singles = Annotated[NDArray[np.float32], np.dtype("f4")]
Ints = Annotated[NDArray[np.int64], np.dtype("i8")]
Indices = Annotated[NDArray[np.uint32], np.dtype("u4")]  # unsigned, so that numba skips its negative-index check
Many = Annotated[list[Any], list]

WORDS = types.int64[::1]
REALS = types.float64[::1]
Struct = TypeVar("Struct")


def record(ints: str = "", reals: str = "") -> np.dtype[Any]:
    """The dtype of a table with these integer and float columns."""
    return np.dtype([(name, "i8") for name in ints.split()] + [(name, "f8") for name in reals.split()], align=True)


def joined(parts: Iterable[Any], dtype: Any) -> Array:
    """Arrays end to end, flattened; empty if there are none."""
    return np.concatenate([np.empty(0, dtype), *(np.ravel(part) for part in parts)], dtype=dtype, casting="unsafe")


@cache
def _fields(kind: type) -> dict[str, Any]:
    """Each field's dtype, or its class if it is no array."""
    hints = get_type_hints(kind, include_extras=True)
    return {name: hint.__metadata__[0] if hasattr(hint, "__metadata__") else hint for name, hint in hints.items()}


class Packed:
    """The `words` that stand for `struct`, valid while this object lives. Arrays are shared, not copied."""

    def __init__(self, struct: tuple[Any, ...]) -> None:
        self._alive: list[Any] = [struct]
        self.words = np.fromiter(self._words(struct), np.int64)

    def _words(self, struct: tuple[Any, ...]) -> Iterator[int]:
        for (name, kind), value in zip(_fields(type(struct)).items(), struct, strict=True):
            if kind is int:
                yield value
            elif kind is float:
                yield int(np.float64(value).view(np.int64))
            elif kind is list:
                self._alive.append(table := np.array([list(self._words(item)) for item in value], np.int64))
                yield from (table.ctypes.data, len(table), table.shape[-1])
            elif isinstance(kind, np.dtype):
                if value.dtype != kind or not value.flags.c_contiguous:
                    raise TypeError(f"{type(struct).__name__}.{name} must be a contiguous array of {kind}")
                yield from (value.ctypes.data, value.size)
            else:
                yield from self._words(value)


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, np.dtype):
        return numba.from_dtype(kind)[::1]
    if kind in (int, float, list):
        return {int: types.int64, float: types.float64, list: types.int64[:, ::1]}[kind]
    return types.BaseTuple.from_types([_numba_type(field) for field in _fields(kind).values()], kind)


def _unpack(_: Any, words: Any, kind: Any) -> Any:
    """Inside a kernel: the tuple of class `kind` that `words` stands for, its arrays flattened."""
    result = _numba_type(kind.instance_class)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, position = context.make_array(words)(context, builder, arguments[0]).data, count()

        def word() -> Any:
            return builder.load(builder.gep(table, [context.get_constant(types.intp, next(position))]))

        def build(field: Any) -> Any:
            if isinstance(field, types.BaseTuple):
                return context.make_tuple(builder, field, [build(member) for member in field])
            if not isinstance(field, types.Array):
                return builder.bitcast(word(), context.get_value_type(field))
            array = context.make_array(field)(context, builder)
            size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(field.dtype)))
            data = builder.inttoptr(word(), array.data.type)
            shape = [word() for _ in range(field.ndim)]
            strides = [*(builder.mul(length, size) for length in shape[1:]), size]
            context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
            return array._getvalue()

        return build(result)

    return result(words, kind), generate


def _call_back(_: Any, address: Any, request: Any) -> Any:
    """Inside a kernel: call the `Callback` at `address`; true if it succeeded."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = builder.inttoptr(arguments[0], ir.FunctionType(ir.IntType(64), [ir.IntType(64)]).as_pointer())
        return builder.icmp_signed("==", builder.call(function, arguments[1:]), ir.IntType(64)(1))

    return types.boolean(types.int64, types.int64), generate


unpack: Callable[[Ints, type[Struct]], Struct] = intrinsic(_unpack)
call_back: Callable[[int, int], bool] = intrinsic(_call_back)


class Callback:
    """Lets kernels call a Python function. What it raises cannot cross them, and is kept in `error`."""

    def __init__(self, function: Callable[[int], None]) -> None:
        self.error: BaseException | None = None

        def guarded(request: int) -> int:
            try:
                function(request)
            except BaseException as error:
                self.error = error
                return 0
            return 1

        self._pointer = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(guarded)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0
