"""Interval arithmetic: limits that an expression cannot leave while its inputs stay within theirs."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from mach3py.config.expressions import OPERATIONS, Node

Interval = tuple[Any, Any]

_RISING = ("+", "min", "max", "sign", "floor", "sqrt", "exp", "log", "log10", "tanh", "log_phi", "asin", "atan")
_UNKNOWN = (-np.inf, np.inf)


def limits(node: Node, varying: Mapping[Any, Interval], exact: Callable[[Node], Any]) -> Interval:
    """(low, high) of `node`, given those of the names in `varying`. `exact` evaluates trees without such names."""
    done: dict[Node, Interval] = {}

    def visit(part: Node) -> Interval:
        if part.names.isdisjoint(varying):
            return (value := np.asarray(exact(part), float)), value
        if part not in done:
            args = [visit(arg) for arg in part.args]
            if part.op == "linear":
                low, high = (
                    part.value(*(x[(k < 0) != end] for k, x in zip(part.value.numbers[1:].tolist(), args, strict=True)))
                    for end in (False, True)
                )
            else:
                low, high = _apply(part.op, *args) if args else varying[part.value]
            undefined = np.isnan(low) | np.isnan(high)
            if undefined.any():
                low, high = np.where(undefined, -np.inf, low), np.where(undefined, np.inf, high)
            done[part] = np.asarray(low, float), np.asarray(high, float)
        return done[part]

    with np.errstate(all="ignore"):
        return visit(node)


def _truth(x: Interval) -> Interval:
    """(surely true, possibly true)."""
    return (x[0] > 0) | (x[1] < 0), (x[0] != 0) | (x[1] != 0)


def _apply(op: str, *args: Interval) -> Interval:
    function, a, b = OPERATIONS.get(op, max), args[0], args[-1]
    if op in _RISING:
        return function(*(x[0] for x in args)), function(*(x[1] for x in args))
    match op:
        case "neg" | "acos":
            return function(a[1]), function(a[0])
        case "-":
            return a[0] - b[1], a[1] - b[0]
        case "*" | "/" | "**":
            return _from_corners(op, a, b)
        case "abs":
            return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])
        case "sin" | "cos":
            middle, reach = function((a[0] + a[1]) / 2), (a[1] - a[0]) / 2 + 1e-15
            return middle - reach, middle + reach
        case "<" | "<=":
            return function(a[1], b[0]), function(a[0], b[1])
        case "==" | "!=":
            differ = _truth((a[0] - b[1], a[1] - b[0]))
            return differ if op == "!=" else (~differ[1], ~differ[0])
        case "and" | "or":
            return function(_truth(a)[0], _truth(b)[0]), function(_truth(a)[1], _truth(b)[1])
        case "not":
            return ~_truth(a)[1], ~_truth(a)[0]
        case "where":
            (surely, possibly), yes = _truth(a), args[1]
            either = np.minimum(yes[0], b[0]), np.maximum(yes[1], b[1])
            low, high = (np.where(surely, yes[k], np.where(possibly, either[k], b[k])) for k in (0, 1))
            return low, high
    return _UNKNOWN


def _from_corners(op: str, a: Interval, b: Interval) -> Interval:
    """For operations that are monotonic in each argument, away from a zero divisor or a negative base."""
    corners = [OPERATIONS[op](x, y) for x in a[: 1 + (a[0] is not a[1])] for y in b[: 1 + (b[0] is not b[1])]]
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    if op == "*":
        return low, high
    if op == "**" and np.ndim(b[0]) == 0 and b[0] == b[1] > 0:  # a positive power is continuous through 0
        if b[0] % 2 == 0:
            return np.where(_truth(a)[0], low, 0), high
        return low, high
    safe = _truth(b)[0] if op == "/" else (a[0] > 0) | ((a[1] < 0) & (b[0] == b[1]))
    return np.where(safe, low, -np.inf), np.where(safe, high, np.inf)
