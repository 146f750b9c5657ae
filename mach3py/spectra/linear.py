"""Rewrites sums of shifts so that they take the fewest passes over the events."""

from functools import lru_cache

from mach3py.config.expressions import Node, chained, constant
from mach3py.formulas.layout import is_scalar, is_static

ZERO, ONE = constant(0), constant(1)
Terms = list[tuple[Node, Node]]  # a sum of (expression of parameters) × (the rest)


def collected(node: Node) -> Node:
    """The same value, but for rounding, with each distinct function of columns multiplied by parameters just once."""
    return _sum(_terms(node))


def _sum(terms: Terms) -> Node:
    scalars: dict[Node, list[Node]] = {}
    for scalar, rest in terms:
        scalars.setdefault(rest, []).append(scalar)
    return chained("+", [_times(chained("+", factors), rest) for rest, factors in scalars.items()])


def _times(left: Node, right: Node) -> Node:
    return right if left == ONE else left if right == ONE else Node("*", left, right)


@lru_cache(maxsize=4096)  # a column can appear many times over
def _terms(node: Node) -> Terms:
    if is_scalar(node):
        return [(node, ONE)]
    if is_static(node) or not node.args:
        return [(ONE, node)]
    parts = [_terms(arg) for arg in node.args]
    if node.op == "+":
        return parts[0] + parts[1]
    if node.op in ("-", "neg"):
        return parts[0] * (node.op == "-") + [(Node("neg", scalar), rest) for scalar, rest in parts[-1]]
    if all(is_static(rest) for part in parts for _, rest in part):
        if node.op == "*" and min(map(len, parts)) == 1:
            return [(_times(a, b), _times(x, y)) for a, x in parts[0] for b, y in parts[1]]
        if node.op == "where" and is_static(node.args[0]) and node.args[2] == ZERO:
            return [(scalar, Node("where", node.args[0], rest, ZERO)) for scalar, rest in parts[1]]
    return [(ONE, Node(node.op, *map(_sum, parts), value=node.value))]
