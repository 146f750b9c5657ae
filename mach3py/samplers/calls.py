"""Calls a log density by its address: from another density, or for many points at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mach3py.compiled import Entry, entry
from mach3py.packing import REALS, WORDS, Array, Ints, Reals
from mach3py.samplers.density import DENSITY, GRADIENT, VALUE
from mach3py.samplers.target import Target

AT_ONCE = 256  # points in one call, which holds signals back


def address_of(density: Entry) -> int:
    (compiled,) = density.dispatcher.overloads.values()
    return types.CompileResultWAP(compiled).address


def _call_density(_: Any, address: Any, words: Any, x: Any, gradient: Any, request: Any) -> Any:
    """In a kernel: the density at `address`, called as numba calls a first-class function."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [context.get_value_type(each) for each in DENSITY.args])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.float64(types.int64, *DENSITY.args), generate


call_density: Callable[[int, Ints, Reals, Reals, int], float] = intrinsic(_call_density)


@entry(types.int64(types.int64, WORDS, REALS, REALS, REALS))
def evaluate_points(address: int, words: Ints, points: Reals, values: Reals, gradients: Reals) -> int:
    """Fill `values`, and `gradients` unless it is empty. Return the index at which a NaN stopped the loop, or -1."""
    n = len(points) // len(values)
    for i in range(len(values)):
        x = points[i * n : (i + 1) * n]
        if len(gradients):
            values[i] = call_density(address, words, x, gradients[i * n : (i + 1) * n], GRADIENT)
        else:
            values[i] = call_density(address, words, x, x, VALUE)
        if math.isnan(values[i]):
            return i
    return -1


def log_densities(target: Target, points: Array) -> Reals:
    """At each row of `points`, wrapped."""
    points, address = np.ascontiguousarray(target.wrap(points)), address_of(target.density)
    values = np.empty(len(points))
    for first in range(0, len(points), AT_ONCE):
        part = slice(first, first + AT_ONCE)
        if (failed := evaluate_points(address, target.words, points[part].ravel(), values[part], values[:0])) >= 0:
            target.fail(points[first + failed])
    return values
